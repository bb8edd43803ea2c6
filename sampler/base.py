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
from thanos_gnn.kernels.capacity import AFFORDABLE, most_edges
from thanos_gnn.kernels.rng import fold
from thanos_gnn.kernels.types import MAX_BATCHES, Adjacency, Expansion, Request
from thanos_gnn.sampler import support
from thanos_gnn.sampler.batch import Attention, Batch
from thanos_gnn.sampler.carrying import carried, check_carrying
from thanos_gnn.sampler.fanouts import Fanouts, Plan, as_fanouts, at_least_once, draws_of, largest, plan
from thanos_gnn.sampler.formats import current_format, upgraded
from thanos_gnn.sampler.graph import Graph
from thanos_gnn.sampler.memory import outside_inference_mode
from thanos_gnn.sampler.policy import Distribution
from thanos_gnn.sampler.pyg_names import Hops, PygNames
from thanos_gnn.sampler.recompute import refuse_recomputation
from thanos_gnn.sampler.request import Exclusions, Limits, request_of
from thanos_gnn.sampler.seeds import refuse_integer_mask
from thanos_gnn.sampler.sharding import Membership
from thanos_gnn.sampler.store.local import Store
from thanos_gnn.sampler.stream import Stream, Turns

STATE_FORMAT = current_format("sampler state")
SUBGRAPH_TYPES = ("directional", "bidirectional", "induced")


def _subgraph_type(name: str, value: Any) -> str:
    """Also from PyG's enumeration."""
    return checks.one_of(name, getattr(value, "value", value), SUBGRAPH_TYPES)


def _time_window(name: str, value: Any) -> int | None:
    return None if value is None else min(checks.whole_number(name, value, 0), 2**63 - 1)


class Sampler(PygNames):
    """Draws uniformly and learns nothing. A subclass may override `_scale`, the estimator's factor.

    `fanouts[0]` applies to the seeds; -1 takes every neighbour and 0 none. A typed graph may have a dict, with a
    list for each edge type. `seed=None` takes a seed from torch's global generator. With a `process_group`, each
    rank has a random stream of its own. A partitioned graph brings its group, and all ranks must
    then draw together. The other options are attributes, with the meanings that PyG gives them.
    """

    fused = True
    """Whether hops are drawn by the back end's `draw`, and not by its three public operations."""

    part = support.ANY_SAMPLER
    """What this kind of sampler needs and denies."""

    disjoint: bool
    """Whether each seed gets a subgraph of its own. On a graph with times it always does."""
    replace: bool
    """Whether a row's edges are independent draws, which may repeat."""
    temporal_strategy: str = checks.attribute(partial(checks.one_of, choices=("uniform", "last")))
    """Whether a row with times draws among all its eligible edges, or takes the latest."""
    time_window: int | None = checks.attribute(_time_window)
    """How long before its seed's time an edge may be and still be drawn, or None for any time."""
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
        time_window: int | None = None,
    ) -> None:
        if not isinstance(graph, Graph):
            raise TypeError(f"graph must be a Graph, as from Graph.from_edge_index; got {type(graph).__name__}")
        if (holders := graph.store.group) is not None:
            if process_group not in (None, holders):
                raise ValueError("process_group must be the one that the graph was opened with")
            process_group = holders
        self._graph, self.fanouts, self.is_frozen = graph, fanouts, False
        self.disjoint, self.replace = disjoint, replace
        self.temporal_strategy, self.subgraph_type, self.time_window = temporal_strategy, subgraph_type, time_window
        if time_window is not None and graph.times is None:
            raise ValueError("time_window needs a graph with times, as a loader's time_attr gives it")
        support.check(*self.conditions)
        self._ops = get_backend(backend, graph.device)
        self._draw_from(graph.store)
        self._membership, self._views, self.turn = Membership(process_group), 0, Turns()
        self._stream = Stream(checks.seed_or_random(seed), self._membership.rank, graph.device)
        self._planned: tuple[Any, Plan] = None, Plan(())
        self._why_not_static: str | None = None

    def _draw_from(self, store: Store) -> None:
        """It is the graph's, or one that keeps only some of its edges."""
        rows, degrees = store.whole, self.graph.node_degrees
        self._drawable, self._policy = store, Distribution(store.held, self._ops)
        self._adjacency = Adjacency(rows.offsets, rows.indices, rows.max_degree, degrees, rows.edge_order, rows.times)
        self._exclusions = Exclusions(store, self.graph.num_edges)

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
        """Whether neither `replace` nor taking the latest edges fixes the distribution of the draw."""
        return not (self.replace or self._takes_last)

    @property
    def _takes_last(self) -> bool:
        return self.temporal_strategy == "last" and self.graph.times is not None

    @property
    def learns(self) -> bool:
        """Whether `update` changes anything, and so whether its messages are worth computing."""
        return False

    @property
    def conditions(self) -> tuple[support.Part, ...]:
        """The parts that its draws are made of: its kind, its graph and store, and its modes."""
        applies = {
            support.TYPES: self.graph.types is not None,
            support.TIMES: self.graph.times is not None,
            support.FULL: -1 in self.fanouts,
            support.REPLACE: self.replace,
            support.LAST: self._takes_last,
            support.DISJOINT: self.disjoint,
        }
        return self.part, self.graph.store.part, *filter(applies.get, applies)

    @property
    def supports_static(self) -> bool:
        self._plan()
        return self._why_not_static is None

    def split(
        self, seeds: Tensor, batch_size: int, generator: torch.Generator | None = None, at: Tensor | None = None
    ) -> list[Tensor]:
        """One epoch's batches of `seeds`, in an order that `generator` shuffles.

        Where they number something else than nodes, such as links, `at` gives the node at which each lies.
        """
        return list(seeds[torch.randperm(len(seeds), generator=generator).to(seeds.device)].split(batch_size))

    def sample(
        self, seeds: Any, static: bool = False, *, until: Any = None, since: Any = None, excluded: Any = None
    ) -> Batch:
        """Expand `seeds` (ids, which may repeat, or a mask) hop by hop. Each node is expanded once.

        On a graph with times, no edge of a seed's subgraph is later than its entry of `until`, by default the seed's
        own time. Nor is any earlier than its entry of `since`, by default `time_window` before that. The edges whose
        numbers are in `excluded` are left out before the draw.

        With `static`, shapes depend only on the number of seeds and nothing is read back to the host. Seed
        -1 is then padding, as is any other bad id, which `check` reports later.
        """
        if static:
            if excluded is not None or not self.supports_static:
                raise ValueError(self._why_not_static or support.refusal(support.STATIC, support.EXCLUDED))
        elif until is None:
            refuse_integer_mask(seeds := checks.as_tensor("seeds", seeds), self.graph.num_nodes)
        limits = (each if each is None else [each] for each in (until, since, excluded))
        return self._sample(self._request([seeds], static, *limits))[0]

    def sample_many(
        self,
        list_of_seeds: Iterable[Any],
        *,
        until: Sequence[Any] | None = None,
        since: Sequence[Any] | None = None,
        excluded: Sequence[Any] | None = None,
    ) -> list[Batch]:
        """What `sample` would give for each in turn, with no update between, from one call of the kernels.

        `until`, `since` and `excluded` have an entry for each batch.
        """
        seeds = list(list_of_seeds)
        for name, each in (("until", until), ("since", since), ("excluded", excluded)):
            if each is not None and len(each) != len(seeds):
                raise ValueError(f"{name} must have an entry for each of {len(seeds)} batches; got {len(each)}")
        if len(seeds) > MAX_BATCHES:
            raise ValueError(f"sample_many takes at most {MAX_BATCHES} batches; got {len(seeds)}")
        if seeds:
            return self._sample(self._request(seeds, False, until, since, excluded))
        if self._drawable.group is not None:  # the other ranks wait for this one's rows, and its stream must not move
            until, since = [] if self.is_temporal else None, None if since is None else []
            copy.copy(self).frozen().sample([], until=until, since=since)
        return []

    def default_lookahead(self, batch_size: int) -> int:
        """How many batches of this size are worth drawing together. It is the same on every machine.

        That is at most 16 on Numba, 32 on Triton and 1 on torch, with at most 2²¹ edges between them. Those of a
        sampler that learns have at most an eighth of the graph's edges, so that few miss each other's updates.
        """
        if not self.fused:
            return 1
        fanouts, routes, _ = self._plan()
        size = checks.whole_number("batch_size", batch_size, 1)
        request = Request(self._stream.counters.stream, (), fanouts, disjoint=self.is_disjoint, routes=routes)
        edges = most_edges(self._adjacency, request, size)
        rows = 0 if routes is None else (size + sum(edges[:-1])) * request.rows_per_node
        budget = min(AFFORDABLE, self.graph.num_edges // 8) if self.learns else AFFORDABLE
        return max(min(self._ops.LOOKAHEAD, budget // max(sum(edges), 1), AFFORDABLE // max(rows, 1)), 1)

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
        return True

    @property
    def _distribution(self) -> Distribution:
        return self._policy

    def _plan(self) -> Plan:
        """Made and checked again when a setting has changed, even in place."""
        modes = bool(self.replace), self._takes_last
        if (self._fanouts, modes) != self._planned[0]:
            fanouts = as_fanouts(self._fanouts, self.graph)
            support.check(*self.conditions)
            self._why_not_static = support.refusal(support.STATIC, *self.conditions)
            self._planned = (fanouts, modes), plan(self.graph, fanouts, *modes)
        return self._planned[1]

    def _request(self, seeds: list[Any], static: bool, until: Any, since: Any, excluded: Any) -> Request:
        self._graph.check_unchanged()
        refuse_recomputation("a draw")
        arms = None if excluded is None else self._exclusions.arms(excluded)
        limits = Limits(until, since, self.time_window)
        return request_of(self._graph, self._plan(), seeds, static, self.is_disjoint, limits, arms)

    @outside_inference_mode()  # where tensors have no versions for `Batch.check`
    def _sample(self, request: Request) -> list[Batch]:
        with self.turn():
            self._stream.claim()
            found = self._drawable.expand(self._distribution, self._adjacency, request, self._stream)
        batches = [self._batch(expansion, request.static) for expansion in found]
        if request.excluded is not None or request.until is not None:
            for batch in batches:
                batch.from_whole_rows, batch.excludes = False, request.excluded is not None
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
            teaches=(whole := self._drawable is self._graph.store and self.draws_freely),
            from_whole_rows=whole,
        ).sealed()

    def _with_repeats(self, found: Expansion, scale: Tensor) -> tuple[Expansion, Tensor, Tensor]:
        """Each edge had a route to itself. Its probability is that of appearing at all, and its scale is shared."""
        _, routes, table = self._plan()
        assert routes is not None and table is not None
        draws, step = draws_of(found, self.graph, table), routes.table.shape[2]
        by_node = found._replace(rowptr=found.rowptr[::step].contiguous(), rows=found.rows[::step].contiguous())
        return by_node, at_least_once(found.probs, draws), scale / draws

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
        store = self.graph.store
        if fanout is None and isinstance(by_type := self._fanouts, dict) and largest(by_type):
            cuts = [max(arms.start - store.arms.start, 0) for arms in self.graph.edges_by_type.values()][1:]
            firsts = [by_type[key][0] for key in self.graph.edges_by_type]
            return torch.cat([self.probabilities(k).tensor_split(cuts)[kind] for kind, k in enumerate(firsts)])
        k = self.fanouts[0] if fanout is None else checks.whole_number("fanout", fanout, -1)
        if k == 0:
            return torch.zeros(store.held.num_edges, device=self.graph.device)
        most = max(self.graph.max_degree, 1)
        if self.replace and k > 0:
            return store.numbered.to_edge_order(at_least_once(self._probabilities(1), k))
        return store.numbered.to_edge_order(self._probabilities(most if k == -1 else min(k, most)))

    def _probabilities(self, k: int) -> Tensor:
        """In the order of the rows that this rank holds."""
        degrees = self.graph.store.held.degrees
        return (k / degrees).clamp(max=1).repeat_interleave(degrees)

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

    def carry_over(self, old: "Sampler") -> None:
        """Continue from `old`, a sampler of this kind whose graph had other edges. Its nodes must keep their numbers.

        An edge that stayed keeps its weight, and a new one gets the mean of those that stayed in its row.
        """
        self.check_not_frozen()
        if not isinstance(old, Sampler):
            raise TypeError(f"old must be a sampler, such as a loader's node_sampler; got {type(old).__name__}")
        if type(old) is not type(self):
            raise ValueError(f"a {type(self).__name__} cannot continue from a {type(old).__name__}")
        check_carrying(old.graph, self.graph)
        state: dict[str, Any] = old.state_dict() | {"graph": self.graph.fingerprint}
        if "policy" in state:
            state["policy"] = self._carried(old.graph, state["policy"])
        self.load_state_dict(state)

    def _carried(self, old: Graph, policy: dict[str, Any]) -> dict[str, Any]:
        """The state of a `policy` on the `old` graph, for this one."""
        log_weights, fresh = carried(old, policy["log_weights"], policy["fresh"], self.graph)
        return policy | {"log_weights": log_weights, "fresh": fresh}

    def _load_policy(self, state: dict[str, Any] | None) -> None:
        if state is not None:
            raise ValueError(f"the state holds a learned policy, which a {type(self).__name__} cannot use")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.graph}, fanouts={self._fanouts}, backend={self.backend!r})"
