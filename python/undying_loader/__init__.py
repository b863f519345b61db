"""Gives mpi4py Undying's library when a script runs with no launcher, as one rank.

Python imports this as it starts, so it does nothing until mpi4py looks for an MPI.
"""

from __future__ import annotations

import os
import sys

# A launcher brings its own library, and so does a user who names one.
_CHOSEN = ("PMI_SIZE", "PMI_PORT", "PMIX_RANK", "MPI4PY_LIBMPI", "MPI4PY_MPIABI")


def _library() -> str | None:
    """The path of the library that the wheel's binary carries."""
    import subprocess
    from importlib import metadata

    try:
        files = metadata.files("undying") or []
        binary = next(str(file.locate()) for file in files if file.name == "undying")
        return os.fsdecode(subprocess.check_output([binary, "library"]).rstrip(b"\n"))
    except (ImportError, StopIteration, OSError, subprocess.CalledProcessError):
        return None


class _Watcher:
    """An import hook that never finds anything."""

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name != "mpi4py.MPI" or any(variable in os.environ for variable in _CHOSEN):
            return
        others = [os.path.join(sys.prefix, "lib", f"libmpi.so.{abi}") for abi in (12, 40)]
        loader = sys.modules.get("mpi4py._mpiabi")
        if loader is None or getattr(loader, "LIBMPI", None) or any(map(os.path.exists, others)):
            return
        vars(loader)["LIBMPI"] = _library()


def watch_imports() -> None:
    if not any(isinstance(finder, _Watcher) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Watcher())
