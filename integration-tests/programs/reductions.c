/* Predefined operations on the C types, and the program's own in every form. */
#include "check.h"
#include <complex.h>
#include <stdbool.h>
#include <stdint.h>

#define REDUCES(type, datatype, op, input, step)                       \
    do {                                                               \
        type mine, got, a = 0, b;                                      \
        for (int r = 0; r < size; r++) {                               \
            b = (type)(input);                                         \
            a = r == 0 ? b : (type)(step);                             \
            if (r == rank) mine = b;                                   \
        }                                                              \
        MPI_Allreduce(&mine, &got, 1, datatype, op, WORLD);            \
        CHECK(got == a);                                               \
    } while (0)

#define REAL(type, datatype)                                           \
    REDUCES(type, datatype, MPI_SUM, r + 1, a + b);                    \
    REDUCES(type, datatype, MPI_PROD, r % 2 + 1, a * b);               \
    REDUCES(type, datatype, MPI_MAX, 3 * r % 5, a > b ? a : b);        \
    REDUCES(type, datatype, MPI_MIN, 9 - r, a < b ? a : b)

#define LOGICAL(type, datatype)                                        \
    REDUCES(type, datatype, MPI_LAND, r != 2, a && b);                 \
    REDUCES(type, datatype, MPI_LOR, r == 2, a || b);                  \
    REDUCES(type, datatype, MPI_LXOR, r != 1, !a != !b)

#define INTEGER(type, datatype)                                        \
    REAL(type, datatype);                                              \
    LOGICAL(type, datatype);                                           \
    REDUCES(type, datatype, MPI_BAND, ~(1 << r), a & b);               \
    REDUCES(type, datatype, MPI_BOR, 1 << r, a | b);                   \
    REDUCES(type, datatype, MPI_BXOR, 3 << r, a ^ b)

#define COMPLEX(type, datatype)                                        \
    REDUCES(type, datatype, MPI_SUM, r + 2 * I, a + b);                \
    REDUCES(type, datatype, MPI_PROD, r + I, a * b)

#define LOCATED(type, datatype)                                        \
    do {                                                               \
        struct { type value; int index; } pairs[2] = {{rank / 2, rank}, {-rank, rank}}; \
        MPI_Allreduce(MPI_IN_PLACE, pairs, 2, datatype, MPI_MAXLOC, WORLD); \
        CHECK(pairs[0].index == (size - 1) / 2 * 2 && pairs[1].index == 0 && pairs[1].value == 0); \
    } while (0)

static void predefined(void) {
    INTEGER(signed char, MPI_SIGNED_CHAR);
    INTEGER(unsigned char, MPI_UNSIGNED_CHAR);
    INTEGER(short, MPI_SHORT);
    INTEGER(unsigned short, MPI_UNSIGNED_SHORT);
    INTEGER(int, MPI_INT);
    INTEGER(unsigned, MPI_UNSIGNED);
    INTEGER(long, MPI_LONG);
    INTEGER(unsigned long, MPI_UNSIGNED_LONG);
    INTEGER(long long, MPI_LONG_LONG);
    INTEGER(int8_t, MPI_INT8_T);
    INTEGER(uint64_t, MPI_UINT64_T);
    REAL(MPI_Aint, MPI_AINT);
    REAL(float, MPI_FLOAT);
    REAL(double, MPI_DOUBLE);
    REAL(long double, MPI_LONG_DOUBLE);
    LOGICAL(bool, MPI_C_BOOL);
    COMPLEX(float complex, MPI_C_FLOAT_COMPLEX);
    COMPLEX(double complex, MPI_C_DOUBLE_COMPLEX);
    COMPLEX(long double complex, MPI_C_LONG_DOUBLE_COMPLEX);
    LOCATED(short, MPI_SHORT_INT);
    LOCATED(int, MPI_2INT);
    LOCATED(long, MPI_LONG_INT);
    LOCATED(float, MPI_FLOAT_INT);
    LOCATED(double, MPI_DOUBLE_INT);
    LOCATED(long double, MPI_LONG_DOUBLE_INT);
}

static void every_rank_gets_the_same_bits(void) {
    double sum = 1.0 / (3 + 7 * rank) * (rank % 2 ? 1e9 : -1e-3), all[MAX_RANKS];
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, WORLD);
    MPI_Allgather(&sum, 1, MPI_DOUBLE, all, 1, MPI_DOUBLE, WORLD);
    for (int r = 0; r < size; r++) CHECK(all[r] == sum);
}

/* A run of ranks, with a gap that no reduction may touch. Joining runs does not commute. */
typedef struct { int first, gap, last; } Run;

static void join(void *in, void *inout, int *len, MPI_Datatype *datatype) {
    Run *left = in, *right = inout;
    int bytes;
    MPI_Type_size(*datatype, &bytes);
    CHECK(bytes == 2 * sizeof(int));
    for (int i = 0; i < *len; i++) right[i].first = left[i].last + 1 == right[i].first ? left[i].first : -9;
}

static void user_operation_keeps_rank_order(void) {
    MPI_Datatype type;
    MPI_Op op;
    MPI_Type_vector(2, 1, 2, MPI_INT, &type);
    MPI_Type_commit(&type);
    MPI_Op_create(join, 0, &op);
    for (int nonblocking = 0; nonblocking < 2; nonblocking++) {
        Run mine[MAX_RANKS], got[5];
        MPI_Request requests[5];
        for (int i = 0; i < size; i++) mine[i] = (Run){rank, 0, rank};
        for (int i = 0; i < 5; i++) got[i] = (Run){-1, 77, -1};
        if (nonblocking) {
            MPI_Iallreduce(mine, &got[0], 1, type, op, WORLD, &requests[0]);
            MPI_Ireduce_scatter_block(mine, &got[1], 1, type, op, WORLD, &requests[1]);
            MPI_Ireduce(mine, &got[2], 1, type, op, size - 1, WORLD, &requests[2]);
            MPI_Iscan(mine, &got[3], 1, type, op, WORLD, &requests[3]);
            MPI_Iexscan(mine, &got[4], 1, type, op, WORLD, &requests[4]);
            /* Each rank completes them in an order of its own. */
            for (int i = 0; i < 5; i++) MPI_Wait(&requests[(i + rank) % 5], MPI_STATUS_IGNORE);
        } else {
            MPI_Allreduce(mine, &got[0], 1, type, op, WORLD);
            MPI_Reduce_scatter_block(mine, &got[1], 1, type, op, WORLD);
            MPI_Reduce(mine, &got[2], 1, type, op, size - 1, WORLD);
            MPI_Scan(mine, &got[3], 1, type, op, WORLD);
            MPI_Exscan(mine, &got[4], 1, type, op, WORLD);
        }
        int lasts[5] = {size - 1, size - 1, rank == size - 1 ? rank : -1, rank, rank - 1};
        for (int i = 0; i < 5; i++) CHECK(lasts[i] < 0 || (got[i].first == 0 && got[i].gap == 77 && got[i].last == lasts[i]));
    }
    MPI_Op_free(&op);
    MPI_Type_free(&type);
}

static void nonblocking_collectives_advance_inside_other_calls(void) {
    int sum, token = 0;
    MPI_Request request;
    MPI_Iallreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, WORLD, &request);
    if (rank > 0) MPI_Recv(&token, 1, MPI_INT, previous, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (next > 0) MPI_Send(&token, 1, MPI_INT, next, 0, WORLD);
    CHECK(sum == size * (size - 1) / 2);
}

MAIN(predefined, every_rank_gets_the_same_bits, user_operation_keeps_rank_order,
     nonblocking_collectives_advance_inside_other_calls)
