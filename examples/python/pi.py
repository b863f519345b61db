"""An ordinary mpi4py program: rank 0 deals slices of an integral to whichever rank is free.

undying run -n 4 --kill rank:0@msg:100 python pi.py
"""

import math
import sys

from mpi4py import MPI

SLICES = 400
STEPS_PER_SLICE = 2_000


def integrate(index: int) -> float:
    """One slice of the integral of 4 / (1 + x * x) from 0 to 1, by the midpoint rule."""
    width = 1 / (SLICES * STEPS_PER_SLICE)
    steps = range(index * STEPS_PER_SLICE, (index + 1) * STEPS_PER_SLICE)
    return math.fsum(4 * width / (1 + ((step + 0.5) * width) ** 2) for step in steps)


def work(world: MPI.Intracomm) -> None:
    world.send(0.0, dest=0)
    while (index := world.recv(source=0)) is not None:
        world.send(integrate(index), dest=0)


def deal(world: MPI.Intracomm) -> float:
    """Each answer asks for the next slice. `fsum` is exact, so their order does not matter."""
    areas: list[float] = []
    status = MPI.Status()
    for index in [*range(SLICES), *[None] * (world.size - 1)]:
        areas.append(world.recv(source=MPI.ANY_SOURCE, status=status))
        world.send(index, dest=status.Get_source())
    return math.fsum(areas)


def main() -> None:
    world = MPI.COMM_WORLD
    if world.size < 2:
        sys.exit("pi.py needs two ranks or more")
    if world.rank > 0:
        work(world)
        return
    estimate = deal(world)
    print(f"pi is about {estimate:.11f}")
    if abs(estimate - math.pi) > 1e-11:
        sys.exit("a slice was lost, or counted twice")


if __name__ == "__main__":
    main()
