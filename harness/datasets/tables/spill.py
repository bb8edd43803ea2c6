"""The cells of tables, kept in nameless files so that they take no memory until they are read."""

import mmap
import tempfile
import weakref
from collections.abc import Iterable

import pyarrow as pa

from thanos_gnn.harness.datasets.ahead import ahead
from thanos_gnn.harness.datasets.memory import Workspace

_FIRST_FILE_BYTES = 2**26


class Spill:
    """Its files last as long as any column in them. Each is as large as all before it, so that few are open."""

    def __init__(self, space: Workspace) -> None:
        self.space = space
        self._maps: list[mmap.mmap] = []

    def joined(self, runs: Iterable[pa.Table]) -> pa.Table:
        """One or more tables end to end. Only two at a time are in memory."""
        with ahead(runs) as made:
            return pa.concat_tables(list(map(self.stored, made)))

    def stored(self, run: pa.Table) -> pa.Table:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, run.schema) as writer:
            writer.write_table(run)
        data = sink.getvalue()
        if not self._maps or self._file.tell() + len(data) > len(self._maps[-1]):
            self._add_file(max(len(data), _FIRST_FILE_BYTES, sum(map(len, self._maps))))
        start = self._file.tell()
        self._file.write(data)  # not through the map, where a full disk would kill the process
        self._file.flush()
        self.space.release()
        return pa.ipc.open_stream(pa.py_buffer(self._maps[-1]).slice(start, len(data))).read_all()

    def _add_file(self, size: int) -> None:
        self._file = tempfile.TemporaryFile(dir=self.space.folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._file.truncate(size)
        self._maps.append(mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_READ))
        self.space.maps.add(self._maps[-1])
