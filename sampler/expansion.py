"""Hop-by-hop expansion of seeds into local ids, with shapes that follow the data or are fixed."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from thanos_gnn.kernels.backend import UNSEEN, Backend, Drawn, Expansion, Hop, Weights
from thanos_gnn.sampler import memory
from thanos_gnn.sampler.graph import Graph, offsets_from

_MAX_FUSED_EDGES = 2**22
"""The shortcut allocates for the largest possible batch. Past this, the calls that it saves no longer matter."""


class Expander:
    """Owns the scratch table of local ids. Small batches cost by the call, so this makes as few as it can."""

    def __init__(self, graph: Graph, ops: Backend) -> None:
        self._graph, self._ops = graph, ops
        self._shortcut = getattr(ops, "expand", None)
        self._clean_tables: list[Tensor] = []

    def expand(self, seeds: Tensor, fanouts: Sequence[int], draw: Callable[[Hop], Drawn], static: bool) -> Expansion:
        table = self._take_table()
        distinct = self._enter_seeds(seeds, table, static)
        nodes, rowptrs, hops, sources = [seeds], [], [], []
        num_rows = num_edges = 0
        for depth, fanout in enumerate(fanouts):
            hop = (self._padded_hop if static else self._exact_hop)(nodes[-1], fanout, depth, num_rows)
            hops.append(draw(hop) if hop.num_edges else _nothing(seeds.device))
            rowptrs.append(hop.rowptr[1:] + num_edges if depth else hop.rowptr)
            num_rows, num_edges = num_rows + hop.rows.shape[0], num_edges + hop.num_edges
            local, new = self._ops.relabel(hops[-1].sources, table, num_rows, static)
            sources.append(local)
            nodes.append(new)

        all_nodes = torch.cat([*nodes, seeds.new_full((1,), -1)] if static else nodes)
        self._clean_tables.append(table.index_fill_(0, all_nodes, UNSEEN))
        arms, _, targets, probs, degree_over_k = zip(*hops, strict=True)
        return Expansion(
            all_nodes,
            self._graph.padded_degrees.take(all_nodes),
            torch.cat([*sources, *targets]).view(2, -1),
            torch.cat(arms),
            torch.cat(probs),
            torch.cat(degree_over_k),
            torch.cat(rowptrs),
            all_nodes[:num_rows] if distinct is seeds else torch.cat([distinct, *nodes[1:-1]]),
            [group.shape[0] for group in nodes],
            [group.shape[0] for group in sources],
        )

    def expand_at_once(
        self, seeds: Tensor, fanouts: Sequence[int], weights: Weights | None, gamma: float, stream: Tensor
    ) -> Expansion | None:
        """What `expand` gives with the back end's own `draw`, in one call; None where there is no such call."""
        if self._shortcut is None or -1 in fanouts:
            return None
        graph, rows, max_edges = self._graph, seeds.shape[0], 0
        fanouts = [min(fanout, graph.max_degree) for fanout in fanouts]
        for fanout in fanouts:
            max_edges, rows = max_edges + rows * fanout, min(rows * fanout, graph.num_nodes)
        if max_edges > _MAX_FUSED_EDGES:
            return None
        table = self._take_table()
        found = self._shortcut(graph.offsets, graph.indices, weights, gamma, seeds, fanouts, max_edges, stream, table)
        self._clean_tables.append(table)
        return found

    def _take_table(self) -> Tensor:
        """Each node's local id, and a last entry for padding.

        A table goes back only once it is clean again, so an interrupted call cannot spoil the next.
        """
        if self._clean_tables:
            return self._clean_tables.pop()
        return memory.table(self._graph.device, np.int32, self._graph.num_nodes + 1).fill_(UNSEEN)

    def _enter_seeds(self, seeds: Tensor, table: Tensor, static: bool) -> Tensor:
        """Number each seed by its first position; return the seeds with later copies as -1."""
        if not static:
            if self._ops.relabel(seeds, table, 0, False)[1].shape == seeds.shape:
                return seeds
            table.index_fill_(0, seeds, UNSEEN)  # `relabel` left no gaps for the copies
        positions = torch.arange(seeds.shape[0], dtype=torch.int32, device=seeds.device)
        table.scatter_reduce_(0, seeds.remainder(len(table)), positions, "amin")
        return torch.where(table.take(seeds) == positions, seeds, -1)

    def _exact_hop(self, rows: Tensor, fanout: int, depth: int, first_target: int) -> Hop:
        counts = self._graph.padded_degrees.take(rows)
        if fanout >= self._graph.max_degree:
            fanout = -1
        rowptr = offsets_from(counts if fanout == -1 else counts.clamp_(max=fanout))
        return Hop(rows, rowptr, int(rowptr[-1]), fanout, depth, first_target)

    def _padded_hop(self, rows: Tensor, fanout: int, depth: int, first_target: int) -> Hop:
        size = rows.shape[0] * fanout
        rowptr = torch.arange(0, size + 1, fanout, device=rows.device) if fanout else rows.new_zeros(len(rows) + 1)
        return Hop(rows, rowptr, size, fanout, depth, first_target)


def _nothing(device: torch.device) -> Drawn:
    ids = torch.empty(0, dtype=torch.int64, device=device)
    return Drawn(ids, ids, ids, ids.float(), ids.float())
