/* The Fortran bindings that do not follow from the table, and what the others share.
 *
 * Fortran passes every argument by reference, then the length of each string by value. A LOGICAL is
 * 0 or 1, like a C flag. */
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

/* Weak, so that a profiler can replace the first name and call the second. */
#define BINDING(type, name, ...)                                                 \
    type pmpi_##name##_(__VA_ARGS__);                                            \
    type mpi_##name##_(__VA_ARGS__) __attribute__((weak, alias("pmpi_" #name "_"))); \
    type pmpi_##name##_(__VA_ARGS__)

/* The common block of mpif.h. */
struct {
    int bottom, in_place, buffer_automatic, unweighted, weights_empty;
    MPI_Status status_ignore, statuses_ignore;
    int errcodes_ignore;
} undying_marks_ __attribute__((aligned(64)));

__attribute__((constructor)) static void publish_marks(void) {
    MPI_F_STATUS_IGNORE = (MPI_Fint *)&undying_marks_.status_ignore;
    MPI_F_STATUSES_IGNORE = (MPI_Fint *)&undying_marks_.statuses_ignore;
}

static void *unmarked(const void *address) {
    if (address == &undying_marks_.bottom) return MPI_BOTTOM;
    if (address == &undying_marks_.in_place) return MPI_IN_PLACE;
    if (address == &undying_marks_.buffer_automatic) return MPI_BUFFER_AUTOMATIC;
    if (address == &undying_marks_.unweighted) return MPI_UNWEIGHTED;
    if (address == &undying_marks_.weights_empty) return MPI_WEIGHTS_EMPTY;
    if (address == &undying_marks_.status_ignore || address == &undying_marks_.statuses_ignore) return MPI_STATUS_IGNORE;
    return (void *)address;
}

/* Copies a string without its outer blanks into `room`, which holds `len + 1` bytes. */
static char *trimmed(char *room, const char *text, size_t len) {
    while (len > 0 && text[len - 1] == ' ') len--;
    while (len > 0 && *text == ' ') text++, len--;
    room[len] = 0;
    return memcpy(room, text, len);
}

/* Room for any string that the library returns. If it is left unset, so is the Fortran string. */
enum { ROOM = MPI_MAX_LIBRARY_VERSION_STRING };
#define UNSET "\xff"

static void pad(char *text, size_t len, const char *value) {
    size_t used = strlen(value) < len ? strlen(value) : len;
    if (strcmp(value, UNSET) == 0) return;
    memcpy(text, value, used);
    memset(text + used, ' ', len - used);
}

static void count_from_one(int *indices, int count) {
    for (int i = 0; i < count; i++)
        if (indices[i] >= 0) indices[i]++;
}

BINDING(double, wtime, void) { return MPI_Wtime(); }
BINDING(double, wtick, void) { return MPI_Wtick(); }
BINDING(MPI_Aint, aint_add, MPI_Aint *base, MPI_Aint *disp) { return MPI_Aint_add(*base, *disp); }
BINDING(MPI_Aint, aint_diff, MPI_Aint *first, MPI_Aint *second) { return MPI_Aint_diff(*first, *second); }
BINDING(void, pcontrol, int *level) { MPI_Pcontrol(*level); }
BINDING(void, f_sync_reg, void *buffer) { (void)buffer; }

/* How an attribute's value is held: as INTEGER(MPI_ADDRESS_KIND), or, by the old functions, INTEGER. */
enum { AS_ADDRESS = 1, AS_INTEGER = 3 };

typedef void Copy(int *object, int *keyval, void *state, MPI_Aint *value, MPI_Aint *copy, int *flag, int *ierror);
typedef void Delete(int *object, int *keyval, MPI_Aint *value, void *state, int *ierror);

static int copy_proxy(Copy *callback, int object, int keyval, void *state, int held, MPI_Aint value, MPI_Aint *copy, int *flag) {
    int ierror = MPI_SUCCESS;
    callback(&object, &keyval, state, &value, copy, flag, &ierror);
    if (held == AS_INTEGER) *copy = (int)*copy;
    return ierror;
}

static int delete_proxy(Delete *callback, int object, int keyval, int held, MPI_Aint value, void *state) {
    int ierror = MPI_SUCCESS;
    (void)held;
    callback(&object, &keyval, &value, state, &ierror);
    return ierror;
}

int MPII_Keyval_set_proxy(int keyval, __typeof__(copy_proxy) *copy, __typeof__(delete_proxy) *delete);
int MPII_Grequest_set_lang_f77(MPI_Request request);
int MPII_Comm_set_attr(int, int, void *, int), MPII_Comm_get_attr(int, int, void *, int *, int);
int MPII_Type_set_attr(int, int, void *, int), MPII_Type_get_attr(int, int, void *, int *, int);

/* The extra state is passed by value, and the argument may be a temporary. The copy is never freed. */
static void *kept(const void *state, size_t size) {
    MPI_Aint *copy = calloc(1, sizeof *copy);
    return copy ? memcpy(copy, state, size) : NULL;
}

#define ATTRIBUTES(set, get, Kind, Value, held)                                                  \
    BINDING(void, set, int *object, int *keyval, Value *value, int *ierror) {                    \
        *ierror = MPII_##Kind##_set_attr(*object, *keyval, (void *)(MPI_Aint)*value, held);      \
    }                                                                                            \
    BINDING(void, get, int *object, int *keyval, Value *value, int *flag, int *ierror) {         \
        MPI_Aint wide;                                                                           \
        *ierror = MPII_##Kind##_get_attr(*object, *keyval, &wide, flag, held);                   \
        if (*ierror == MPI_SUCCESS && *flag) *value = wide;                                      \
    }
ATTRIBUTES(comm_set_attr, comm_get_attr, Comm, MPI_Aint, AS_ADDRESS)
ATTRIBUTES(type_set_attr, type_get_attr, Type, MPI_Aint, AS_ADDRESS)
ATTRIBUTES(attr_put, attr_get, Comm, int, AS_INTEGER)

#define PREDEFINED_CALLBACKS(prefix, Value)                                                                 \
    void prefix##dup_fn_(int *object, int *keyval, void *state, Value *value, Value *copy, int *flag, int *ierror) { \
        *copy = *value, *flag = 1, *ierror = MPI_SUCCESS;                                                   \
    }                                                                                                       \
    void prefix##null_copy_fn_(int *object, int *keyval, void *state, Value *value, Value *copy, int *flag, int *ierror) { \
        *flag = 0, *ierror = MPI_SUCCESS;                                                                   \
    }                                                                                                       \
    void prefix##null_delete_fn_(int *object, int *keyval, Value *value, void *state, int *ierror) {        \
        *ierror = MPI_SUCCESS;                                                                              \
    }
PREDEFINED_CALLBACKS(mpi_, int)
PREDEFINED_CALLBACKS(mpi_comm_, MPI_Aint)
PREDEFINED_CALLBACKS(mpi_type_, MPI_Aint)
PREDEFINED_CALLBACKS(mpi_win_, MPI_Aint)
