"""What a sampler returns: indices and probabilities, never features."""

import copy
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from thanos_gnn.kernels import checks
from thanos_gnn.kernels.torch_ops.rows import offsets
from thanos_gnn.sampler.graph import Graph
from thanos_gnn.sampler.memory import alone, versions


class Attention(NamedTuple):
    """How many times each neighbour counts in a sum: the product of its arm's factor and its row's."""

    arms: Tensor
    """[E], in the order of the graph's rows."""
    rows: Tensor
    """[N + 1]; the last is for padding."""

    def check(self, graph: Graph) -> None:
        """The kernels trust it."""
        for values, length in zip(self, (graph.num_edges, graph.num_nodes + 1), strict=True):
            found = values.shape, values.dtype, values.device, values.is_contiguous()
            if found != ((length,), torch.float32, graph.device, True):
                raise ValueError(f"the attention must be that of a sampler of this graph, on {graph.device}")


@dataclass(eq=False)
class Batch:
    """A sampled subgraph. In a static batch, a padded node has id -1 and degree 0, and a padded edge joins
    the spare last node to itself with `edge_ids` -1, `probs` 1 and `scale` 0."""

    nodes: Tensor
    """Global ids: the seeds as given, then the nodes that each hop reached first."""
    degrees: Tensor
    """Each node's degree in the whole graph."""
    edge_index: Tensor
    """[2, E] local sources and targets, hop by hop and grouped by target."""
    edge_ids: Tensor
    """Each edge's column in the `edge_index` that the graph was built from."""
    probs: Tensor
    """Each edge's inclusion probability."""
    scale: Tensor
    """The estimator's factor on each edge's message."""
    num_sampled_nodes: list[int]
    """The number of seeds, then of each hop's new nodes. The spare node is not counted."""
    num_sampled_edges: list[int]

    rowptr: Tensor = field(repr=False)
    """Where the edges of each expanded row begin, and where the last one's end. On a plain graph a row is a node."""
    sources: Tensor = field(repr=False)
    """`edge_index[0]` as the kernels take it, with -1 for padding."""
    rows: Tensor = field(repr=False)
    """The number of each expanded row; -1 for padding and for the later copies of a repeated node."""
    arms: Tensor = field(repr=False)
    """Each edge's position in the sampler's rows."""
    graph: Graph = field(repr=False)
    backend: str = field(repr=False)
    static: bool = field(repr=False, default=False)
    groups: Tensor | None = field(repr=False, default=None)
    """If each seed has a subgraph of its own, the position of each node's seed."""
    teaches: bool = field(repr=False, default=True)
    """Whether a policy can learn from it: it was drawn freely, from the graph's own rows."""
    seal: tuple[list[int], tuple[Tensor, ...]] | None = field(repr=False, default=None)
    """Tells `check` whether the fields that kernels trust are still as they were drawn. It holds those tensors, so
    that no replacement can be given one of their ids."""

    from_whole_rows: bool = field(repr=False, default=True)
    """Whether every neighbour in the graph could be drawn, none twice, and it is known how each counts."""
    excludes: bool = field(repr=False, default=False)
    """Whether edges were left out of it, or of a batch that was drawn with it."""
    attention: Attention | None = field(repr=False, default=None)
    """The sampler's own, if it has one. It is live, and a saved batch does not hold it."""

    def unbiased_scale(self) -> Tensor:
        """The factors under which the drawn edges estimate the sum over all: 1 / p, times any `attention`."""
        scale = (self.arms >= 0) / self.probs
        if self.attention is None or not self.attention.arms.shape[0]:
            return scale
        home = self.attention.arms.device
        targets = self.nodes[self.edge_index[1]].to(home)
        return scale * (self.attention.arms[self.arms.to(home)] * self.attention.rows[targets]).to(self.device)

    def sealed(self) -> "Batch":
        """Vouch for this batch as it now is."""
        self.seal = self._marks()
        return self

    def _marks(self) -> tuple[list[int], tuple[Tensor, ...]]:
        trusted = self.rowptr, self.sources, self.rows, self.arms, self.probs
        counts = self.nodes.shape[0], len(self.num_sampled_nodes), *self.num_sampled_nodes, *self.num_sampled_edges
        return [*map(id, trusted), *versions(*trusted), *counts], trusted

    def _is_untouched(self) -> bool:
        return self.seal is not None and self.seal[0] == self._marks()[0]

    def check(self, graph: Graph | None = None) -> None:
        """Raise unless the fields that kernels read fit each other, and `graph`. An untouched batch passes at once."""
        if self._is_untouched():
            return
        count, rows = len(self.arms), len(self.rowptr) - 1
        for name, length in (
            ("rowptr", rows + 1),
            ("rows", rows),
            ("sources", count),
            ("arms", count),
            ("probs", count),
        ):
            value, dtype = getattr(self, name), torch.float32 if name == "probs" else torch.int64
            if checks.vector(f"batch.{name}", value, length, self.device, dtype) is not value:
                raise ValueError(f"batch.{name} must be a contiguous {dtype} on {self.device}, as it was drawn")
        if self.graph.types is None:
            check_hops(self.rowptr, self.sources, len(self.nodes), self.num_sampled_nodes, self.num_sampled_edges)
        else:
            checks.check_indptr(self.rowptr, count)
            _check_sources(self.sources.cpu().numpy(), len(self.nodes))
        if graph is not None:
            checks.check_ids("batch.rows + 1", self.rows + 1, graph.num_rows + 1)
            row = self.rows.repeat_interleave(self.rowptr.diff()).to(graph.device)
            arms = self.arms.to(graph.device)
            inside = (graph.offsets[row] <= arms) & (arms < graph.offsets[row + 1])
            checks.check_all("batch.arms", arms, inside | (row == -1) | (arms == -1), "lie in their rows")

    @property
    def device(self) -> torch.device:
        return self.nodes.device

    def to(self, device: torch.device | str, non_blocking: bool = False) -> "Batch":
        """This batch on `device`. Its sampler can still learn from it."""
        if device == self.nodes.device or self.nodes.to(device, non_blocking=non_blocking) is self.nodes:
            return self
        tensors = {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}
        moved: dict[str, Any] = {name: t.to(device, non_blocking=non_blocking) for name, t in tensors.items()}
        return self.with_copies(backend="auto", **moved)

    def with_copies(self, **copies: Any) -> "Batch":
        """With fields that are as sound as those that they replace, so that it needs no more checking than this."""
        batch = replace(self, **copies)
        return batch.sealed() if self._is_untouched() else batch

    def __copy__(self) -> "Batch":
        return replace(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Batch":
        """With the same graph."""
        live = {name: getattr(self, name) for name in ("graph", "attention", "from_whole_rows")}
        return self.with_copies(**copy.deepcopy(self.__getstate__(), memo) | live)

    def __getstate__(self) -> dict[str, Any]:
        """A saved batch names its graph and does not hold it, nor the storage of batches that were drawn with it."""
        state = {name: alone(value) for name, value in vars(self).items()}
        graph = SimpleNamespace(fingerprint=self.graph.fingerprint, types=self.graph.types)
        whole = self.from_whole_rows and self.attention is None
        return state | {"graph": graph, "seal": None, "attention": None, "from_whole_rows": whole}

    def adj_t(self, values: Tensor | None = None, torch_sparse: bool = False) -> Any:
        """The square matrix with a row for each target, holding `values` (by default 1 an edge).

        It is a torch CSR tensor, in which repeated edges are summed, or with `torch_sparse` that package's
        `SparseTensor`. Padding is left out. torch-sparse 0.6.18 kills the process on a product with no rows.
        """
        size, count = len(self.nodes), len(self.arms)
        if values is not None and values.shape != (count,):
            raise ValueError(f"values must have shape [{count}], one an edge; got {list(values.shape)}")
        real = self.arms >= 0
        index = self.edge_index[:, real].flip(0)
        values = (torch.ones_like(self.probs) if values is None else values.to(self.device))[real]
        if torch_sparse:
            from torch_sparse import SparseTensor

            return SparseTensor(row=index[0], col=index[1], value=values, sparse_sizes=(size, size))
        matrix = torch.sparse_coo_tensor(index, values, (size, size), check_invariants=False).coalesce()
        targets, sources = matrix.indices()
        rowptr = offsets(torch.bincount(targets, minlength=size))
        return torch.sparse_csr_tensor(rowptr, sources, matrix.values(), (size, size), check_invariants=False)


def check_hops(rowptr: Tensor, sources: Tensor, num_nodes: int, nodes: list[int], edges: list[int]) -> None:
    """Raise unless, on a plain graph, each hop's rows hold its `edges` and read only the `nodes` reached by then."""
    offsets, ids = rowptr.cpu().numpy(), sources.cpu().numpy()  # NumPy's calls cost a fraction of torch's
    rows, ends = [0, *accumulate(nodes)], [0, *accumulate(edges)]
    if not (
        len(nodes) == len(edges) + 1
        and min([*nodes, *edges]) >= 0
        and rows[-1] <= num_nodes
        and (offsets.shape, ids.shape) == ((rows[-2] + 1,), (ends[-1],))
        and [offsets[row] for row in rows[:-1]] == ends
    ):
        raise ValueError(
            f"batch.num_sampled_nodes ({nodes}) and num_sampled_edges ({edges}) must count each hop of "
            "its nodes, rowptr and sources"
        )
    if (offsets[1:] < offsets[:-1]).any():
        raise ValueError("batch.rowptr must never decrease")
    for (start, end), reached in zip(pairwise(ends), rows[2:], strict=True):
        _check_sources(ids[start:end], reached)


def _check_sources(ids: np.ndarray, reached: int) -> None:
    if ids.size and not -1 <= ids.min() <= ids.max() < reached:
        raise ValueError(f"batch.sources must lie in [-1, {reached}); got {ids.min()} to {ids.max()}")
