"""Multiplies matrices on OpenBLAS's threads, and sends what Python draws at random.

Rank 0 takes one byte of input for each round.
"""

import os
import random
import subprocess
import sys
import time

import numpy
from mpi4py import MPI

world = MPI.COMM_WORLD
matrix = numpy.arange(200 * 200.0).reshape(200, 200) % (7 + world.rank)
told = []
number = 0
while True:
    print(f"rank {world.rank} round {number} state {matrix.sum()}", flush=True)
    number += 1
    if not world.bcast(world.rank == 0 and sys.stdin.read(1)):
        break
    product = matrix @ matrix.T
    assert len(os.listdir("/proc/self/task")) > 1 or len(os.sched_getaffinity(0)) == 1
    matrix = world.allreduce(product) % 11 + world.rank
    drawn = random.random(), numpy.random.default_rng().random(), hash("text"), id(object())
    told.append(world.allgather((drawn, time.time(), os.getpid(), os.urandom(8))))

assert all(account == told for account in world.allgather(told))
said = subprocess.run(["od", "-N8", "/dev/urandom"], capture_output=True, check=True).stdout
assert len(set(world.allgather(said))) == world.size
