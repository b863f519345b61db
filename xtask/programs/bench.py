"""The ping-pong and the allreduce of bench.c, with its arguments and its output."""

import sys
from array import array

from mpi4py import MPI

WORLD = MPI.COMM_WORLD


def batch(operation: str, sent: "array[float]", received: "array[float]", steps: int) -> float:
    rank, began = WORLD.rank, MPI.Wtime()
    if operation == "allreduce":
        for _ in range(steps):
            WORLD.Allreduce(sent, received)
    else:
        for step in range(steps):
            if step % 2 == rank:
                WORLD.Send(sent, 1 - rank)
            else:
                WORLD.Recv(received, 1 - rank, 0)
    return float(WORLD.allreduce(MPI.Wtime() - began, MPI.MAX))


def measure(operation: str, size: int, seconds: float) -> float:
    sent, received = (array("d", [1.0]) * (size // 8) for _ in range(2))
    count, spent, took = 1, 0.0, batch(operation, sent, received, 0)
    while spent < seconds / 2:
        count *= 2
        took = batch(operation, sent, received, count)
        spent += took
    count = 2 * int(count * seconds / took / 2 + 1)
    return batch(operation, sent, received, count) / count


def main(words: list[str]) -> None:
    for operation, size, seconds in zip(words[::3], words[1::3], words[2::3], strict=True):
        time = measure(operation, int(size), float(seconds))
        if WORLD.rank == 0:
            print(operation, size, time)


main(sys.argv[1:])
