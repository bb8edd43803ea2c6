"""Stores whose rows are all in this process: in memory, or mapped from a folder."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from thanos_gnn.kernels import checks
from thanos_gnn.kernels.types import Adjacency, Expansion, Feedback, Request
from thanos_gnn.sampler import support
from thanos_gnn.sampler.memory import on_disk, outside_inference_mode, runs_of, table
from thanos_gnn.sampler.policy import Distribution
from thanos_gnn.sampler.rows import Rows, Run
from thanos_gnn.sampler.store.exchange import gather_feedback
from thanos_gnn.sampler.store.folder import Folder
from thanos_gnn.sampler.stream import Stream
from thanos_gnn.sampler.types import NodeType
from thanos_gnn.sampler.validation import check_ranges


class Store:
    """Draws hops, delivers feedback, gives tables with a row for each node, and gives the rows in blocks.

    This one is in memory. A caller that treats `expand`, `deliver`, `read`, `blocks`, `largest` and `from_holders`
    as collective over `group` works with every kind.
    """

    part = support.LOCAL
    group: dist.ProcessGroup | None = None
    """The ranks that hold the rows between them, if this one does not hold all."""
    rank = 0
    folder: Path | None = None
    """The one that it was opened from."""
    spills = False
    """Whether its tables on the host are files, because nothing of the graph's size is known to fit in memory."""

    def __init__(self, whole: Rows) -> None:
        self.whole = whole
        self.held = whole
        """The rows that this rank holds, numbered from 0. Their sources keep their numbers."""
        self.rows, self.arms = slice(0, whole.num_rows), slice(0, whole.num_edges)
        """Where those lie in the whole."""
        self.bytes_sent: Counter[str] = Counter()
        """To other holders so far, by what they were for."""

    def to(self, device: torch.device | str) -> "Store":
        checks.check_ids("indices", self.whole.indices, self.whole.num_nodes)  # a GPU's kernels do not
        return Store(self.whole.moved(device))

    def check_sources(self) -> None:
        """Call this before trusting the held edges' sources or numbers, in case they were not read at the opening."""

    def from_holders(self, value: Any) -> list[Any]:
        """Each holder's `value`, in rank order."""
        return [value]

    def largest(self, values: Tensor) -> Tensor:
        """The maximum over the holders of each of `values`."""
        return values

    def expand(
        self, distribution: Distribution, adjacency: Adjacency, request: Request, stream: Stream
    ) -> list[Expansion]:
        """Draw every hop of the batches. The `distribution` is over the `held` rows."""
        return distribution.expand(adjacency, request, stream)

    def deliver(self, feedback: Feedback, group: dist.ProcessGroup | None) -> list[Feedback]:
        """What each rank of `group` has to say about the `held` rows, in rank order and in their numbers."""
        return [feedback] if group is None else gather_feedback(feedback, group)

    @property
    def numbered(self) -> Rows:
        """The held rows, with their edges numbered from 0 in the order of the caller's numbers."""
        return self.held

    def keeping(self, mask: Tensor) -> "Store":
        """A store of the same rows, with only the arms in `mask`. Its edges keep their numbers."""
        return Store(self._kept(mask))

    def _kept(self, mask: Tensor) -> Rows:
        whole, device = self.whole, self.whole.indices.device
        kept = self.zeros(int(mask.count_nonzero()), dtype=torch.int64, device=device)
        filled = 0
        for run in runs_of(mask):
            arms = mask[run].nonzero().flatten() + run.start
            kept[filled : filled + len(arms)] = arms
            filled += len(arms)

        def taken(values: Tensor) -> Tensor:
            return torch.index_select(values, 0, kept, out=self.zeros(len(kept), dtype=values.dtype, device=device))

        return Rows(
            indptr=torch.searchsorted(kept, whole.offsets.to(device)).to(whole.device),
            indices=taken(whole.indices),
            edge_order=kept if whole.edge_order is None else taken(whole.edge_order),
            times=None if whole.times is None else taken(whole.times),
            types=whole.types,
        )

    @outside_inference_mode()
    def arm_of_each_edge(self, num_edges: int, device: torch.device) -> Tensor:
        """By the caller's numbers, of which there are `num_edges`; -1 for an edge that was not kept."""
        arms, order = self.zeros(num_edges, dtype=torch.int64, device=device).fill_(-1), self.whole.edge_order
        assert order is not None
        for run in runs_of(order):
            ids = order[run].to(device)
            arms.index_copy_(0, ids, torch.arange(run.start, run.start + len(ids), device=device))
        return arms

    @property
    def nodes(self) -> slice:
        """Those for which this rank's tables have a row."""
        return self.nodes_of(None)

    def nodes_of(self, node_type: NodeType) -> slice:
        """The same for a table of one type's nodes, or with None of all."""
        return slice(0, self.count(node_type))

    def count(self, node_type: NodeType) -> int:
        """The nodes of one type, or with None all."""
        counts = self.whole.layout.num_nodes
        if node_type is not None and node_type not in counts:
            raise ValueError(f"node_type must be one of the graph's, {list(counts)}; got {node_type!r}")
        return self.whole.num_nodes if node_type is None else counts[node_type]

    def held_rows(self, values: Any, node_type: NodeType = None) -> Any:
        """Of `values` with a row for each node, those of the nodes that this rank holds. They may be all there is."""
        nodes, count = self.nodes_of(node_type), self.count(node_type)
        if values.shape[0] == nodes.stop - nodes.start:
            return values
        if values.shape[0] != count:
            raise ValueError(f"there must be a row for each of {count} nodes; got {values.shape[0]} rows")
        return values[nodes]

    def read(self, read_held: Callable[[Tensor], Tensor], nodes: Tensor, node_type: NodeType = None) -> Tensor:
        """A row for each of `nodes`. Its holder finds it with `read_held`, by its place among the held nodes."""
        return read_held(nodes)

    @outside_inference_mode()
    def zeros(self, *shape: int, dtype: torch.dtype, device: torch.device) -> Tensor:
        """For values that grow with the graph."""
        size = math.prod(shape) * dtype.itemsize
        if device.type != "cpu" or not size:
            return torch.zeros(shape, dtype=dtype, device=device)
        held = torch.from_numpy(on_disk(np.uint8, size)) if self.spills else table(device, np.uint8, size)
        return held.view(dtype).view(shape)

    def table(self, *shape: int, dtype: torch.dtype, device: torch.device) -> Tensor:
        """Zeros, with a row of this `shape` for each of the held `nodes`."""
        return self.zeros(self.nodes.stop - self.nodes.start, *shape, dtype=dtype, device=device)

    def state_of(self, sampler: Any) -> dict[str, Any]:
        """That of a sampler of these rows, for a checkpoint: a copy, if one is known to fit in memory."""
        return sampler.state_dict()

    def blocks(self, budget: int) -> Iterator[Run]:
        """The held rows in order, in blocks of at most `budget` edges and rows beyond their last row.

        A block's `rows` count among all of the graph's, and its `arms` among the held. Empty blocks follow until all
        holders have had equally many, so that each block may `read`.
        """
        self.check_sources()
        held, shift = self.held, self.rows.start
        empty = Run(slice(held.num_rows, held.num_rows), slice(held.num_edges, held.num_edges), held.offsets[:1])
        for rows, arms, rowptr in chain(held.runs(budget), [empty] * self._fewer_runs(budget)):
            yield Run(slice(shift + rows.start, shift + rows.stop), arms, rowptr)

    def _fewer_runs(self, budget: int) -> int:
        """How many fewer the held rows make than those of the holder with most."""
        return 0


class Mapped(Store):
    """Its rows are the pages of a folder's files, which the processes of one machine share."""

    folder: Path
    spills = True
    _staying: tuple[str, ...] = ()
    """The fields of the `whole` that never leave the host."""

    def __init__(self, folder: Folder) -> None:
        super().__init__(folder.rows())
        self.folder, self._identity = folder.path, folder.graph_identity

    def to(self, device: torch.device | str) -> Store:
        self.check_sources()  # a GPU's kernels do not
        return self._with(self.whole.moved(device, self._staying))

    def _with(self, whole: Rows) -> Store:
        """This store, on other tensors for the same rows."""
        store = object.__new__(type(self))
        vars(store).update(vars(self))
        store._hold(whole)
        return store

    def _hold(self, whole: Rows) -> None:
        self.whole = self.held = whole

    def check_sources(self) -> None:
        if self.held.indices.is_cpu:
            check_ranges(self.whole, self.arms, lambda field: f"the ids in {self.folder / field}.npy")

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """The rows may not fit in memory, so a sampler's copy shares every tensor of theirs too."""
        for rows in (self.whole, self.held):
            memo.update({id(shared): shared for shared in (rows, *vars(rows).values())})
        return self

    def state_of(self, sampler: Any) -> dict[str, Any]:
        return sampler.live_state()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy on the host maps the same files."""
        if self.whole.indices.is_cpu:
            return _reopened, (self.folder, self._identity)
        return Store, (self.whole,)


def _reopened(path: Path, identity: list[Any]) -> Mapped:
    if (folder := Folder(path)).graph_identity != identity:
        raise ValueError(f"{path} holds another graph than when this was pickled; restore the folder")
    return Mapped(folder)
