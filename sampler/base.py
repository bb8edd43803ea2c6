"""What all samplers share: the random stream, frozen views and saved state."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any, Self

import torch
import torch.distributed as dist
from torch import Tensor

from thanos_gnn.kernels import checks
from thanos_gnn.kernels.backend import (
    MAX_BATCHES,
    Adjacency,
    Counters,
    Drawn,
    Expansion,
    Hop,
    Request,
    Workspace,
    get_backend,
)
from thanos_gnn.kernels.rng import fold, stream_start
from thanos_gnn.kernels.room import AFFORDABLE, most_edges
from thanos_gnn.kernels.torch_ops.expand import expand_with
from thanos_gnn.sampler.batch import Batch
from thanos_gnn.sampler.graph import Graph
from thanos_gnn.sampler.memory import outside_inference_mode
from thanos_gnn.sampler.overrides import is_stock
from thanos_gnn.sampler.policy import Law
from thanos_gnn.sampler.seeds import as_fanouts, unchecked_ids

STATE_FORMAT = 1


class Sampler:
    """Draws uniformly and learns nothing. A subclass overrides how a hop is drawn, or how edges are scaled.

    `fanouts[0]` applies to the seeds; -1 takes every neighbour and 0 none. `seed=None` takes a seed from
    torch's global generator. With a `process_group`, each rank has a random stream of its own.
    """

    fused = True
    """Whether hops are drawn by the back end's `draw`, and not by its three public operations."""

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
        self._draw_from(graph)
        self._rank = 0 if process_group is None else dist.get_rank(process_group)
        self._views = 0
        self._start(checks.seed_or_random(seed))

    def _draw_only(self, mask: Tensor) -> None:
        """Hide from draws the edges outside `mask`, which is in the order of the graph's rows."""
        graph, kept = self.graph, mask.nonzero().flatten()
        ids = kept if graph.edge_order is None else graph.edge_order[kept]
        self._draw_from(Graph(torch.searchsorted(kept, graph.offsets), graph.indices[kept], ids))

    def _draw_from(self, rows: Graph) -> None:
        ids = None if rows.edge_order is None else rows.edge_order.long().contiguous()
        self._drawable, self._policy = rows, Law(rows, self._ops)
        self._adjacency = Adjacency(rows.offsets, rows.indices, rows.max_degree, self.graph.degrees, ids)

    @outside_inference_mode()
    def _start(self, seed: int) -> None:
        """Create what a frozen view must not share. Counters stay on the device, for CUDA graphs to advance."""
        self.seed = seed
        self._stream = torch.tensor([stream_start(seed, self._rank)], device=self.graph.device)
        self._bad_seeds = torch.zeros_like(self._stream)
        self._workspace: Workspace = {}

    @property
    def backend(self) -> str:
        return self._ops.NAME

    @property
    def num_neighbors(self) -> list[int]:
        """`fanouts`, by the name that PyG's `inference` reads."""
        return self.fanouts

    @property
    def learns(self) -> bool:
        """Whether `update` changes anything, and so whether its messages are worth computing."""
        return False

    @property
    def supports_static(self) -> bool:
        return self.fused and -1 not in self.fanouts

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
        return self._sample([unchecked_ids(seeds, self.graph, allow_mask=not static)], static)[0]

    def sample_many(self, list_of_seeds: Iterable[Any]) -> list[Batch]:
        """What `sample` would give for each in turn, with no update between, from one call of the kernels."""
        if not is_stock(self.sample, Sampler.sample):
            return [self.sample(seeds) for seeds in list_of_seeds]
        ids = [unchecked_ids(seeds, self.graph) for seeds in list_of_seeds]
        if len(ids) > MAX_BATCHES:
            raise ValueError(f"sample_many takes at most {MAX_BATCHES} batches; got {len(ids)}")
        return self._sample(ids, static=False) if ids else []

    def default_lookahead(self, batch_size: int) -> int:
        """How many batches of this size are worth drawing together. It is the same on every machine.

        Those of a sampler that learns cover only a small part of the graph, so that few miss each other's updates.
        """
        if not (self._fuses_hops and is_stock(self.sample, Sampler.sample)):
            return 1
        edges = sum(most_edges(self._adjacency, checks.whole_number("batch_size", batch_size, 1), self.fanouts))
        budget = min(AFFORDABLE, self.graph.num_edges // 8) if self.learns else AFFORDABLE
        return max(min(self._ops.LOOKAHEAD, budget // max(edges, 1)), 1)

    @property
    def _fuses_hops(self) -> bool:
        return is_stock(self._draw, Sampler._draw) and is_stock(self._policy.draw, Law.draw)

    def _sample(self, seeds: list[Tensor], static: bool) -> list[Batch]:
        sizes, counters = tuple(ids.shape[0] for ids in seeds), Counters(self._stream, self._bad_seeds)
        request = Request(torch.cat(seeds) if len(seeds) > 1 else seeds[0], sizes, tuple(self.fanouts), static)
        if self._fuses_hops:
            law = self._policy
            found = self._ops.expand(self._adjacency, law.weights, law.gamma, request, counters, self._workspace)
        else:
            found = expand_with(self._draw, self._adjacency, request, counters)
        return [self._batch(expansion, static) for expansion in found]

    def _batch(self, found: Expansion, static: bool) -> Batch:
        return Batch(
            nodes=found.nodes,
            degrees=found.degrees,
            edge_index=found.edge_index,
            edge_ids=found.edge_ids,
            probs=found.probs,
            scale=self._scale(found.probs, found.degree_over_k),
            num_sampled_nodes=found.num_sampled_nodes,
            num_sampled_edges=found.num_sampled_edges,
            rowptr=found.rowptr,
            sources=found.sources,
            rows=found.rows,
            arms=found.arms,
            graph=self.graph,
            backend=self.backend,
            static=static,
        )

    def _draw(self, hop: Hop) -> Drawn:
        return self._policy.draw(hop, self._stream)

    def _scale(self, probs: Tensor, degree_over_k: Tensor) -> Tensor:
        """The estimator's factor. `degree_over_k` is 0 for padding, which must stay 0."""
        return degree_over_k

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
