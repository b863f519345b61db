"""A stepped job of linear algebra on random numbers, which imports a module only at its end."""

import itertools
import sys

import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD
random = np.random.default_rng(world.rank)
matrix = random.random((200, 200))
with open(f"history.{world.rank}", "w") as history:
    for turn in itertools.count():
        product = np.tanh(matrix @ random.standard_normal(matrix.shape) / 20)
        world.Allreduce(product, matrix)
        line = f"rank {world.rank} round {turn} norm {np.linalg.norm(matrix)!r}\n"
        history.write(line)
        sys.stdout.write(line)
        sys.stdout.flush()
        if world.rank == 0:
            sys.stderr.write(f"round {turn}\n")
        if not world.bcast(sys.stdin.readline() if world.rank == 0 else None):
            break

    from numpy import fft

    history.write(f"{fft.rfft(matrix[0])[1]!r}\n")
