// Reads a number from standard input and one from a file in each step, writes both without a flush,
// and takes a checkpoint. With an argument it saves its place in the file itself, and reads no input.
#include <mpi.h>
#include <undying.h>

#include <fstream>
#include <iostream>
#include <memory>
#include <string>

int main(int argc, char **argv) {
    int rank;
    long typed = 0, listed, place;
    std::ios::sync_with_stdio(false);
    MPI_Init(nullptr, nullptr);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    std::ifstream table("table");
    auto out = std::make_unique<std::ofstream>("out." + std::to_string(rank));
    table >> listed;
    undying_protect("place", &place, sizeof place);
    if (undying_restore() == 1 && argc > 1) table.seekg(place);
    while (table >> listed) {
        if (rank == 0 && argc == 1) std::cin >> typed;
        MPI_Bcast(&typed, 1, MPI_LONG, 0, MPI_COMM_WORLD);
        MPI_Barrier(MPI_COMM_WORLD);
        std::cout << "rank " << rank << ": " << typed << ' ' << listed << '\n';
        *out << typed << ' ' << listed << '\n';
        if (argc > 1) place = table.tellg();
        if (undying_checkpoint() != 0) return 1;
    }
    MPI_Finalize();
}
