"""The interface that every back end implements, and how one is chosen.

A back end is a package of loops. It checks only `expand`'s seeds and, on a CPU, the sources that `expand` and
`sum_rows` read, which may come straight from a file. Otherwise its tensors are contiguous, on one device and in
range. Ids and offsets are int64 and values float32, unless stated. A *row* is one node's neighbours by one edge type
(one bandit's arms), and an *arm* is a position in the edge arrays. No shape depends on data, except in `expand` and
`relabel` when they are not static. `reference.py` defines every result.
"""

import importlib
import importlib.util
import os
import warnings
from collections.abc import Sequence
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple, Protocol, cast

import torch
from packaging.version import Version
from torch import Tensor

BACKENDS = ("triton", "numba", "torch")

OLDEST_TRITON = "3.6"
"""A CUDA build of torch brings its own Triton, so installing this package must not ask for one."""

BLOCK = 16
"""Arms that share one summary."""

PAIRING_TILE = 64
"""Arms in one DepRound tournament. It fixes the pairing order, so all back ends share it."""

CERTAIN = 1 - 2.0**-18
"""`draw` caps an arm from this probability up. The gap to 1 is wider than float32 error, so that no
uncapped arm can cover a whole stratum and be drawn twice."""

MAX_LOG_WEIGHT = 1e30
"""A policy's log-weights are held within plus or minus this, so that their differences stay finite."""

UNSEEN = 2**31 - 1
"""What `relabel`'s table holds for a node that is not in the batch."""

MAX_BATCHES = 2**16 - 1
"""The most batches in one expansion: the length of a GPU grid's second axis."""

Workspace = dict[Any, Any]
"""Where a back end keeps buffers and CUDA graphs between calls. The caller supplies an empty one and owns it."""


class Transient(Workspace):
    """A workspace for an object that may be pickled or copied. The copy starts with an empty one."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Transient, ()


class Weights(NamedTuple):
    """The policy of every row of a graph. Row v is *fresh* unless `stamps[v] == generation[0]`.

    A fresh row is uniform; its log-weights and summaries hold stale values, which are never used.
    """

    log_weights: Tensor
    """[E], finite."""
    summaries: Tensor
    """[E // BLOCK + N + 1, 2]: a block's largest log-weight m, and its sum of exp(log-weight - m).
    Row v's blocks start at its first arm, and their summaries at `indptr[v] // BLOCK + v`."""
    stamps: Tensor
    """[N] int64."""
    generation: Tensor
    """[1] int64: the number of restarts so far."""
    running_sums: Tensor
    """float64, placed as `summaries`; empty unless the back end `KEEPS_RUNNING_SUMS`. A row's first is its largest
    log-weight m. Each later one is the sum of exp(log-weight - m) over the row's blocks before it."""


class Hop(NamedTuple):
    """The rows that one call of `draw` expands, and where their results go."""

    rows: Tensor
    """[R] row numbers, which may repeat. -1 is padding, a row without arms."""
    rowptr: Tensor
    """[R + 1] output offsets, from 0. A row has at least min(fanout, degree) slots; the rest is padding."""
    num_edges: int
    """`rowptr[-1]`."""
    fanout: int
    """k, at least 1; or -1 for every arm."""
    depth: int
    """The hop's number in its batch. With a row's position in `rows`, it keys the random numbers."""
    first_target: int
    """The local id of `rows[0]`."""
    ranges: tuple[Tensor, Tensor] | None = None
    """[R] starts and stops of the eligible arms, if not the row's own. A row is drawn as if it had no others, and
    draws no more arms than it has slots. Only a row that is drawn without weights may start late."""
    excluded: Tensor | None = None
    """Ascending, distinct arms that are not eligible. A number that is no arm is ignored."""
    tickets: Tensor | None = None
    """As in `Adjacency`."""


class Drawn(NamedTuple):
    """One value for each output slot of a hop. Padding holds -1, -1, -1, 1 and 0."""

    arms: Tensor
    sources: Tensor
    """`indices[arms]`, as int64."""
    targets: Tensor
    """`first_target` plus the row's position."""
    probs: Tensor
    """Inclusion probabilities; exactly 1 for a capped arm."""
    scale: Tensor
    """The row's number of eligible arms over the number drawn from it."""


class Adjacency(NamedTuple):
    """The rows that `expand` draws from."""

    indptr: Tensor
    indices: Tensor
    """int32 or int64."""
    max_degree: int
    degrees: Tensor
    """[N]: what a batch reports as each node's degree. The rows may be only part of a graph."""
    edge_ids: Tensor | None = None
    """What a batch calls each arm, if not by its position."""
    times: Tensor | None = None
    """[E] int64, ascending within each row. Read only where a `Request` has `until`."""
    tickets: Tensor | None = None
    """[E], of the type of `indices`, below 2³¹ and distinct within a row. With them, and without weights, draws are
    *shared*: see `reference.draw_shared`. Where no edge is repeated, they are `indices`."""

    @property
    def num_nodes(self) -> int:
        return self.degrees.shape[0]


class Routes(NamedTuple):
    """The rows that a node draws from, where that is not just the row of its own number.

    Every expanded node gets one row for each *lane*, in a batch's `rows` and `rowptr` too. On a typed graph a lane
    is an edge type. A draw with replacement is k lanes that take one arm each from the same row.
    """

    node_starts: Tensor
    """[T + 1]: the nodes of type t are those from `node_starts[t]` up to the next."""
    table: Tensor
    """[hops, T, lanes, 3]: the row's number less the node's; its fan-out, which is 0 for a lane with no row and
    never -1; and its window, the number of its last eligible arms that stay eligible."""
    widths: tuple[int, ...]
    """The most edges that a node can have at each hop."""


class Request(NamedTuple):
    """The batches that one call of `expand` draws."""

    seeds: Tensor
    """Those of all batches, end to end. They may repeat."""
    sizes: tuple[int, ...]
    """Each batch's number of seeds; from 1 to `MAX_BATCHES` batches."""
    fanouts: tuple[int, ...]
    """With `routes`, each hop's largest; -1 if every row takes all of its eligible arms."""
    static: bool = False
    """Whether each row gets its full fan-out of slots and each slot a node, with padding where there is none."""
    disjoint: bool = False
    """Whether each seed is a group. Otherwise each batch is. A node is numbered and expanded once a group."""
    until: Tensor | None = None
    """An int64 time for each seed, if `disjoint`. Later arms are not eligible anywhere in its group."""
    excluded: Tensor | None = None
    """Ascending and distinct: i * E + arm for each arm that is not eligible anywhere in batch i."""
    routes: Routes | None = None
    """Not for a static request."""

    @property
    def lanes(self) -> int:
        return 1 if self.routes is None else self.routes.table.shape[2]

    @property
    def has_ranges(self) -> bool:
        return self.until is not None or self.routes is not None


class Counters(NamedTuple):
    """What `expand` advances. Both are [1] int64."""

    stream: Tensor
    """Batch i of a call is drawn at this state plus i. The call then adds its number of batches."""
    bad_seeds: Tensor
    """Gains the seeds of a static call that are neither a node nor -1."""


class Expansion(NamedTuple):
    """All hops of a batch, in local ids. `sampler.Batch` describes the fields, and their padding."""

    nodes: Tensor
    degrees: Tensor
    edge_index: Tensor
    arms: Tensor
    probs: Tensor
    degree_over_k: Tensor
    rowptr: Tensor
    rows: Tensor
    num_sampled_nodes: list[int]
    num_sampled_edges: list[int]
    sources: Tensor
    edge_ids: Tensor
    groups: Tensor | None
    """If the request was `disjoint`, the position of each node's seed in its batch; -1 for padding."""


class Split(NamedTuple):
    """The ids of each batch, sorted by type and otherwise kept in order. The batches stay end to end."""

    order: Tensor
    """Where in its batch each of the sorted ids was."""
    ids: Tensor
    """The sorted ids, each less its type's first."""
    ranks: Tensor
    """For each id as given, its position among its batch's of that type."""
    counts: Tensor
    """[batches, T, hops]: the ids of each type in each hop."""


class Part(NamedTuple):
    """One batch's edges of one type. Its numbers count among those of all batches, but for the last."""

    start: int
    stop: int
    """Its range among the edges that were sorted by type."""
    first_edge: int
    last_edge: int
    """Its batch's range, which is the same before and after that sort."""
    first_node: int
    """Its batch's."""
    first_source: int
    """How many of its batch's nodes are of the types before that of its sources."""


class SplitEdges(NamedTuple):
    edge_index: Tensor
    """Each part's [2, n], flat and end to end, with nodes numbered within their types."""
    positions: Tensor
    """Where among all edges each of the sorted ones was."""
    sources: Tensor
    """For each edge as given, its source's position among its batch's nodes once those are sorted by type."""


class Feedback(NamedTuple):
    """The rewards of one batch, grouped by row."""

    rows: Tensor
    """[R] distinct row numbers. A row of -1 is skipped."""
    rowptr: Tensor
    """[R + 1] offsets into the other three."""
    arms: Tensor
    """Distinct within a row, or -1 for padding, whose `probs` is 1."""
    rewards: Tensor
    probs: Tensor


class Messages(NamedTuple):
    """The arguments of `thanos_reward`."""

    h: Tensor
    rowptr: Tensor
    sources: Tensor
    edge_weight: Tensor | None
    normalized: bool


class Clock(NamedTuple):
    """A policy's count of updates. Its generation is `updates // period`."""

    updates: Tensor
    """[1] int64."""
    period: int
    arrivals: Tensor
    """[1] int64 scratch for the back end, 0 between calls."""


class Backend(Protocol):
    NAME: str

    CAPTURABLE: bool
    """Whether a static call for one batch leaves the host out, so that a CUDA graph can record it."""

    READS_HOST: bool
    """Whether `read_rows` reads host memory from the device. It then waits for nothing, and that must be pinned."""

    KEEPS_RUNNING_SUMS: bool
    """Whether it reads `Weights.running_sums`, and rebuilds them wherever it changes a row's summaries."""

    LOOKAHEAD: int
    """How many small batches are worth drawing in one call of `expand`."""

    def exp3m_probabilities(self, log_weights: Tensor, indptr: Tensor, k: int, gamma: float) -> Tensor:
        """Every arm's capped inclusion probability, for k >= 1 and gamma in [0, 1]. Capped arms get 1.

        A log-weight of -inf acts as a vanishing weight, equal to any other such; where gamma is 0, its
        arm gets probability 0.
        """

    def depround(self, probs: Tensor, indptr: Tensor, uniforms: Tensor) -> Tensor:
        """A boolean mask of the arms that parallel pairing takes. `uniforms` is float64, one an arm."""

    def uniforms(self, states: Tensor, count: int) -> Tensor:
        """Float64 in [0, 1), end to end: for each of the int64 `states`, slots 0 to count - 1 of row 0 at depth 0."""

    def update_weights(
        self, log_weights: Tensor, arms: Tensor, rewards: Tensor, probs: Tensor, capped: Tensor, eta: float
    ) -> None:
        """Add eta * reward / prob to the distinct `arms` that are not `capped` and have a finite reward.

        An arm of probability 0 is left alone, and so is a log-weight of -inf; others stay within
        `MAX_LOG_WEIGHT`.
        """

    def summarize(self, indptr: Tensor, weights: Weights) -> None:
        """Rebuild the summaries of every row from its log-weights."""

    def draw(
        self, indptr: Tensor, indices: Tensor, weights: Weights | None, gamma: float, hop: Hop, stream: Tensor
    ) -> Drawn:
        """Draw min(k, degree) distinct arms of each row, in the order of `reference.draw`.

        `indices` is int32 or int64. Without `weights`, every row is fresh. `stream` is only read.
        """

    def expand(
        self,
        graph: Adjacency,
        weights: Weights | None,
        gamma: float,
        request: Request,
        counters: Counters,
        workspace: Workspace,
    ) -> list[Expansion]:
        """`reference.expand` for each batch: `draw` at every hop, with new nodes numbered as they first appear.

        Unless the request is static, a seed that is no node raises a `ValueError` and nothing advances. No
        later call writes to a result that is still held.
        """

    def split_types(self, ids: Tensor, starts: Tensor, sizes: Sequence[Sequence[int]]) -> Split:
        """Type t has the ids from `starts[t]` up to the next. `sizes` cuts `ids` into batches of equally many hops."""

    def split_edges(self, edge_index: Tensor, order: Tensor, ranks: Tensor, parts: Sequence[Part]) -> SplitEdges:
        """`edge_index` is each batch's [2, E], flat and end to end. The `parts` are in order, and cover all edges.

        `order` is from the `Split` of the edges, and `ranks` from that of the nodes.
        """

    def gather(self, values: Tensor, ids: Tensor, workspace: Workspace) -> Tensor:
        """`values.index_select(0, ids)`, for `values` of any type and strides, gradient included."""

    def read_rows(self, host: Tensor, cache: Tensor, places: Tensor, ids: Tensor) -> Tensor:
        """`host[ids]` on the device of `ids`, where `cache` and `places` are too.

        Row v is `cache[places[v]]` unless the int32 `places[v]` is -1. Both are empty if nothing is cached.
        """

    def copies(self, tensors: Sequence[Tensor], workspace: Workspace) -> list[Tensor]:
        """A contiguous copy of each, in as few launches as may be. On a GPU those of one type share their storage."""

    def update_policy(
        self,
        indptr: Tensor,
        weights: Weights,
        feedback: Feedback,
        eta: float,
        max_step: float,
        dropped: Tensor,
        clock: Clock | None = None,
        messages: Messages | None = None,
    ) -> None:
        """Add min(eta * reward / prob, max_step) to the arms with prob < 1, and refresh their summaries.

        A fresh row is zeroed and stamped by its first reward that is not 0 on such an arm. A reward that
        is not finite changes nothing, and is counted in the [1] int64 `dropped` whatever its probability,
        unless its arm or row is -1. A `clock` then ticks once, and sets the generation.

        With `messages` of the same rows, `feedback.rewards` is first filled with their `thanos_reward`. That spares a
        GPU one launch.
        """

    def relabel(self, ids: Tensor, table: Tensor, base: int, static: bool) -> tuple[Tensor, Tensor]:
        """Number the `ids` that `table` lacks from `base` up, in order of first appearance.

        `table` is int32, with one entry a node: a local id below `base`, or `UNSEEN`. It gains the new
        numbers. Returns each id's number (-1 for an id of -1) and the new ids in order, which are padded
        with -1 to the length of `ids` if `static`.
        """

    def thanos_reward(
        self, h: Tensor, rowptr: Tensor, sources: Tensor, edge_weight: Tensor | None, normalized: bool
    ) -> Tensor:
        """max(0, z · (2 mean - z)) for each edge, where z = edge_weight * h[source] and the mean is its row's.

        `normalized` divides by |mean|², giving 0 where that is 0 and never more than 1. A source of -1 is
        padding: it is left out of the mean and gets 0. NaN and overflow come out as values that are not
        finite, never as 0. Without `edge_weight`, z is h[source].
        """

    def aggregate(self, x: Tensor, rowptr: Tensor, sources: Tensor, weight: Tensor) -> Tensor:
        """[R, H, F]: each row's sum of weight[e, h] * x[sources[e], h], for x [N, H, F] and weight [E, H].

        Here and in the two gradients, `rowptr` runs from 0 to E, `sources` is int32 or int64, and a
        source of -1 is skipped.
        """

    def aggregate_grad_x(
        self, grad: Tensor, rowptr: Tensor, sources: Tensor, weight: Tensor, num_sources: int
    ) -> Tensor:
        """[num_sources, H, F]: the gradient of `aggregate` in x, summed in a fixed order."""

    def aggregate_grad_weight(self, grad: Tensor, rowptr: Tensor, sources: Tensor, x: Tensor) -> Tensor:
        """[E, H]: the gradient of `aggregate` in weight; 0 for padding."""

    def sum_rows(self, values: Tensor, indptr: Tensor, indices: Tensor, rows: Tensor, weight: Tensor | None) -> Tensor:
        """[R, F]: each of `rows`' sum of weight[arm] * values[indices[arm]] over all its arms, in a fixed order.

        `values` is bfloat16 [N, F], and the sums are float32. Row -1 gives 0. Without `weight`, each arm counts once.
        """


def get_backend(name: str, device: torch.device) -> Backend:
    """The back end `name` for tensors on `device`. Only "auto" chooses; a named one runs or raises."""
    if name == "auto":
        name = {"cuda": "triton", "cpu": "numba"}.get(device.type, "torch")
        if cause := obstacle(name, device):
            warnings.warn(f"using the slower torch back end, because {name!r} {cause}", stacklevel=1)
            name = "torch"
    elif name not in BACKENDS:
        raise ValueError(f"backend must be 'auto' or one of {', '.join(BACKENDS)}; got {name!r}")
    elif cause := obstacle(name, device):
        raise ValueError(f"backend {name!r} {cause}; backend 'auto' takes one that can run")
    return _load(name)


def obstacle(name: str, device: torch.device) -> str | None:
    """Why the back end `name` cannot run on `device`, if it cannot."""
    if name == "numba" and device.type != "cpu":
        return f"runs on the CPU, not on {device}"
    if name == "triton" and device.type != "cuda" and os.environ.get("TRITON_INTERPRET") != "1":
        return f"needs a GPU, not {device}, or TRITON_INTERPRET=1"
    if not _installed(name):
        return f"needs the package {name}, which is not installed"
    if name == "triton" and _older(found := importlib.import_module(name).__version__, OLDEST_TRITON):
        return f"needs Triton {OLDEST_TRITON} or later, which comes with torch 2.10, and this is {found}"
    return None


@cache
def _installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


@cache
def _older(version: str, than: str) -> bool:
    return Version(version) < Version(than)


@cache
def _load(name: str) -> Backend:
    module = importlib.import_module(f"thanos_gnn.kernels.{name}_ops")
    module.__class__ = _PickledByName
    return cast(Backend, module)


class _PickledByName(ModuleType):
    """A module cannot be pickled or copied, and so nor could anything that holds a back end."""

    def __reduce__(self) -> tuple[Any, tuple[str]]:
        return _load, (self.NAME,)
