"""Each mistake raises, and every plain array is taken."""

import numpy
import undying
from mpi4py import MPI


def refused(kind, function, *arguments):
    try:
        function(*arguments)
    except kind:
        return
    raise AssertionError(f"{function.__name__}{arguments} was taken")


for unfit in b"read-only", numpy.zeros(8)[::2], numpy.array([{}, []], dtype=object):
    refused(ValueError, undying.protect, "unfit", unfit)
refused(TypeError, undying.protect, "list", [1, 2])
undying.protect("columns", numpy.zeros((3, 4), order="F"))
undying.protect("empty", numpy.zeros(0))
undying.protect("records", numpy.zeros(2, dtype=[("Oxygen", "f8")]))
refused(undying.Error, undying.checkpoint)
lines = open(__file__)  # noqa: SIM115
assert undying.restore("fresh") == "fresh" and not undying.restored()
refused(undying.Error, undying.protect, "columns", numpy.zeros(5))
request = MPI.COMM_WORLD.irecv(source=0)
refused(undying.BusyError, undying.checkpoint)
MPI.COMM_WORLD.send(1, dest=0)
request.wait()
next(lines)
refused(undying.BusyError, undying.checkpoint)
lines.close()
undying.checkpoint({"any": ["object"]})
print("ok")
