"""The one checksum: CRC-32."""

import zlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from torch import Tensor

_BYTES_AT_ONCE = 2**20


def crc32(parts: Iterable[bytes | str | np.ndarray | Tensor]) -> int:
    """Of the `parts` end to end: text as UTF-8, and arrays in C order."""
    value = 0
    for part in parts:
        if isinstance(part, Tensor):
            part = part.detach().cpu().numpy()
        if isinstance(part, str):
            part = part.encode()
        value = zlib.crc32(part if isinstance(part, bytes) else np.ascontiguousarray(part).ravel().data, value)
    return value


def file_crc32(path: Path, length: int | None = None) -> int:
    """Of a file, or of its first `length` bytes."""
    length = path.stat().st_size if length is None else length
    with path.open("rb") as file:
        return crc32(file.read(min(_BYTES_AT_ONCE, length - start)) for start in range(0, length, _BYTES_AT_ONCE))
