"""Emptying the buffers of Python's files. A checkpoint holds only their descriptors' offsets."""

from __future__ import annotations

import gc
import io
import weakref
from typing import Any

from ._library import BusyError

_BUFFERED = (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.BufferedRandom)

# The set-up's inputs, in the same order in every life, each with whether its place is known.
_inputs: list[tuple[weakref.ref[Any], bool]] = []


def _is_open(file: Any) -> bool:
    try:
        return not file.closed
    except ValueError:
        return False  # It is detached.


def _open_files() -> list[Any]:
    return [it for it in gc.get_objects() if issubclass(type(it), _BUFFERED) and _is_open(it)]


def _is_input(file: Any) -> bool:
    raw = getattr(getattr(file, "buffer", file), "raw", None)
    return isinstance(raw, io.FileIO) and raw.readable() and raw.seekable()


def _give_back_unread(file: Any) -> bool:
    """False for a text file that `next` has read from: Python does not know its place."""
    try:
        place = file.tell()
    except OSError:
        return False
    # A seek within the buffer would keep it.
    file.seek(0, io.SEEK_END)
    file.seek(place)
    return True


def _open_inputs() -> list[tuple[Any, bool]]:
    return [(file, known) for ref, known in _inputs if (file := ref()) and _is_open(file)]


def _flush() -> None:
    for file in _open_files():
        if file.writable():
            file.flush()


def before_restore() -> None:
    inputs = sorted(filter(_is_input, _open_files()), key=lambda file: file.fileno())
    wrapped = {id(file.buffer) for file in inputs if isinstance(file, io.TextIOWrapper)}
    outermost = [file for file in inputs if id(file) not in wrapped]
    _inputs[:] = [(weakref.ref(file), _give_back_unread(file)) for file in outermost]
    _flush()


def before_checkpoint() -> None:
    for file, known in _open_inputs():
        if not (known and _give_back_unread(file)):
            raise BusyError(
                f"a checkpoint cannot tell how far {file.name!r} has been iterated;"
                " close it, open it in binary mode, or use iter(file.readline, '')"
            )
    _flush()


def after_checkpoint() -> None:
    """A restore moves the offsets, and each file has a copy of its own that must follow."""
    for file, _ in _open_inputs():
        getattr(file, "buffer", file).tell()
