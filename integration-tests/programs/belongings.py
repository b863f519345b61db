"""A stepped job with buffered files, a random generator and numpy's BLAS threads."""

import itertools
import sys

import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD
random = np.random.default_rng(world.rank)
matrix = random.random((128, 128))

with open("table", "rb") as table, open(f"buffered.{world.rank}", "w") as results:
    for done in itertools.count():
        total = world.allreduce(float(matrix.sum()))
        if world.rank == 0:
            sys.stderr.write(f"round {done}\n")
        byte = world.bcast(sys.stdin.buffer.read(1) if world.rank == 0 else None)
        if not byte:
            break
        matrix = (matrix @ random.random(matrix.shape) + byte[0] + sum(table.read(9)) + total) % 1
        print(f"rank {world.rank} round {done + 1} state {matrix.sum().hex()}")
        print(matrix.trace(), file=results)
