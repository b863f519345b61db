"""Copies standard input, a line for each checkpoint. The set-up reads the first."""

import sys

import undying
from mpi4py import MPI

print(input())
undying.restore()
for line in sys.stdin:
    print(line, end="")
    MPI.COMM_WORLD.sendrecv(None, dest=0)
    undying.checkpoint()
