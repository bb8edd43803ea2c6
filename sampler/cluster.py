"""ClusterGCN (Chiang et al., 2019) as a sampler."""

from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor

from thanos_gnn.kernels import checks
from thanos_gnn.kernels.types import Expansion
from thanos_gnn.sampler import support
from thanos_gnn.sampler.batch import Batch
from thanos_gnn.sampler.fixed import FullSampler
from thanos_gnn.sampler.graph import Graph


class ClusterSampler(FullSampler):
    """Cuts the graph into `num_parts` with METIS, and takes every neighbour in a node's own part.

    `split` mixes the seeds of `parts_per_batch` random parts, since one part's tend to share a class. `sample` reads as
    much of their parts as `num_hops` reach; unlike in the paper, an edge between two of them is not put back.
    ClusterGCN normalises within the part; here `scale`, a node's degree over its degree in the part, does that.
    The parts depend on the graph alone, so all ranks and a resumed run agree on them. It takes `Sampler`'s
    keyword options.
    """

    part = support.CLUSTER._replace(denies=support.Need.WHOLE_ROWS)  # a view with fan-outs has fixed shapes

    def __init__(
        self, graph: Graph, num_parts: int, num_hops: int = 2, parts_per_batch: int = 1, **options: Any
    ) -> None:
        super().__init__(graph, num_hops, **options)
        self.parts_per_batch = checks.whole_number("parts_per_batch", parts_per_batch, 1)
        self.num_parts = checks.whole_number("num_parts", num_parts, 1)
        if num_parts > graph.num_nodes:
            raise ValueError(f"num_parts must be at most the {graph.num_nodes} nodes of the graph; got {num_parts}")
        graph.store.check_sources()
        self.parts = _partition(graph, self.num_parts)
        """Each node's part."""
        self._inside = self.parts[graph.indices] == self.parts.repeat_interleave(graph.degrees)
        self._draw_from(graph.store.keeping(self._inside))
        self._stands_for = graph.padded_degrees / self._drawable.whole.padded_degrees.clamp(min=1)

    def split(
        self, seeds: Tensor, batch_size: int, generator: torch.Generator | None = None, at: Tensor | None = None
    ) -> list[Tensor]:
        """The parts in shuffled groups. A group with more than `batch_size` seeds is cut into even batches, which
        are shuffled too unless it is one part."""
        shuffled = torch.randperm(len(seeds), generator=generator).to(seeds.device)
        seeds, at = seeds[shuffled], (seeds if at is None else at)[shuffled]
        turns = torch.randperm(self.num_parts, generator=generator).to(seeds.device) // self.parts_per_batch
        turn, order = turns[self.parts.to(seeds.device)[at]].sort(stable=True)
        groups = seeds[order].split(turn.bincount(minlength=self.num_parts).tolist())
        batches = [cut for group in groups if len(group) for cut in group.tensor_split(-(-len(group) // batch_size))]
        if self.parts_per_batch == 1:
            return batches
        return [batches[place] for place in torch.randperm(len(batches), generator=generator).tolist()]

    def _batch(self, found: Expansion, static: bool) -> Batch:
        factor = self._stands_for.take(found.nodes).take(found.edge_index[1])
        return super()._batch(found._replace(degree_over_k=found.degree_over_k * factor), static)

    def _probabilities(self, k: int) -> Tensor:
        return (k / self._drawable.whole.degrees).clamp(max=1).repeat_interleave(self.graph.degrees) * self._inside


def _partition(graph: Graph, num_parts: int) -> Tensor:
    if find_spec("pymetis") is None:
        raise ModuleNotFoundError(
            "ClusterGCN needs pymetis, which is not installed; conda-forge has it", name="pymetis"
        )
    import pymetis
    from scipy import sparse

    rows = (np.ones(graph.num_edges, bool), graph.indices.cpu().numpy(), graph.offsets.cpu().numpy())
    directed = sparse.csr_array(rows, shape=(graph.num_nodes, graph.num_nodes), copy=True)
    directed.sum_duplicates()
    # METIS takes each edge once in each direction, and no loops.
    upper = sparse.triu(directed + directed.T, 1, format="csr")
    simple = upper + upper.T
    adjacency = pymetis.CSRAdjacency(*(a.astype(pymetis.zero_copy_dtype()) for a in (simple.indptr, simple.indices)))
    parts = pymetis.part_graph(num_parts, adjacency, options=pymetis.Options(seed=0)).vertex_part
    return torch.from_numpy(np.array(parts, np.int32)).to(graph.device)
