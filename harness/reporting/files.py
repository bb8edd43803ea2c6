"""Writing files so that neither a kill nor a second command leaves one broken."""

import glob
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from thanos_gnn.harness.errors import UserError


@contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """A hidden path with the same suffix, for a file or folder. It is cleared, as are those of killed processes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    for left in path.parent.glob(f".*.{glob.escape(path.name)}"):
        if (owner := left.name[1 : -len(path.name) - 1]).isdecimal() and not psutil.pid_exists(int(owner)):
            _remove(left)
    scratch = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield scratch
    finally:
        _remove(scratch)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of `path` when the block succeeds."""
    with scratch_beside(path) as scratch:
        try:
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            scratch.replace(path)
        except (OSError, RuntimeError) as error:
            cause = (
                error if isinstance(error, OSError) else error.__context__
            )  # torch raises its own over a full disk's
            if not (isinstance(cause, OSError) and cause.errno):
                raise
            raise OSError(cause.errno, f"cannot write {path}: {os.strerror(cause.errno)}") from None


def set_aside(paths: list[Path]) -> Path:
    """Move those that exist to a new folder `previous-N` beside them, and return that."""
    kept = next(folder for n in count(1) if not (folder := paths[0].with_name(f"previous-{n}")).exists())
    kept.mkdir()
    for path in filter(Path.exists, paths):
        path.rename(kept / path.name)
    return kept


@contextmanager
def claiming(folder: Path) -> Iterator[None]:
    """Hold `folder` against other commands. The system lets go of it when the process ends, however it ends."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise UserError(f"another command is writing to {folder}; wait for it, or choose another --out") from None
    with held:
        yield
