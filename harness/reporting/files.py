"""Writing files so that none is ever lost, and neither a kill nor a second command leaves one broken.

Every file is written through `replacing`. What was in its place moves to `previous-N/`, unless it has the same bytes,
or is an earlier state of the same command's file that nobody has touched since.
"""

import errno
import filecmp
import glob
import os
import shutil
from collections.abc import Container, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from thanos_gnn.harness.errors import UserError, causes
from thanos_gnn.harness.reporting.console import say

StrPath = str | os.PathLike[str]
FULL_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_SCRATCH = ".thanos-gnn-"


class _CannotWrite(OSError):
    """Its message already names the place."""


@dataclass
class _Record:
    """What one command has done to files."""

    drafts: dict[Path, tuple[int, ...]] = field(default_factory=dict)
    """The `_identity` of each file that it may write again."""
    previous: dict[Path, Path] = field(default_factory=dict)
    """Its `previous-N` in each folder."""


_RECORD: ContextVar[_Record | None] = ContextVar("record", default=None)


@contextmanager
def one_command() -> Iterator[_Record]:
    """Within it, a file may be written again as it grows, and all that is moved aside goes to one folder."""
    token = _RECORD.set(record := _RECORD.get() or _Record())
    try:
        yield record
    finally:
        _RECORD.reset(token)


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of `path` when the block succeeds."""
    path = Path(path)
    with one_command() as record, naming_disk_errors(path), scratch_beside(path) as scratch:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        if not (path.is_file() and record.drafts.get(path) == _identity(path)):
            if path.is_file() and _are_equal(path, scratch):
                return
            set_aside([path])
        scratch.replace(path)
        continue_file(path)


def continue_file(path: Path) -> None:
    """Let this command replace `path` as it is now, because what it writes there will carry on from that."""
    with one_command() as record:
        record.drafts[path] = _identity(path)


def _identity(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _are_equal(one: Path, other: Path) -> bool:
    filecmp.clear_cache()  # which goes by sizes and times
    return filecmp.cmp(one, other, shallow=False)


def set_aside(paths: Iterable[Path]) -> None:
    """Move those that exist, all of one folder, to this command's `previous-N` there."""
    if not (found := [path for path in paths if os.path.lexists(path)]):
        return
    with one_command() as record:
        kept = record.previous.get(folder := found[0].parent)
        if kept is None or not kept.is_dir() or any(os.path.lexists(kept / path.name) for path in found):
            kept = record.previous[folder] = _new_previous(folder)
    for path in found:
        path.rename(kept / path.name)
    say(f"moved the earlier {', '.join(path.name for path in found)} to {kept}")


def _new_previous(folder: Path) -> Path:
    for number in count(1):
        with suppress(FileExistsError):
            (kept := folder / f"previous-{number}").mkdir()
            break
    return kept


@contextmanager
def naming_disk_errors(path: Path, kinds: Container[int] = errno.errorcode) -> Iterator[None]:
    """Libraries and readers raise errors of their own over that of a full disk, and none says where it is."""
    try:
        yield
    except Exception as error:
        for cause in causes(error):
            if isinstance(cause, _CannotWrite):
                raise cause from None
            if isinstance(cause, OSError) and cause.errno and cause.errno in kinds:
                raise _CannotWrite(cause.errno, f"cannot write {path}: {os.strerror(cause.errno)}") from None
        raise


@contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """A hidden path with the same suffix, for a file or folder. It is cleared, as are those of killed processes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    for left in path.parent.glob(f"{_SCRATCH}*.{glob.escape(path.name)}"):
        owner = left.name[len(_SCRATCH) : -len(path.name) - 1]
        if owner.isdecimal() and (int(owner) == os.getpid() or not psutil.pid_exists(int(owner))):
            _remove(left)  # in a container, a killed process may have had this one's id
    scratch = path.with_name(f"{_SCRATCH}{os.getpid()}.{path.name}")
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
def claiming(folder: Path) -> Iterator[None]:
    """Hold `folder` against other commands. The system lets go of it when the process ends, however it ends."""
    folder.mkdir(parents=True, exist_ok=True)
    with one_command():
        if os.path.lexists(lock := folder / ".lock") and (lock.is_dir() or lock.lstat().st_size):
            set_aside([lock])  # ours is empty, and locking would empty this one
        try:
            held = FileLock(lock).acquire(blocking=False)
        except Timeout:
            raise UserError(f"another command is writing to {folder}; wait for it, or choose another --out") from None
        with held:
            yield


@contextmanager
def taking_turns(path: Path) -> Iterator[None]:
    """Wait for any other process that is writing `path`. In a folder that cannot be written to, none is."""
    lock = path.with_name(f"{_SCRATCH}{path.name}.lock")
    with ExitStack() as stack:
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(lock))
            stack.callback(_remove, lock)
        yield
