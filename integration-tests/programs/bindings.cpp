// MPICH's C++ bindings, which call operations and error handlers through hooks in the C library.
#include <mpi.h>

#include <iostream>

static int handled = 0;

static void keep_first(const void *left, void *right, int len, const MPI::Datatype &datatype) {
    for (int i = 0; datatype == MPI::INT && i < len; i++) static_cast<int *>(right)[i] = static_cast<const int *>(left)[i];
}

static void count_error(MPI::Comm &comm, int *code, ...) {
    handled += comm == MPI::COMM_WORLD && MPI::Get_error_class(*code) == MPI::ERR_RANK;
}

int main() {
    MPI::Init();
    MPI::Intracomm &world = MPI::COMM_WORLD;
    int rank = world.Get_rank(), mine = rank + 7, first = 0;
    MPI::Op op;
    op.Init(keep_first, false);
    world.Allreduce(&mine, &first, 1, MPI::INT, op);

    world.Set_errhandler(MPI::ERRORS_THROW_EXCEPTIONS);
    try {
        world.Send(&mine, 1, MPI::INT, world.Get_size(), 0);
    } catch (MPI::Exception &exception) {
        handled += exception.Get_error_class() == MPI::ERR_RANK;
    }
    world.Set_errhandler(MPI::Comm::Create_errhandler(count_error));
    MPI_Send(&mine, 1, MPI_INT, world.Get_size(), 0, MPI_COMM_WORLD);

    MPI::Finalize();
    if (first != 7 || handled != 2) return 1;
    if (rank == 0) std::cout << "ok\n";
}
