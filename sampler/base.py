"""What all samplers share: the random stream, frozen views and saved state."""

import copy
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, Self

import torch
import torch.distributed as dist
from torch import Tensor

from thanos_gnn.kernels import checks
from thanos_gnn.kernels.backend import get_backend
from thanos_gnn.kernels.rng import fold
from thanos_gnn.kernels.room import AFFORDABLE, most_edges
from thanos_gnn.kernels.torch_ops.expand import expand_together, expand_with
from thanos_gnn.kernels.types import MAX_BATCHES, Adjacency, Drawn, Expansion, Hop, Request, Transient
from thanos_gnn.sampler.batch import Attention, Batch
from thanos_gnn.sampler.fanouts import Fanouts, Plan, as_fanouts, at_least_once, draws_of, largest, plan
from thanos_gnn.sampler.formats import current_format, upgraded
from thanos_gnn.sampler.graph import Graph
from thanos_gnn.sampler.memory import joined, outside_inference_mode
from thanos_gnn.sampler.overrides import is_stock
from thanos_gnn.sampler.policy import Law
from thanos_gnn.sampler.pyg_names import Hops, PygNames
from thanos_gnn.sampler.recompute import refuse_recomputation
from thanos_gnn.sampler.seeds import distinct, on_device, refuse_integer_mask, unchecked_ids
from thanos_gnn.sampler.sharding import Membership
from thanos_gnn.sampler.stream import Stream, Turns

STATE_FORMAT = current_format("sampler state")
SUBGRAPH_TYPES = ("directional", "bidirectional", "induced")


def _subgraph_type(name: str, value: Any) -> str:
    """Also from PyG's enumeration."""
    return checks.one_of(name, getattr(value, "value", value), SUBGRAPH_TYPES)


class Sampler(PygNames):
    """Draws uniformly and learns nothing. A subclass overrides how a hop is drawn, or how edges are scaled.

    `fanouts[0]` applies to the seeds; -1 takes every neighbour and 0 none. A typed graph may have a dict, with a
    list for each edge type. `seed=None` takes a seed from torch's global generator. With a `process_group`, each
    rank has a random stream of its own. A partitioned graph brings its group, and all ranks must
    then draw together. The other options are attributes, with the meanings that PyG gives them.
    """

    fused = True
    """Whether hops are drawn by the back end's `draw`, and not by its three public operations."""

    partitionable = True
    """Whether it can draw from a partitioned graph."""

    disjoint: bool
    """Whether each seed gets a subgraph of its own. On a graph with times it always does."""
    replace: bool
    """Whether a row's edges are independent draws, which may repeat."""
    temporal_strategy: str = checks.attribute(partial(checks.one_of, choices=("uniform", "last")))
    """Whether a row with times draws among all its eligible edges, or takes the latest."""
    subgraph_type: str = checks.attribute(_subgraph_type)
    """Which edges a loader adds to those that were drawn. A `Batch` holds only the drawn ones."""

    def __init__(
        self,
        graph: Graph,
        fanouts: Any = (3, 3),
        *,
        backend: str = "auto",
        seed: int | None = None,
        process_group: dist.ProcessGroup | None = None,
        disjoint: bool = False,
        replace: bool = False,
        temporal_strategy: str = "uniform",
        subgraph_type: Any = "directional",
    ) -> None:
        if not isinstance(graph, Graph):
            raise TypeError(f"graph must be a Graph, as from Graph.from_edge_index; got {type(graph).__name__}")
        if not self.partitionable:
            graph.require_whole(type(self).__name__)
        if graph.partition is not None:
            if process_group not in (None, graph.partition.group):
                raise ValueError("process_group must be the one that the graph was opened with")
            process_group = graph.partition.group
        self._graph, self.fanouts, self.is_frozen = graph, fanouts, False
        self.disjoint, self.replace = disjoint, replace
        self.temporal_strategy, self.subgraph_type = temporal_strategy, subgraph_type
        self._ops = get_backend(backend, graph.device)
        self._draw_from(graph)
        self._membership, self._views, self.turn = Membership(process_group), 0, Turns()
        self._stream = Stream(checks.seed_or_random(seed), self._membership.rank, graph.device)
        self._planned: tuple[Any, Plan] = None, Plan(())
        self._arm_tables = Transient()

    def _draw_only(self, mask: Tensor) -> None:
        """Hide from draws the edges outside `mask`, which is in the order of the graph's rows."""
        graph, kept = self.graph, mask.nonzero().flatten()
        rows = torch.searchsorted(kept, graph.offsets), graph.indices[kept], graph.edge_ids(kept)
        self._draw_from(Graph(*rows, None if graph.times is None else graph.times[kept], types=graph.types))

    def _draw_from(self, rows: Graph) -> None:
        self._drawable, self._policy = rows, Law(rows.own, self._ops)
        degrees = self.graph.node_degrees
        # The owners read a partitioned graph's sources. Here only their number matters.
        indices = rows.indices if rows.partition is None else degrees.new_zeros(1).expand(rows.num_edges)
        self._adjacency = Adjacency(rows.offsets, indices, rows.max_degree, degrees, rows.edge_order, rows.times)

    @property
    def graph(self) -> Graph:
        return self._graph

    @property
    def backend(self) -> str:
        return self._ops.NAME

    @property
    def seed(self) -> int:
        return self._stream.seed

    @seed.setter
    def seed(self, seed: int) -> None:
        self._stream.restart(checks.whole_number("seed", seed, 0), self._stream.rank, 0)

    @property
    def process_group(self) -> dist.ProcessGroup | None:
        return self._membership.group

    @process_group.setter
    def process_group(self, group: dist.ProcessGroup | None) -> None:
        """For ranks that come to be after the sampler. They must all hold the same policy."""
        self._membership = Membership(group)
        self._stream.restart(self.seed, self._membership.rank, self._stream.calls)

    @property
    def num_neighbors(self) -> Any:
        """The fan-outs, by the name that PyG has for them: a list, or a dict of lists by edge type.

        As in PyG it may have no hops, which gives the seeds alone. `fanouts` is then [0].
        """
        return Hops(self._fanouts) if isinstance(self._fanouts, list) else self._fanouts

    @num_neighbors.setter
    def num_neighbors(self, fanouts: Any) -> None:
        self._fanouts: Fanouts = as_fanouts(fanouts, self.graph)

    @property
    def fanouts(self) -> list[int]:
        """One a hop. Where the edge types have their own, it is the largest."""
        return largest(self._fanouts) or [0]

    @fanouts.setter
    def fanouts(self, fanouts: Any) -> None:
        if not largest(checked := as_fanouts(fanouts, self.graph)):
            raise ValueError("fanouts must have at least one hop; got []")
        self._fanouts = checked

    @property
    def is_disjoint(self) -> bool:
        return bool(self.disjoint) or self.graph.times is not None

    @property
    def draws_freely(self) -> bool:
        """Whether neither `replace` nor taking the latest edges fixes the law of the draw."""
        return not (self.replace or self._takes_last)

    @property
    def _takes_last(self) -> bool:
        return self.temporal_strategy == "last" and self.graph.times is not None

    @property
    def learns(self) -> bool:
        """Whether `update` changes anything, and so whether its messages are worth computing."""
        return False

    @property
    def supports_static(self) -> bool:
        plain = self.graph.types is None and self.graph.partition is None
        return self.fused and -1 not in self.fanouts and plain and self.draws_freely

    def split(
        self, seeds: Tensor, batch_size: int, generator: torch.Generator | None = None, at: Tensor | None = None
    ) -> list[Tensor]:
        """One epoch's batches of `seeds`, in an order that `generator` shuffles.

        Where they number something else than nodes, such as links, `at` gives the node at which each lies.
        """
        return list(seeds[torch.randperm(len(seeds), generator=generator).to(seeds.device)].split(batch_size))

    def sample(self, seeds: Any, static: bool = False, *, until: Any = None, excluded: Any = None) -> Batch:
        """Expand `seeds` (ids, which may repeat, or a mask) hop by hop. Each node is expanded once.

        On a graph with times, no edge of a seed's subgraph is later than its entry of `until`, by default the seed's
        own time. The edges whose numbers are in `excluded` are left out before the draw.

        With `static`, shapes depend only on the number of seeds and nothing is read back to the host. Seed
        -1 is then padding, as is any other bad id, which `check` reports later.
        """
        if static and (excluded is not None or not self.supports_static):
            raise ValueError(
                "a static batch needs fixed shapes, which fan-out -1 and fused=False do not give, "
                "nor do types, a partitioned graph, replace, temporal_strategy='last' and excluded"
            )
        if not static:
            refuse_integer_mask(seeds := checks.as_tensor("seeds", seeds), self.graph.num_nodes)
        return self._sample(self._request([seeds], static, *(x if x is None else [x] for x in (until, excluded))))[0]

    def sample_many(
        self, list_of_seeds: Iterable[Any], *, until: Sequence[Any] | None = None, excluded: Sequence[Any] | None = None
    ) -> list[Batch]:
        """What `sample` would give for each in turn, with no update between, from one call of the kernels.

        `until` and `excluded` have an entry for each batch.
        """
        seeds = list(list_of_seeds)
        limits = {name: each for name, each in (("until", until), ("excluded", excluded)) if each is not None}
        for name, each in limits.items():
            if len(each) != len(seeds):
                raise ValueError(f"{name} must have an entry for each of {len(seeds)} batches; got {len(each)}")
        if not is_stock(self.sample, Sampler.sample):
            return [self.sample(own, **{name: each[i] for name, each in limits.items()}) for i, own in enumerate(seeds)]
        if len(seeds) > MAX_BATCHES:
            raise ValueError(f"sample_many takes at most {MAX_BATCHES} batches; got {len(seeds)}")
        return self._sample(self._request(seeds, False, until, excluded)) if seeds else []

    def default_lookahead(self, batch_size: int) -> int:
        """How many batches of this size are worth drawing together. It is the same on every machine.

        Those of a sampler that learns cover only a small part of the graph, so that few miss each other's updates.
        """
        if not (self._fuses_hops and is_stock(self.sample, Sampler.sample)):
            return 1
        fanouts, routes, _ = self._plan()
        size = checks.whole_number("batch_size", batch_size, 1)
        request = Request(self._stream.counters.stream, (), fanouts, disjoint=self.is_disjoint, routes=routes)
        edges = most_edges(self._adjacency, request, size)
        lanes = 0 if routes is None else (size + sum(edges[:-1])) * request.lanes
        budget = min(AFFORDABLE, self.graph.num_edges // 8) if self.learns else AFFORDABLE
        return max(min(self._ops.LOOKAHEAD, budget // max(sum(edges), 1), AFFORDABLE // max(lanes, 1)), 1)

    def uniforms(self, batches: int, count: int) -> Tensor:
        """[batches, count] float64 in [0, 1): a row for each of the next batches, independent of its draws.

        Hold `turn()` until those batches are drawn, if other threads use the sampler.
        """
        self._stream.claim()
        stream = self._stream.counters.stream
        states = torch.arange(-1, -1 - batches, -1, device=stream.device) - stream  # negative, as no draw's is
        return self._ops.uniforms(states, count).view(batches, count)

    @property
    def reads_sources_only(self) -> bool:
        """Whether `update` is known to find messages by a batch's `sources`, and to read none of the ids it shows."""
        return is_stock(self.update, Sampler.update) and is_stock(self.update_rewards, Sampler.update_rewards)

    @property
    def _fuses_hops(self) -> bool:
        return is_stock(self._draw, Sampler._draw) and is_stock(self._law.draw, Law.draw)

    @property
    def _law(self) -> Law:
        return self._policy

    def _plan(self) -> Plan:
        """Made again when a setting has changed, even in place."""
        modes = bool(self.replace), self._takes_last
        if (self._fanouts, modes) != self._planned[0]:
            fanouts = as_fanouts(self._fanouts, self.graph)
            self._planned = (fanouts, modes), plan(self.graph, fanouts, *modes)
        return self._planned[1]

    def _request(self, seeds: list[Any], static: bool, until: Any, excluded: Any) -> Request:
        graph, (fanouts, routes, _) = self.graph, self._plan()
        graph.check_unchanged()
        refuse_recomputation("a draw")
        if self.replace or excluded is not None:
            graph.require_whole("replace" if self.replace else "excluded edges")
        each = [unchecked_ids(own, graph.num_nodes, graph.device, allow_mask=not static) for own in seeds]
        ids, sizes = joined(each), tuple(own.shape[0] for own in each)
        if until is not None:
            if graph.times is None:
                raise ValueError("until needs a graph with times")
            until = joined(
                [checks.integer_vector("until", *own, graph.device) for own in zip(until, sizes, strict=True)]
            )
        elif graph.node_times is not None:  # the kernels report a bad seed
            until = graph.node_times[ids.clamp(0, graph.num_nodes - 1)] if graph.num_nodes else ids
        elif graph.times is not None:
            raise ValueError("the graph's times are on its edges, so until must give each seed's")
        arms = None if excluded is None else self._excluded_arms(excluded)
        return Request(ids, sizes, fanouts, static, self.is_disjoint, until, arms, routes)

    def _excluded_arms(self, excluded: Sequence[Any]) -> Tensor | None:
        """As a `Request` has them. Numbers that come from the host are put in order there, which spares three waits."""
        each = [checks.integers("excluded", own).flatten() for own in excluded]
        device = each[0].device if all(own.is_cpu for own in each) else self.graph.device
        ids = joined([on_device(own, device) for own in each])
        checks.check_ids("excluded", ids, self.graph.num_edges)
        arms = ids if self._drawable.edge_order is None else self._arm_of_edge(device)[ids]
        batches = torch.repeat_interleave(ids.new_tensor([len(own) for own in each]), output_size=len(ids))
        arms = distinct((batches * self._drawable.num_edges + arms)[arms >= 0])
        return on_device(arms, self.graph.device) if len(arms) else None

    @outside_inference_mode()
    def _arm_of_edge(self, device: torch.device) -> Tensor:
        """-1 for a hidden one."""
        if device not in self._arm_tables:
            arms = torch.arange(self._drawable.num_edges, device=self.graph.device)
            table = arms.new_full((self.graph.num_edges,), -1).index_copy_(0, self._drawable.edge_ids(arms), arms)
            self._arm_tables[device] = table.to(device)
        return self._arm_tables[device]

    @outside_inference_mode()  # where tensors have no versions for the seal
    def _sample(self, request: Request) -> list[Batch]:
        stream, law, partition = self._stream, self._law, self.graph.partition
        with self.turn():
            stream.claim()
            if not self._fuses_hops:
                self.graph.require_whole("a sampler with its own way to draw a hop")
                found = expand_with(self._draw, self._adjacency, request, stream.counters)
            elif partition is not None:
                found = expand_together(partial(partition.draw, law.draw), self._adjacency, request, stream.counters)
            else:
                found = self._ops.expand(
                    self._adjacency, law.weights, law.gamma, request, stream.counters, stream.workspace
                )
        batches = [self._batch(expansion, request.static) for expansion in found]
        if request.excluded is not None or request.until is not None:
            for batch in batches:
                batch.from_whole_rows = False
        return batches

    def _batch(self, found: Expansion, static: bool) -> Batch:
        probs, scale = found.probs, self._scale(found.probs, found.degree_over_k)
        if self.replace:
            found, probs, scale = self._with_repeats(found, scale)
        return Batch(
            nodes=found.nodes,
            degrees=found.degrees,
            edge_index=found.edge_index,
            edge_ids=found.edge_ids,
            probs=probs,
            scale=scale,
            num_sampled_nodes=found.num_sampled_nodes,
            num_sampled_edges=found.num_sampled_edges,
            rowptr=found.rowptr,
            sources=found.sources,
            rows=found.rows,
            arms=found.arms,
            graph=self._graph,
            backend=self._ops.NAME,
            static=static,
            groups=found.groups,
            teaches=(whole := self._drawable is self._graph and self.draws_freely),
            from_whole_rows=whole,
        ).sealed()

    def _with_repeats(self, found: Expansion, scale: Tensor) -> tuple[Expansion, Tensor, Tensor]:
        """Each edge had a lane to itself. Its probability is that of appearing at all, and its scale is shared."""
        _, routes, table = self._plan()
        assert routes is not None and table is not None
        draws, lanes = draws_of(found, self.graph, table), routes.table.shape[2]
        by_node = found._replace(rowptr=found.rowptr[::lanes].contiguous(), rows=found.rows[::lanes].contiguous())
        return by_node, at_least_once(found.probs, draws), scale / draws

    def _draw(self, hop: Hop) -> Drawn:
        return self._law.draw(hop, self._stream.counters.stream)

    def _scale(self, probs: Tensor, degree_over_k: Tensor) -> Tensor:
        """The estimator's factor. `degree_over_k` is 0 for padding, which must stay 0."""
        return degree_over_k

    def check(self) -> None:
        """Raise if static batches were given bad ids since the last check. This waits for the device."""
        if count := int(self._stream.counters.bad_seeds):
            self._stream.counters.bad_seeds.zero_()
            raise ValueError(f"{count} seeds lay outside [0, {self.graph.num_nodes}) and were taken as padding")

    def update(self, batch: Batch, h: Tensor, edge_weight: Tensor | None = None) -> None:
        """Learn from the messages `edge_weight * h[source]` of `batch`, if this sampler learns."""
        self._check_batch(batch)

    def update_rewards(self, batch: Batch, rewards: Tensor) -> None:
        """Learn from the caller's own reward for each edge of `batch`, if this sampler learns."""
        self._check_batch(batch)

    def observe(self, logits: Tensor, nodes: Any = None) -> None:
        """Learn from the model's logits for `nodes`, by default all, if this sampler does so."""
        self.check_not_frozen()

    @property
    def attention(self) -> Attention | None:
        """If the policy weighs neighbours, what exact inference must weigh them by."""
        return None

    def _check_batch(self, batch: Batch) -> None:
        self.check_not_frozen()
        refuse_recomputation("update")
        if not isinstance(batch, Batch):
            raise TypeError(f"batch must be a Batch from sample(); got {type(batch).__name__}")
        if batch.graph is not self._graph:
            self._check_graph("batch", batch.graph.fingerprint)

    def _check_graph(self, what: str, fingerprint: str) -> None:
        if fingerprint != self.graph.fingerprint:
            raise ValueError(f"the {what} is of another graph ({fingerprint}), not this ({self.graph.fingerprint})")

    def check_not_frozen(self) -> None:
        if self.is_frozen:
            raise RuntimeError("a frozen view cannot be updated; use the sampler that it was made from")

    def probabilities(self, fanout: int | None = None) -> Tensor:
        """Each edge's inclusion probability at `fanout` (by default the first hop's), in the caller's edge order.

        That is with no limit in time and nothing excluded. A batch's own are its `probs`. On a partitioned graph, these
        are this rank's edges, as are those of the log-weights and the state.
        """
        if self._takes_last:
            raise ValueError("with temporal_strategy='last' an edge is taken or not by its seed's time alone")
        if fanout is None and isinstance(by_type := self._fanouts, dict) and largest(by_type):
            edges = self.graph.edges_by_type.items()
            return torch.cat([self.probabilities(by_type[key][0])[own.start : own.stop] for key, own in edges])
        k = self.fanouts[0] if fanout is None else checks.whole_number("fanout", fanout, -1)
        if k == 0:
            return torch.zeros(self.graph.own.num_edges, device=self.graph.device)
        most = max(self.graph.max_degree, 1)
        if self.replace and k > 0:
            return self.graph.to_edge_order(at_least_once(self._probabilities(1), k))
        return self.graph.to_edge_order(self._probabilities(most if k == -1 else min(k, most)))

    def _probabilities(self, k: int) -> Tensor:
        """In the order of the graph's rows."""
        return (k / self.graph.own.degrees).clamp(max=1).repeat_interleave(self.graph.own.degrees)

    def stats(self) -> dict[str, float]:
        """What has been learned; empty for a sampler without a policy."""
        return {}

    def frozen(self, fanouts: Any = None, seed: int | None = None) -> Self:
        """A view for evaluation: the same graph and live policy, a random stream of its own, no `update`."""
        view = copy.copy(self)
        view.num_neighbors, view.is_frozen = self._fanouts if fanouts is None else fanouts, True
        seed = fold(self.seed, self._views + 1) if seed is None else checks.whole_number("seed", seed, 0)
        view._stream = Stream(seed, self._stream.rank, self.graph.device)
        self._views += 1
        return view

    def state_dict(self) -> dict[str, Any]:
        """A copy of the state, in plain values and CPU tensors. It loads on any back end, device or rank."""
        return {"format": STATE_FORMAT, "graph": self.graph.fingerprint, "seed": self.seed, "calls": self._stream.calls}

    def live_state(self) -> dict[str, Any]:
        """`state_dict`, but its largest tensors may be the sampler's own, to be saved or filled without a copy."""
        return self.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from `state`. If it does not fit this sampler, raise and change nothing."""
        self.check_not_frozen()
        state = upgraded("sampler state", state, state.get("format"), "the state")
        if missing := {"graph", "seed", "calls"} - state.keys():
            raise ValueError(f"the state lacks {', '.join(sorted(missing))}")
        self._check_graph("state", state["graph"])
        seed, calls = (checks.whole_number(name, state[name], 0) for name in ("seed", "calls"))
        self._load_policy(state.get("policy"))
        self._stream.restart(seed, self._stream.rank, calls)

    def _load_policy(self, state: dict[str, Any] | None) -> None:
        if state is not None:
            raise ValueError(f"the state holds a learned policy, which a {type(self).__name__} cannot use")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.graph}, fanouts={self._fanouts}, backend={self.backend!r})"
