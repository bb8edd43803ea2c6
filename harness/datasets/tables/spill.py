"""The cells of tables, kept in nameless files so that they take no memory until they are read."""

import mmap
import tempfile
import weakref
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from thanos_gnn.harness.datasets.memory import Workspace
from thanos_gnn.harness.datasets.tables.ahead import ahead
from thanos_gnn.sampler import memory


class Spill:
    """The first few megabytes stay in memory.

    A file lasts as long as any column in it. Each is as large as all before it, so that few are open.
    """

    def __init__(self, space: Workspace) -> None:
        self.space, self._size = space, 0
        self._maps: list[mmap.mmap] = []

    def joined(self, runs: Iterable[pa.Table]) -> pa.Table:
        """One or more tables end to end. Only two at a time are in memory."""
        with ahead(runs) as made:
            return pa.concat_tables(list(map(self._table, made)))

    def release(self) -> None:
        """Give back the pages that were read, and the memory that pyarrow has freed."""
        self.space.release()
        pa.default_memory_pool().release_unused()

    def floats(self, values: np.ndarray) -> np.ndarray:
        """A vector as float64, only to be read."""
        return np.frombuffer(self._stored(pa.py_buffer(values.astype(np.float64))), np.float64)

    def _table(self, run: pa.Table) -> pa.Table:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, run.schema) as writer:
            writer.write_table(run)
        return pa.ipc.open_stream(self._stored(sink.getvalue())).read_all()

    def _stored(self, data: pa.Buffer) -> pa.Buffer:
        self._size += len(data)
        if self._size < memory.SMALL:
            return data
        if not self._maps or self._file.tell() + len(data) > len(self._maps[-1]):
            self._add_file(self._size)
        start = self._file.tell()
        self._file.write(data)  # not through the map, where a full disk would kill the process
        self._file.flush()
        self.space.release()
        return pa.py_buffer(self._maps[-1]).slice(start, len(data))

    def _add_file(self, size: int) -> None:
        self._file = tempfile.TemporaryFile(dir=self.space.folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._file.truncate(size)
        self._maps.append(mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_READ))
        self.space.maps.add(self._maps[-1])
