"""The calls of undying.h, in the MPI library that this process has loaded."""

from __future__ import annotations

import ctypes
import os
from typing import Any


class Error(RuntimeError):
    """A call failed. Standard error has the details."""


class BusyError(Error):
    """A request is active, a handle made after `restore` is not freed, or a file is iterated."""


_FAILURES = {
    -1: (Error, "an argument is wrong"),
    -2: (Error, "it is out of order: protect, then restore once, then checkpoint"),
    -3: (BusyError, "a request is active, or a handle made after restore is not freed"),
    -4: (Error, "the checkpoint could not be written"),
}


class _Buffer(ctypes.Structure):
    """Py_buffer: the address, and then ten words that are Python's."""

    _fields_ = (("address", ctypes.c_void_p), ("rest", ctypes.c_void_p * 10))


def _find(function: str) -> Any:
    try:
        return getattr(ctypes.CDLL("libmpi.so.12", os.RTLD_NOLOAD), function)
    except (OSError, AttributeError):
        return None


def is_loaded() -> bool:
    return _find("undying_restore") is not None


def call(function: str, *arguments: object) -> int:
    found = _find(function)
    if found is None:
        raise Error("the MPI in use is not Undying's; import mpi4py.MPI, and use `undying run`")
    result: int = found(*arguments)
    if result < 0:
        kind, reason = _FAILURES[result]
        raise kind(f"{function} failed: {reason}")
    return result


def writable_view(name: str, array: Any) -> memoryview:
    view = memoryview(array)
    # The format of a structure has the names of its fields between colons.
    holds_objects = any("O" in part for part in view.format.split(":")[::2])
    if view.readonly or not view.contiguous or holds_objects:
        raise ValueError(
            f"{name!r} is not a writable, contiguous array of plain data;"
            " pass it to checkpoint() as state instead"
        )
    return view


def address_of(view: memoryview) -> ctypes.c_void_p:
    """Unlike ctypes' own `from_buffer`, this takes Fortran's order too."""
    any_contiguous = 0x98
    buffer = _Buffer()
    ctypes.pythonapi.PyObject_GetBuffer(ctypes.py_object(view), ctypes.byref(buffer), any_contiguous)
    address = ctypes.c_void_p(buffer.address)
    ctypes.pythonapi.PyBuffer_Release(ctypes.byref(buffer))
    return address


def take(address: ctypes.c_void_p, size: ctypes.c_size_t) -> bytes:
    """The bytes that a restore allocated, which are then freed."""
    data = bytes((ctypes.c_char * size.value).from_address(address.value or 0))
    ctypes.CDLL(None).free(address)
    address.value, size.value = None, 0
    return data
