"""What all samplers share: hop expansion, the random stream, frozen views and saved state."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import torch
import torch.distributed as dist
from torch import Tensor

from thanos_gnn.kernels import checks
from thanos_gnn.kernels.backend import UNSEEN, Drawn, Hop, get_backend
from thanos_gnn.kernels.rng import fold, stream_start
from thanos_gnn.sampler.batch import Batch
from thanos_gnn.sampler.graph import Graph, offsets_from
from thanos_gnn.sampler.seeds import as_fanouts, as_ids, as_padded_ids

STATE_FORMAT = 1


class Sampler:
    """Draws uniformly and learns nothing. A subclass overrides how a hop is drawn, or how edges are scaled.

    `fanouts[0]` applies to the seeds; -1 takes every neighbour and 0 none. `seed=None` takes a seed from
    torch's global generator. With a `process_group`, each rank has a random stream of its own.
    """

    def __init__(
        self,
        graph: Graph,
        fanouts: Sequence[int] = (3, 3),
        *,
        backend: str = "auto",
        seed: int | None = None,
        process_group: dist.ProcessGroup | None = None,
    ) -> None:
        if not isinstance(graph, Graph):
            raise TypeError(f"graph must be a Graph, as from Graph.from_edge_index; got {type(graph).__name__}")
        self.graph = graph
        self.fanouts = as_fanouts(fanouts)
        self.process_group = process_group
        self.is_frozen = False
        self._ops = get_backend(backend, graph.device)
        self._drawable = graph
        self._rank = 0 if process_group is None else dist.get_rank(process_group)
        self._views = 0
        self._start(checks.seed_or_random(seed))

    def _start(self, seed: int) -> None:
        """Create what a frozen view must not share. Counters stay on the device, for CUDA graphs to advance."""
        self.seed = seed
        self._stream = torch.tensor([stream_start(seed, self._rank)], device=self.graph.device)
        self._bad_seeds = torch.zeros_like(self._stream)
        self._tables: list[Tensor] = []

    @property
    def backend(self) -> str:
        return self._ops.NAME

    @property
    def learns(self) -> bool:
        """Whether `update` changes anything, and so whether its messages are worth computing."""
        return False

    @property
    def supports_static(self) -> bool:
        return -1 not in self.fanouts

    def split(self, seeds: Tensor, batch_size: int, generator: torch.Generator | None = None) -> list[Tensor]:
        """One epoch's batches of `seeds`, in an order that `generator` shuffles."""
        return list(seeds[torch.randperm(len(seeds), generator=generator).to(seeds.device)].split(batch_size))

    def sample(self, seeds: Any, static: bool = False) -> Batch:
        """Expand `seeds` (ids, which may repeat, or a mask) hop by hop. Each node is expanded once.

        With `static`, shapes depend only on the number of seeds and nothing is read back to the host. Seed
        -1 is then padding, as is any other bad id, which `check` reports later.
        """
        if static and not self.supports_static:
            raise ValueError("a static batch needs fixed shapes, which fan-out -1 and fused=False do not give")
        frontier = as_padded_ids(seeds, self.graph, self._bad_seeds) if static else as_ids(seeds, self.graph)
        # The table goes back only once it is clean again, so an interrupted call cannot spoil the next.
        table = self._tables.pop() if self._tables else self._new_table()
        rows = [self._enter_seeds(frontier, table, static)]
        nodes, degrees, counts, hops, sources = [frontier], [], [], [], []
        base = 0
        for depth, fanout in enumerate(self.fanouts):
            degrees.append(self.graph.padded_degrees.take(frontier))
            counts.append(self._slots(frontier, degrees[-1], fanout, static))
            rowptr = offsets_from(counts[-1])
            size = frontier.shape[0] * fanout if static else int(rowptr[-1])
            hop = Hop(frontier, rowptr, size, fanout if static else self._bounded(fanout), depth, base)
            hops.append(self._draw(hop) if size else _nothing(frontier.device))
            base += frontier.shape[0]
            local, frontier = self._ops.relabel(hops[-1].sources, table, base, static)
            sources.append(local)
            nodes.append(frontier)
        degrees.append(self.graph.padded_degrees.take(frontier))
        self._stream += 1

        spare = [frontier.new_full((1,), -1)] if static else []
        all_nodes = torch.cat(nodes + spare)
        self._tables.append(table.index_fill_(0, all_nodes, UNSEEN))
        edge_index = torch.cat(sources + [hop.targets for hop in hops]).view(2, -1)
        arms, probs = torch.cat([hop.arms for hop in hops]), torch.cat([hop.probs for hop in hops])
        return Batch(
            nodes=all_nodes,
            degrees=torch.cat(degrees + [torch.zeros_like(node) for node in spare]),
            edge_index=edge_index.remainder(len(all_nodes)) if static else edge_index,
            edge_ids=self._edge_ids(arms, static),
            probs=probs,
            scale=self._scale(probs, torch.cat([hop.scale for hop in hops])),
            num_sampled_nodes=[group.shape[0] for group in nodes],
            num_sampled_edges=[group.shape[0] for group in sources],
            rowptr=offsets_from(torch.cat(counts)),
            sources=edge_index[0],
            rows=torch.cat(rows + nodes[1:-1]),
            arms=arms,
            graph=self.graph,
            backend=self.backend,
            static=static,
        )

    def _draw(self, hop: Hop) -> Drawn:
        return self._ops.draw(self.graph.offsets, self.graph.indices, None, 1.0, hop, self._stream)

    def _scale(self, probs: Tensor, degree_over_k: Tensor) -> Tensor:
        """The estimator's factor. `degree_over_k` is 0 for padding, which must stay 0."""
        return degree_over_k

    def _new_table(self) -> Tensor:
        """Each node's local id, and a last entry for padding."""
        return torch.full((self.graph.num_nodes + 1,), UNSEEN, dtype=torch.int32, device=self.graph.device)

    def _enter_seeds(self, seeds: Tensor, table: Tensor, static: bool) -> Tensor:
        """Number each seed by its first position; return the seeds with later copies as -1."""
        positions = torch.arange(seeds.shape[0], dtype=torch.int32, device=seeds.device)
        table.scatter_reduce_(0, seeds.remainder(len(table)) if static else seeds, positions, "amin")
        return seeds.masked_fill(table.take(seeds) != positions, -1)

    def _slots(self, rows: Tensor, degrees: Tensor, fanout: int, static: bool) -> Tensor:
        if static:
            return torch.full_like(rows, fanout)
        if self._drawable is not self.graph:
            degrees = self._drawable.padded_degrees.take(rows)
        return degrees if self._bounded(fanout) == -1 else degrees.clamp(max=fanout)

    def _bounded(self, fanout: int) -> int:
        return -1 if fanout >= self._drawable.max_degree else fanout

    def _edge_ids(self, arms: Tensor, static: bool) -> Tensor:
        order = self._drawable.edge_order
        if order is None or not len(order):
            return arms
        return order.take(arms).masked_fill_(arms < 0, -1) if static else order.take(arms)

    def check(self) -> None:
        """Raise if static batches were given bad ids since the last check. This waits for the device."""
        if count := int(self._bad_seeds):
            self._bad_seeds.zero_()
            raise ValueError(f"{count} seeds lay outside [0, {self.graph.num_nodes}) and were taken as padding")

    def update(self, batch: Batch, h: Tensor, edge_weight: Tensor | None = None) -> None:
        """Learn from the messages `edge_weight * h[source]` of `batch`, if this sampler learns."""
        self._check_batch(batch)

    def update_rewards(self, batch: Batch, rewards: Tensor) -> None:
        """Learn from the caller's own reward for each edge of `batch`, if this sampler learns."""
        self._check_batch(batch)

    def _check_batch(self, batch: Batch) -> None:
        self._check_not_frozen()
        if not isinstance(batch, Batch):
            raise TypeError(f"batch must be a Batch from sample(); got {type(batch).__name__}")
        if batch.graph is not self.graph:
            self._check_graph("batch", batch.graph.fingerprint)

    def _check_graph(self, what: str, fingerprint: str) -> None:
        if fingerprint != self.graph.fingerprint:
            raise ValueError(f"the {what} is of another graph ({fingerprint}), not this ({self.graph.fingerprint})")

    def _check_not_frozen(self) -> None:
        if self.is_frozen:
            raise RuntimeError("a frozen view cannot be updated; use the sampler that it was made from")

    def probabilities(self, fanout: int | None = None) -> Tensor:
        """Each edge's inclusion probability at `fanout` (by default `fanouts[0]`), in the caller's edge order."""
        k = self.fanouts[0] if fanout is None else checks.whole_number("fanout", fanout, -1)
        if k == 0:
            return torch.zeros(self.graph.num_edges, device=self.graph.device)
        most = max(self.graph.max_degree, 1)
        return self.graph.to_edge_order(self._probabilities(most if k == -1 else min(k, most)))

    def _probabilities(self, k: int) -> Tensor:
        """In the order of the graph's rows."""
        return (k / self.graph.degrees).clamp(max=1).repeat_interleave(self.graph.degrees)

    def stats(self) -> dict[str, float]:
        """What has been learned; empty for a sampler without a policy."""
        return {}

    def frozen(self, fanouts: Sequence[int] | None = None, seed: int | None = None) -> Self:
        """A view for evaluation: the same graph and live policy, a random stream of its own, no `update`."""
        view = copy.copy(self)
        view.fanouts = as_fanouts(self.fanouts if fanouts is None else fanouts)
        view.is_frozen = True
        view._start(fold(self.seed, self._views + 1) if seed is None else checks.whole_number("seed", seed, 0))
        self._views += 1
        return view

    def state_dict(self) -> dict[str, Any]:
        """A copy of the state, in plain values and CPU tensors. It loads on any back end, device or rank."""
        calls = int(self._stream) - stream_start(self.seed, self._rank)
        return {"format": STATE_FORMAT, "graph": self.graph.fingerprint, "seed": self.seed, "calls": calls}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from `state`. If it does not fit this sampler, raise and change nothing."""
        self._check_not_frozen()
        if state.get("format") != STATE_FORMAT:
            raise ValueError(f"the state has format {state.get('format')!r}; this release reads {STATE_FORMAT}")
        if missing := {"graph", "seed", "calls"} - state.keys():
            raise ValueError(f"the state lacks {', '.join(sorted(missing))}")
        self._check_graph("state", state["graph"])
        seed, calls = (checks.whole_number(name, state[name], 0) for name in ("seed", "calls"))
        self._load_policy(state.get("policy"))
        self.seed = seed
        self._stream.fill_(stream_start(seed, self._rank) + calls)

    def _load_policy(self, state: dict[str, Any] | None) -> None:
        if state is not None:
            raise ValueError(f"the state holds a learned policy, which a {type(self).__name__} cannot use")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.graph}, fanouts={self.fanouts}, backend={self.backend!r})"


def _nothing(device: torch.device) -> Drawn:
    ids = torch.empty(0, dtype=torch.int64, device=device)
    return Drawn(ids, ids, ids, ids.float(), ids.float())
