// The ways in which programs use files, through C++ streams. Each rank needs a file "input.RANK".
#include <filesystem>
#include <fstream>
#include <string>

#include "paced.h"

namespace fs = std::filesystem;

static void put(std::ostream &&file, int lines) {
    for (int i = 0; i < lines; i++) file << round_number << ' ' << i << ' ' << state << '\n';
    CHECK(file.flush());
}

static void get(std::istream &&file) {
    CHECK(file);
    for (std::string line; std::getline(file, line);) absorb(line.data(), line.size());
    file.clear();
}

int main() {
    join();
    std::ofstream trace(own("trace"));
    std::fstream scratch(own("scratch"), std::ios::in | std::ios::out | std::ios::trunc);
    CHECK(fs::remove(own("scratch")));
    while (next_round()) {
        put(std::move(trace), 40);
        put(std::ofstream(own("log"), std::ios::app), 3);

        put(std::ofstream(own("restart")), 500 - state % 400);
        get(std::ifstream(own("restart")));

        put(std::ofstream(own("draft")), 300);
        fs::rename(own("draft"), own("latest"));

        // Streams cannot create exclusively, but a copy does.
        CHECK(fs::copy_file(own("latest"), own("lock")));
        std::error_code refusal;
        CHECK(!fs::copy_file(own("latest"), own("lock"), refusal));
        get(std::ifstream(own("lock")));
        CHECK(fs::remove(own("lock")) && !fs::exists(own("lock")));

        get(std::ifstream(own("input")));
        if (round_number % 8 == 0) put(std::ofstream(own("input")), 20);

        put(std::move(scratch), 2);
        get(std::move(scratch.seekg(0)));

        put(std::ofstream(own("mail")), 30);
        MPI_Barrier(MPI_COMM_WORLD);
        get(std::ifstream(of_rank("mail", (rank + 1) % size)));
        MPI_Barrier(MPI_COMM_WORLD);
    }
    MPI_Finalize();
}
