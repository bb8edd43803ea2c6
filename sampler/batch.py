"""What a sampler returns: indices and probabilities, never features."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from thanos_gnn.sampler.graph import Graph, offsets_from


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
    """Where the edges of each expanded node begin, and where the last one's end."""
    sources: Tensor = field(repr=False)
    """`edge_index[0]` as the kernels take it, with -1 for padding."""
    rows: Tensor = field(repr=False)
    """The global id of each expanded node; -1 for padding and for the later copies of a repeated seed."""
    arms: Tensor = field(repr=False)
    """Each edge's position in the sampler's rows."""
    graph: Graph = field(repr=False)
    backend: str = field(repr=False)
    static: bool = field(repr=False, default=False)

    @property
    def device(self) -> torch.device:
        return self.nodes.device

    def to(self, device: torch.device | str, non_blocking: bool = False) -> "Batch":
        """This batch on `device`. Its sampler can still learn from it."""
        if device == self.nodes.device or self.nodes.to(device, non_blocking=non_blocking) is self.nodes:
            return self
        tensors = {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}
        moved: dict[str, Any] = {name: t.to(device, non_blocking=non_blocking) for name, t in tensors.items()}
        return replace(self, backend="auto", **moved)

    def __getstate__(self) -> dict[str, Any]:
        """Batches that were drawn together may share storage, all of which a view would bring along."""
        return {name: value.clone() if _is_part(value) else value for name, value in vars(self).items()}

    def adj_t(self, values: Tensor | None = None, torch_sparse: bool = False) -> Any:
        """The square matrix with a row for each target, holding `values` (by default 1 an edge).

        It is a torch CSR tensor, in which repeated edges are summed, or with `torch_sparse` that package's
        `SparseTensor`. Padding is left out.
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
        rowptr = offsets_from(torch.bincount(targets, minlength=size))
        return torch.sparse_csr_tensor(rowptr, sources, matrix.values(), (size, size), check_invariants=False)


def _is_part(value: Any) -> bool:
    return isinstance(value, Tensor) and value.untyped_storage().nbytes() > value.nbytes
