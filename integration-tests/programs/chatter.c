/* Usage: chatter LINES buffered|unbuffered
 *
 * Every rank writes the same lines to stdout and stderr, each in three pieces with a message before
 * each piece. So all ranks have half a line out at the same time, and when they are killed. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WIDEST = 50000 };

int main(int argc, char **argv) {
    static char letters[WIDEST];
    FILE *streams[] = {stdout, stderr};
    int rank, size;
    if (strcmp(argv[2], "unbuffered") == 0) setvbuf(stdout, NULL, _IONBF, 0);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    memset(letters, 'a' + rank, sizeof letters);
    for (int line = 0; line < atoi(argv[1]); line++) {
        int width = line % 20 == 7 ? WIDEST : line;
        for (int i = 0; i < 2; i++) fprintf(streams[i], "rank %d line %d ", rank, line);
        for (int piece = 0; piece < 3; piece++) {
            MPI_Sendrecv(NULL, 0, MPI_INT, (rank + 1) % size, 0, NULL, 0, MPI_INT,
                         (rank + size - 1) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            for (int i = 0; i < 2; i++) fprintf(streams[i], "%.*s|", width, letters);
        }
        for (int i = 0; i < 2; i++) fputc('\n', streams[i]);
    }
    MPI_Finalize();
    return 0;
}
