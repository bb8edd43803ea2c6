"""Carrying a policy over to a graph that has gained or lost edges."""

import numpy as np
import torch
from torch import Tensor

from thanos_gnn.sampler import support
from thanos_gnn.sampler.graph import Graph
from thanos_gnn.sampler.types import ends

_CARRYING = support.Part("carry_over", support.Need.WHOLE_GRAPH)
_ARMS_AT_ONCE = 2**22


def check_carrying(old: Graph, new: Graph) -> None:
    for graph in (old, new):
        support.check(_CARRYING, graph.store.part)
    if (old.types is None) != (new.types is None):
        raise ValueError("a policy cannot be carried between a graph with types and one without")


def carried(old: Graph, log_weights: Tensor, fresh: Tensor, new: Graph) -> tuple[Tensor, Tensor]:
    """The `old` graph's log-weights and mask of fresh rows, as the `new` one's. All are on the CPU, in row order.

    An edge is known by its type and the numbers of its ends within theirs, and the copies of a repeated one by their
    order. A new edge gets the mean weight of those that its row has kept. A row that has kept none is fresh.
    """
    weights, is_fresh = torch.zeros(new.num_edges), torch.ones(new.num_rows, dtype=torch.bool)
    for kind in set(old.layout.edge_types) & set(new.layout.edge_types):
        before, after = (_Rows(graph, kind) for graph in (old, new))
        learned = np.flatnonzero(~fresh.numpy()[before.rows][: len(after.rows)])
        turns = (before.degrees[learned] + after.degrees[learned]).cumsum() // _ARMS_AT_ONCE
        for nodes in np.split(learned, np.flatnonzero(np.diff(turns)) + 1):
            (old_arms, _, old_keys), (arms, row, keys) = before.edges_into(nodes), after.edges_into(nodes)
            # With keys in order, a copy's partner lies as far beyond the first of its kind.
            places = old_keys.searchsorted(keys) + np.arange(len(keys)) - keys.searchsorted(keys)
            kept = places < old_keys.searchsorted(keys, "right")
            known = log_weights.numpy()[old_arms[places[kept]]].astype(np.float64)
            totals, counts = np.full(len(nodes), -np.inf), np.bincount(row[kept], minlength=len(nodes))
            np.logaddexp.at(totals, row[kept], known)
            weights.numpy()[arms] = np.where(counts > 0, totals - np.log(counts.clip(1)), 0)[row]
            weights.numpy()[arms[kept]] = known
            is_fresh[after.rows[nodes]] = torch.from_numpy(counts == 0)
    return weights, is_fresh


class _Rows:
    """Those of one edge type."""

    def __init__(self, graph: Graph, kind: tuple[str, str, str] | None) -> None:
        self.graph, self.rows = graph, np.arange(graph.layout.rows[kind].start, graph.layout.rows[kind].stop)
        self.degrees = graph.degrees.cpu().numpy()[self.rows]
        self.first_source = graph.layout.nodes[ends(kind)[0]].start

    def edges_into(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Their arms, the place in `nodes` of each one's target, and a key for both ends, by which all are sorted."""
        arms, _ = self.graph.arms_of(torch.from_numpy(self.rows[nodes]).to(self.graph.device))
        row = np.repeat(np.arange(len(nodes)), self.degrees[nodes])
        keys = (row << 40) + (self.graph.sources_of(arms).cpu().numpy() - self.first_source)
        order = keys.argsort(kind="stable")
        return arms.cpu().numpy()[order], row[order], keys[order]
