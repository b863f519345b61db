"""The ways in which programs use files, through Python. Each rank needs a file "input.RANK".

Rank 0 takes one byte of input for each round.
"""

import hashlib
import os
import shutil
import sys
import tempfile
from pathlib import Path

# Before MPI is loaded, nobody knows yet that this process is a rank.
with open(f"early.{os.environ['PMI_RANK']}", "a") as early:
    early.write("once\n")

from mpi4py import MPI

world = MPI.COMM_WORLD
state = hashlib.sha1(bytes([world.rank]))


def own(stem, owner=world.rank):
    return Path(f"{stem}.{owner}")


def lines(count):
    return "".join(f"{line} {state.hexdigest()}\n" for line in range(count))


def rounds():
    number = 0
    while True:
        print(f"rank {world.rank} round {number} state {state.hexdigest()}", flush=True)
        number += 1
        if not world.bcast(world.rank == 0 and sys.stdin.read(1)):
            return
        yield number


with own("trace").open("w") as trace, tempfile.TemporaryFile("w+") as scratch:
    for number in rounds():
        trace.write(lines(40))
        with own("log").open("a") as log:
            log.write(lines(3))

        own("restart").write_text(lines(300 - state.digest()[0]))
        state.update(own("restart").read_bytes())

        # The draft's name is random.
        with tempfile.NamedTemporaryFile("w", dir=".", delete=False) as draft:
            draft.write(lines(300))
        os.replace(draft.name, own("latest"))

        own("lock").open("x").close()
        try:
            own("lock").open("x")
            sys.exit("created twice")
        except FileExistsError:
            own("lock").unlink()

        with tempfile.TemporaryDirectory(dir=".") as directory:
            shutil.copy2(own("latest"), directory)
            for path in Path(directory).iterdir():
                state.update(path.read_bytes())

        state.update(own("input").read_bytes())
        if number % 8 == 0:
            own("input").write_text(lines(20))

        scratch.write(lines(2))
        scratch.seek(0)
        state.update(scratch.read().encode())

        own("mail").write_text(lines(30))
        world.barrier()
        state.update(own("mail", (world.rank + 1) % world.size).read_bytes())
        world.barrier()
