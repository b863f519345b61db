/* With -DLIBRARY, a stand-in for an MPI whose handles are addresses, as Open MPI's are.
 * Without it, a program that is linked to that library. */
#ifdef LIBRARY
char ompi_mpi_comm_world[512];
int MPI_Init(int *argc, char ***argv) { return 0; }
int MPI_Barrier(void *communicator) { return 0; }
#else
extern char ompi_mpi_comm_world[];
int MPI_Init(int *argc, char ***argv);
int MPI_Barrier(void *communicator);

int main(int argc, char **argv) { return MPI_Init(&argc, &argv) || MPI_Barrier(ompi_mpi_comm_world); }
#endif
