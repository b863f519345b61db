"""Checkpoints of Python objects and arrays, for programs that `undying run` starts.

    from mpi4py import MPI
    import numpy, undying

    field = undying.protect("field", numpy.zeros(1000))
    for step in range(undying.restore(0), 1000):
        advance(field)
        undying.checkpoint(step + 1)
"""

from __future__ import annotations

import ctypes
import io
import pickle
from typing import Any, TypeVar

from . import _files, _library, _reductions, _stdin
from ._library import BusyError, Error

__all__ = ["BusyError", "Error", "checkpoint", "protect", "restore", "restored"]

_T = TypeVar("_T")
_STATE = b"undying: Python state"

# A view keeps its array alive, and stops it from being resized.
_views: dict[str, memoryview] = {}
_state_address = ctypes.c_void_p()
_state_size = ctypes.c_size_t()
_restored = False


def _protect_state() -> None:
    pointers = ctypes.byref(_state_address), ctypes.byref(_state_size)
    _library.call("undying_protect_resizable", _STATE, *pointers)


def protect(name: str, array: _T) -> _T:
    """Makes an array part of every checkpoint, with no copy, and returns it.

    It may be any writable, contiguous buffer: a numpy array, an `array.array` or a `bytearray`.
    `restore` fills it in place. After that a name can only move to an array of the same size.
    """
    if "\0" in name or name.startswith("undying: "):
        raise ValueError(f"{name!r} cannot name an array")
    view = _library.writable_view(name, array)
    size = ctypes.c_size_t(view.nbytes)
    _library.call("undying_protect", name.encode(), _library.address_of(view), size)
    _views[name] = view
    return array


def restore(default: _T | None = None) -> _T | Any:
    """Ends the set-up, and returns the state of the checkpoint to go on from, or else `default`."""
    global _restored
    _protect_state()
    _reductions.protect()
    _files.before_restore()
    _stdin.save()
    _restored = _library.call("undying_restore") == 1
    if not _restored:
        return default
    _files.after_checkpoint()
    saved = io.BytesIO(_library.take(_state_address, _state_size))
    state = pickle.load(saved)
    _stdin.restore(saved.read())
    return state


def restored() -> bool:
    """Whether `restore` went on from a checkpoint."""
    return _restored


def checkpoint(state: object = None) -> None:
    """Saves the protected arrays, and `state` by pickling it. It waits for no other rank."""
    pickled = pickle.dumps(state, pickle.HIGHEST_PROTOCOL) + _stdin.save()
    _state_address.value = ctypes.cast(ctypes.c_char_p(pickled), ctypes.c_void_p).value
    _state_size.value = len(pickled)
    try:
        _files.before_checkpoint()
        _library.call("undying_checkpoint")
        _files.after_checkpoint()
    finally:
        _state_address.value, _state_size.value = None, 0


_stdin.watch()
# From here on, the log of the set-up is kept for a restore to replay.
if _library.is_loaded():
    _protect_state()
