"""From the seeds, times and exclusions that a caller gives to the `Request` that kernels take."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from thanos_gnn.kernels import checks
from thanos_gnn.kernels.types import ALWAYS, Request, Transient
from thanos_gnn.sampler.fanouts import Plan
from thanos_gnn.sampler.graph import Graph
from thanos_gnn.sampler.memory import joined
from thanos_gnn.sampler.seeds import distinct, on_device, unchecked_ids
from thanos_gnn.sampler.store.local import Store


class Limits(NamedTuple):
    """In time, as the caller gave them. The first two have an entry for each batch."""

    until: Sequence[Any] | None
    since: Sequence[Any] | None
    window: int | None


def request_of(
    graph: Graph,
    plan: Plan,
    seeds: Sequence[Any],
    static: bool,
    disjoint: bool,
    limits: Limits,
    excluded: Tensor | None,
) -> Request:
    """`seeds` has an entry for each batch. `excluded` comes from `Exclusions.arms`."""
    batches = [unchecked_ids(given, graph.num_nodes, graph.device, allow_mask=not static) for given in seeds]
    ids, sizes = joined(batches), tuple(batch.shape[0] for batch in batches)
    until, since = (_times(graph, name, getattr(limits, name), sizes) for name in ("until", "since"))
    if until is None and graph.times is not None:
        if graph.node_times is None:
            raise ValueError("the graph's times are on its edges, so until must give each seed's")
        # The kernels report a bad seed.
        until = graph.node_times[ids.clamp(0, graph.num_nodes - 1)] if graph.num_nodes else ids
    if since is None and limits.window is not None:
        if until is None:
            raise ValueError("time_window needs a graph with times")
        since = until.clamp(min=ALWAYS + limits.window) - limits.window  # which cannot overflow
    since = None if since is None else since.clamp(min=ALWAYS + 1)
    return Request(ids, sizes, plan.fanouts, static, disjoint, until, excluded, plan.routes, since)


def _times(graph: Graph, name: str, given: Sequence[Any] | None, sizes: tuple[int, ...]) -> Tensor | None:
    if given is None:
        return None
    if graph.times is None:
        raise ValueError(f"{name} needs a graph with times")
    return joined([checks.integer_vector(name, *pair, graph.device) for pair in zip(given, sizes, strict=True)])


class Exclusions:
    """Finds edges, by the caller's numbers for a graph's `num_edges`, in a `store` that may have only some of them."""

    def __init__(self, store: Store, num_edges: int) -> None:
        self._store, self._num_edges, self._tables = store, num_edges, Transient()

    def arms(self, excluded: Sequence[Any]) -> Tensor | None:
        """As a `Request` has them. Numbers that come from the host are put in order there, which spares three waits."""
        rows, each = self._store.whole, [checks.integers("excluded", ids).flatten() for ids in excluded]
        device = each[0].device if all(ids.is_cpu for ids in each) else rows.indices.device
        arms = joined([on_device(ids, device) for ids in each])
        checks.check_ids("excluded", arms, self._num_edges)
        if rows.edge_order is not None:
            if device not in self._tables:
                self._tables[device] = self._store.arm_of_each_edge(self._num_edges, device)
            arms = self._tables[device][arms]
        batches = torch.repeat_interleave(arms.new_tensor([*map(len, each)]), output_size=len(arms))
        arms = distinct((batches * rows.num_edges + arms)[arms >= 0])
        return on_device(arms, rows.device) if len(arms) else None
