"""Lets mpi4py's reductions of Python objects cross a checkpoint.

On first use they duplicate their communicator, which a checkpoint allows only during the set-up.
They also take their tags from a counter beside that duplicate, which a restore must put back.
"""

from __future__ import annotations

import ctypes
import gc
import inspect
import sys
from typing import Any

from . import _library

# Keys are numbered in order, and mpi4py's is among a program's first.
_KEYS_TO_TRY = 256


class _Context(ctypes.Structure):
    """The start of what mpi4py caches on a communicator."""

    _fields_ = (("duplicate", ctypes.c_int), ("local", ctypes.c_int), ("tag", ctypes.c_int))


def _communicators(mpi: Any) -> dict[int, Any]:
    """Every one that Python code can still reach, by handle."""
    gc.collect()
    holders: list[Any] = gc.get_objects()
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        holders.append(list(frame.f_locals.values()))
    found = {}
    while holders:
        held = gc.get_referents(*holders)
        found.update({it.py2f(): it for it in held if issubclass(type(it), mpi.Intracomm) and it})
        holders = [it for it in held if type(it) in (dict, tuple) and not gc.is_tracked(it)]
    return found


def _find_key(mpi: Any) -> int | None:
    """mpi4py does not tell it. On a new communicator, every attribute is one of its pointers."""
    probe = mpi.COMM_SELF.Split()
    probe.Set_errhandler(mpi.ERRORS_RETURN)
    duplicate, tag = mpi._commctx_intra(probe)
    newest = mpi.Comm.Create_keyval()
    try:
        for key in range(newest - _KEYS_TO_TRY, newest + _KEYS_TO_TRY):
            try:
                address = probe.Get_attr(key)
            except mpi.Exception:
                continue
            context = _Context.from_address(address) if isinstance(address, int) else None
            if context and (context.duplicate, context.tag) == (duplicate.py2f(), tag + 1):
                return key
        return None
    finally:
        mpi.Comm.Free_keyval(newest)
        probe.Free()


def protect() -> None:
    """Duplicating needs no message under Undying, so this waits for no other rank."""
    mpi: Any = sys.modules.get("mpi4py.MPI")
    if not hasattr(mpi, "_commctx_intra") or not mpi.Is_initialized() or mpi.Is_finalized():
        return
    communicators, key = _communicators(mpi), _find_key(mpi)
    if key is None:
        return
    for handle, communicator in sorted(communicators.items()):
        _, tag = mpi._commctx_intra(communicator)
        context = _Context.from_address(communicator.Get_attr(key))
        context.tag = tag
        address = ctypes.byref(context, _Context.tag.offset)
        name = f"undying: tags of communicator {handle}".encode()
        _library.call("undying_protect", name, address, ctypes.c_size_t(_Context.tag.size))
