"""What `sys.stdin` has read from its pipe and not yet given to the program.

A checkpoint holds the pipe's position, which is past those bytes, so it must hold them too. Python's
buffers can be emptied but not filled, so the bytes go back in below them, through the raw file.
"""

from __future__ import annotations

import io
import sys
from typing import Any

_LONGEST_CHARACTER = 4
# The library takes a read of a whole block for that of a buffer which no checkpoint can hold.
_LONGEST_READ = 4095


class _Feed:
    """Stands between a raw file and its buffer."""

    def __init__(self, raw: Any) -> None:
        self.raw = raw
        self.ahead = bytearray()
        self.is_draining = False
        self.is_waiting = False
        raw.readinto, raw.readall, raw._undying_feed = self._readinto, self._readall, self

    def _from_pipe(self, method: Any, *arguments: object) -> Any:
        self.is_waiting = True
        try:
            return method(self.raw, *arguments)
        finally:
            self.is_waiting = False

    def _take(self, most: int) -> bytes:
        taken = bytes(self.ahead[:most])
        del self.ahead[:most]
        return taken

    def _readinto(self, room: memoryview) -> Any:
        if not self.ahead and not self.is_draining:
            return self._from_pipe(io.FileIO.readinto, memoryview(room)[:_LONGEST_READ])
        taken = self._take(len(room))
        room[: len(taken)] = taken
        return len(taken)

    def _readall(self) -> Any:
        if self.is_draining:
            return self._take(len(self.ahead))
        rest = self._from_pipe(io.FileIO.readall)
        return self._take(len(self.ahead)) + (rest or b"") or rest

    def drain(self, text: Any) -> None:
        """Moves all that the buffers hold to `ahead`."""
        self.is_draining = True
        undecoded = bytearray(text.buffer.read())
        try:
            # The decoder may have the start of a character, which it gives up only with the rest.
            for size in range(_LONGEST_CHARACTER):
                if size > len(undecoded):
                    undecoded += io.FileIO.read(self.raw, 1) or b""
                self.ahead = undecoded[:size]
                try:
                    undecoded[:size] = text.read().encode(text.encoding, text.errors)
                    return
                except UnicodeDecodeError:
                    if size + 1 == _LONGEST_CHARACTER:
                        raise
        finally:
            self.ahead, self.is_draining = undecoded, False


def watch() -> _Feed | None:
    """None unless standard input is a pipe that Python reads in its usual way."""
    raw = getattr(getattr(sys.stdin, "buffer", None), "raw", None)
    if not isinstance(raw, io.FileIO) or raw.closed or raw.seekable():
        return None
    return getattr(raw, "_undying_feed", None) or _Feed(raw)


def save() -> bytes:
    feed = watch()
    # A thread that is waiting for more has taken all there was.
    if feed is None or feed.is_waiting:
        return b""
    feed.drain(sys.stdin)
    return bytes(feed.ahead)


def restore(saved: bytes) -> None:
    """The pipe has just been moved to where the checkpoint had it, and the buffers are empty."""
    if feed := watch():
        feed.ahead = bytearray(saved)
