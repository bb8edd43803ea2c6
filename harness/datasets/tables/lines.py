"""A file of text, which may be compressed, in blocks of whole lines."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from thanos_gnn.harness.datasets.limits import MOST_ROW_BYTES
from thanos_gnn.harness.datasets.memory import Workspace
from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.reporting.console import progress

_BYTES_AT_ONCE, _FEW_LINES = 2**22, 2**13
"""A block with few lines is followed by a longer one, since each column of each block has a cost."""
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}


def first_bytes(path: Path) -> bytes:
    """Enough to tell a format by."""
    with _opened(path) as stream:
        return stream.read(64)


def blocks_of(path: Path, space: Workspace) -> Iterator[bytes]:
    """Checked as UTF-8, and without a byte-order mark. A graph takes about as much of `space` as its text."""
    line, unpacked, rest, asked, ended = 1, 0, b"", _BYTES_AT_ONCE, False
    with _opened(path) as stream:
        size = stream.size() if stream.seekable() else 0
        space.require(size, path)
        with progress(f"reading {path.name}", size, "B") as bar:
            while not ended:
                more = stream.read(asked)
                ended, unpacked = len(more) < asked, unpacked + len(more)
                bar.update(len(more))
                if unpacked > size:
                    space.require(unpacked, path)
                block, rest = _cut(rest + more + b"\n" if ended else rest + more)
                if len(rest) > MOST_ROW_BYTES:
                    raise UserError(f"cannot read {path}; a row may be at most {MOST_ROW_BYTES >> 20} MB")
                if block:
                    yield _checked(block, path, line)
                line += (breaks := count_breaks(block))
                asked = 4 * _BYTES_AT_ONCE if breaks < _FEW_LINES else _BYTES_AT_ONCE


def count_breaks(data: bytes) -> int:
    breaks = data.count(b"\n")
    return breaks + data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else breaks


def _cut(data: bytes) -> tuple[bytes, bytes]:
    """After the last line break. A carriage return at the very end may be half of one."""
    end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
    return data[:end], data[end:]


def _checked(block: bytes, path: Path, line: int) -> bytes:
    try:
        if not block.isascii():
            block.decode()
    except UnicodeDecodeError as error:
        where = f"{path}, line {line + count_breaks(block[: error.start])}"
        raise UserError(f"{where}: this is not UTF-8 text; save the file as CSV in UTF-8") from None
    return block.removeprefix(codecs.BOM_UTF8) if line == 1 else block


@contextmanager
def _opened(path: Path) -> Iterator[pa.NativeFile]:
    try:
        with pa.input_stream(path, compression=_COMPRESSIONS.get(path.suffix.lower())) as stream:
            yield stream
    except OSError as error:
        raise UserError(f"cannot read {path} ({error}); check that it is whole and can be opened") from None
