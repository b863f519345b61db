"""Sums over 40 steps, with checkpoints of an array, a list and two inputs. It waits at $STOP_AT."""

import array
import os
import sys
import time

import undying
from mpi4py import MPI

world = MPI.COMM_WORLD
parts = {"reversed": world.Split(key=-world.rank)}
stop_at = int(os.environ.get("STOP_AT", "-1"))
field = undying.protect("field", array.array("q", [world.rank] * 1000))
text, binary = open(__file__), open(__file__, "rb")  # noqa: SIM115
text.readline(), binary.read(3)
sums = undying.restore([])
if undying.restored():
    print(f"rank {world.rank} restored at step {len(sums)}", file=sys.stderr)
with open(f"steps.{world.rank}", "a") as log:
    for step in range(len(sums), 40):
        if step == stop_at:
            print(f"rank {world.rank} waits", file=sys.stderr, flush=True)
            time.sleep(600)
        field[step] += step + sum(text.readline().encode()) + sum(binary.read(7))
        sums.append(world.allreduce(parts["reversed"].scan(sum(field))))
        log.write(f"{sums[-1]}\n")
        if step % 10 == 9:
            undying.checkpoint(sums)
print(f"rank {world.rank} total {sum(sums)} {sum(field)}")
