/* Bad arguments raise the standard's classes. Built on Undying's header, it checks the messages too. */
#include "check.h"

static int handled;

static void count_error(MPI_Comm *comm, int *code, ...) {
    (void)comm, (void)code;
    handled++;
}

static int raised(int code, int class, const char *function, const char *argument) {
    char text[MPI_MAX_ERROR_STRING];
    int len, calls = handled;
    MPI_Error_string(code, text, &len);
    handled = 0;
#ifdef UNDYING
    if (!strstr(text, function) || !strstr(text, argument)) class = -1;
#else
    (void)function, (void)argument;
#endif
    if (class_of(code) == class && calls == 1) return 1;
    fprintf(stderr, "class %d, %d handler calls: %s\n", class_of(code), calls, text);
    return 0;
}

#define RAISES(class, argument, function, ...) CHECK(raised(function(__VA_ARGS__), class, #function, argument))

static void install_handler(void) {
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(count_error, &handler);
    MPI_Comm_set_errhandler(WORLD, handler);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, handler);
    MPI_Errhandler_free(&handler);
}

static void bad_arguments(void) {
    int word = 0, words[MAX_RANKS], twice[2] = {0, 0}, dims[2] = {2, 0};
    double real = 0, result;
    MPI_Datatype loose, predefined = MPI_INT;
    MPI_Comm world = WORLD;
    MPI_Request request = 12345;
    MPI_Group group;
    MPI_Type_contiguous(2, MPI_INT, &loose);
    MPI_Comm_group(WORLD, &group);
    RAISES(MPI_ERR_RANK, "dest", MPI_Send, &word, 1, MPI_INT, size, 0, WORLD);
    RAISES(MPI_ERR_TAG, "tag", MPI_Send, &word, 1, MPI_INT, 0, -5, WORLD);
    RAISES(MPI_ERR_COUNT, "count", MPI_Send, &word, -1, MPI_INT, 0, 0, WORLD);
    RAISES(MPI_ERR_BUFFER, "buf", MPI_Send, NULL, 1, MPI_INT, 0, 0, WORLD);
    RAISES(MPI_ERR_BUFFER, "buf", MPI_Bsend, &word, 1, MPI_INT, 0, 0, WORLD);
    RAISES(MPI_ERR_TYPE, "committed", MPI_Send, twice, 1, loose, 0, 0, WORLD);
    RAISES(MPI_ERR_COMM, "comm", MPI_Send, &word, 1, MPI_INT, 0, 0, MPI_COMM_NULL);
    RAISES(MPI_ERR_TYPE, "recvtype", MPI_Allgather, &word, 1, MPI_INT, words, 1, MPI_DATATYPE_NULL, WORLD);
    RAISES(MPI_ERR_ROOT, "root", MPI_Bcast, &word, 1, MPI_INT, size, WORLD);
    RAISES(MPI_ERR_OP, "op", MPI_Allreduce, &real, &result, 1, MPI_DOUBLE, MPI_BXOR, WORLD);
    RAISES(MPI_ERR_ARG, "rank", MPI_Comm_rank, WORLD, NULL);
    RAISES(MPI_ERR_REQUEST, "request", MPI_Wait, &request, MPI_STATUS_IGNORE);
    RAISES(MPI_ERR_COMM, "predefined", MPI_Comm_free, &world);
    RAISES(MPI_ERR_TYPE, "predefined", MPI_Type_free, &predefined);
    RAISES(MPI_ERR_RANK, "ranks", MPI_Group_incl, group, 1, &size, &group);
    RAISES(MPI_ERR_TOPOLOGY, "comm", MPI_Cartdim_get, WORLD, &word);
    RAISES(MPI_ERR_DIMS, "dims", MPI_Dims_create, 7, 2, dims);
    RAISES(MPI_ERR_KEYVAL, "keyval", MPI_Comm_delete_attr, WORLD, MPI_KEYVAL_INVALID);
    MPI_Type_free(&loose);
}

static void truncation(void) {
    int sent[2] = {1, 2}, got[2] = {0, 0};
    MPI_Request requests[3];
    MPI_Status statuses[2];
    for (int i = 0; i < 3; i++) MPI_Isend(sent, 2 - i % 2, MPI_INT, next, 0, WORLD, &requests[i]);
    RAISES(MPI_ERR_TRUNCATE, "8 bytes", MPI_Recv, got, 1, MPI_INT, previous, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(got[1] == 0);
    MPI_Request receives[2];
    for (int i = 0; i < 2; i++) MPI_Irecv(&got[i], 1, MPI_INT, previous, 0, WORLD, &receives[i]);
    RAISES(MPI_ERR_IN_STATUS, "request 1", MPI_Waitall, 2, receives, statuses);
    CHECK(statuses[0].MPI_ERROR == MPI_SUCCESS && class_of(statuses[1].MPI_ERROR) == MPI_ERR_TRUNCATE);
    MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
}

#ifdef UNDYING
static int handled_after_free;

static void count_error_after_free(MPI_Comm *comm, int *code, ...) {
    (void)comm, (void)code;
    handled_after_free++;
}
#endif

static void a_freed_communicators_handler_answers_for_what_is_pending(void) {
#ifdef UNDYING
    int sent[2] = {1, 2}, got;
    MPI_Comm freed, successor;
    MPI_Errhandler handler;
    MPI_Request request;
    MPI_Message message;
    MPI_Comm_dup(WORLD, &freed);
    MPI_Comm_create_errhandler(count_error_after_free, &handler);
    MPI_Comm_set_errhandler(freed, handler);
    MPI_Errhandler_free(&handler);
    for (int tag = 0; tag < 2; tag++) MPI_Send(sent, 2, MPI_INT, next, tag, freed);
    MPI_Irecv(&got, 1, MPI_INT, previous, 0, freed, &request);
    MPI_Mprobe(previous, 1, freed, &message, MPI_STATUS_IGNORE);
    MPI_Comm_free(&freed);
    /* It takes the freed one's handle. */
    MPI_Comm_dup(WORLD, &successor);
    CHECK(class_of(MPI_Wait(&request, MPI_STATUS_IGNORE)) == MPI_ERR_TRUNCATE);
    MPI_Comm_free(&successor);
    CHECK(class_of(MPI_Mrecv(&got, 1, MPI_INT, &message, MPI_STATUS_IGNORE)) == MPI_ERR_TRUNCATE);
    CHECK(handled_after_free == 2 && handled == 0);
#endif
}

static void what_is_left_out_says_so(void) {
#ifdef UNDYING
    MPI_Win window;
    MPI_File file;
    MPI_Comm parent;
    RAISES(MPI_ERR_UNSUPPORTED_OPERATION, "One-sided", MPI_Win_create_dynamic, MPI_INFO_NULL, WORLD, &window);
    RAISES(MPI_ERR_UNSUPPORTED_OPERATION, "MPI-IO", MPI_File_open, WORLD, "x", MPI_MODE_RDONLY, MPI_INFO_NULL, &file);
    MPI_Comm_get_parent(&parent);
    CHECK(parent == MPI_COMM_NULL);
#endif
}

static void the_tools_interface_only_returns_codes(void) {
    int count;
    CHECK(class_of(MPI_T_cvar_get_num(&count)) == MPI_T_ERR_NOT_INITIALIZED);
#ifdef UNDYING
    char text[MPI_MAX_ERROR_STRING];
    CHECK(MPI_T_init_thread(MPI_THREAD_SINGLE, &count) == MPI_T_ERR_CANNOT_INIT);
    MPI_Error_string(MPI_T_ERR_CANNOT_INIT, text, &count);
    CHECK(strstr(text, "tools interface"));
#endif
    CHECK(handled == 0);
}

MAIN(install_handler, bad_arguments, truncation, a_freed_communicators_handler_answers_for_what_is_pending,
     what_is_left_out_says_so, the_tools_interface_only_returns_codes)
