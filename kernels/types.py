"""The records that the back ends take and return.

A *row* is one node's neighbours by one edge type, and one bandit. An *arm* is a position in the edge arrays. A *slot*
is the place of one drawn arm in the output, and -1 is padding throughout. Take this graph:

    row          0         1      2    3
    arms         0  1  2   3  4        5
    neighbours   1  2  3   0  3        1

>>> import torch
>>> from thanos_gnn.kernels.torch_ops import draw, expand
>>> indptr, indices = torch.tensor([0, 3, 5, 5, 6]), torch.tensor([1, 2, 3, 0, 3, 1])

A `Hop` gives rows 0 and 3 two slots each. Row 0 chooses two of its three arms, and row 3 leaves a slot as padding.

>>> hop = Hop(torch.tensor([0, 3]), rowptr=torch.tensor([0, 2, 4]), num_edges=4, fanout=2, depth=0, first_target=0)
>>> drawn = draw(indptr, indices, None, 0.2, hop, stream=torch.tensor([0]))
>>> drawn.arms, drawn.sources, drawn.targets
(tensor([ 0,  2,  5, -1]), tensor([ 1,  3,  1, -1]), tensor([ 0,  0,  1, -1]))
>>> drawn.probs, drawn.degree_over_k
(tensor([0.6667, 0.6667, 1.0000, 1.0000]), tensor([1.5000, 1.5000, 1.0000, 0.0000]))

A `Request` asks for all hops of a batch. Its `Expansion` numbers the nodes as they first appear, and gives the edges
in those *local* ids. Seed 3 reaches node 1, which reaches node 0 and the seed again.

>>> graph = Adjacency(indptr, indices, max_degree=3, degrees=indptr.diff())
>>> request = Request(seeds=torch.tensor([3]), sizes=(1,), fanouts=(2, 2))
>>> (batch,) = expand(graph, None, 0.2, request, Counters(torch.tensor([0]), torch.tensor([0])), workspace={})
>>> batch.nodes, batch.arms, batch.edge_index.tolist()
(tensor([3, 1, 0]), tensor([5, 3, 4]), [[1, 2, 0], [0, 1, 1]])
>>> batch.rows, batch.rowptr, batch.num_sampled_nodes, batch.num_sampled_edges
(tensor([3, 1]), tensor([0, 1, 3]), [1, 1, 1], [1, 2])

Rewards for those edges go back as `Feedback(batch.rows, batch.rowptr, batch.arms, rewards, batch.probs)`.
"""

from typing import Any, NamedTuple

from torch import Tensor

BLOCK = 16
"""Arms that share one summary."""

PAIRING_TILE = 64
"""Arms in one DepRound tournament. It fixes the pairing order, so all back ends share it."""

CERTAIN = 1 - 2.0**-18
"""`draw` caps an arm from this probability up. The gap to 1 is wider than float32 error, so that no
uncapped arm can cover a whole stratum and be drawn twice."""

MAX_LOG_WEIGHT = 1e30
"""A policy's log-weights are held within plus or minus this, so that their differences stay finite."""

MAX_INT32 = 2**31 - 1
"""A batch's local ids and a row's length must stay below this. As a fan-out or a window, it takes in any row."""

ALWAYS = -(2**63)
"""The time of every arm in a row that has no times. Such a row is eligible whatever the limits."""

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


class Askers(NamedTuple):
    """Where each row of a hop comes from, if one call of `draw` serves the hops of many batches. All are [R] int64.

    A row then gets the picks that it would get in its own batch's hop, and the `stream` of the call is not used.
    """

    streams: Tensor
    """The state at which its batch is drawn."""
    positions: Tensor
    """Its position in that batch's hop."""
    batches: Tensor
    """A number i >= 0 for its batch. The hop's `excluded` then holds i * E + arm, as a `Request`'s does."""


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
    draws no more arms than it has slots."""
    excluded: Tensor | None = None
    """Ascending, distinct arms that are not eligible. A number that is no arm is ignored."""
    tickets: Tensor | None = None
    """As in `Adjacency`."""
    askers: Askers | None = None


class Drawn(NamedTuple):
    """One value for each output slot of a hop. Padding holds -1, -1, -1, 1 and 0."""

    arms: Tensor
    sources: Tensor
    """`indices[arms]`, as int64."""
    targets: Tensor
    """`first_target` plus the row's position."""
    probs: Tensor
    """Inclusion probabilities; exactly 1 for a capped arm."""
    degree_over_k: Tensor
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


SHIFT, FANOUT, WINDOW = range(3)
"""The columns of `Routes.table`."""


class Routes(NamedTuple):
    """The rows that a node draws from, where that is not just the row of its own number.

    Every expanded node gets one row for each *route*, in a batch's `rows` and `rowptr` too. On a typed graph a route
    is an edge type. A draw with replacement is k routes that take one arm each from the same row.
    """

    node_starts: Tensor
    """[T + 1]: the nodes of type t are those from `node_starts[t]` up to the next."""
    table: Tensor
    """[hops, T, routes, 3]. `SHIFT` is the row's number less the node's. `FANOUT` is 0 for a route with no row, and
    never -1. `WINDOW` is the number of the row's last eligible arms that stay eligible."""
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
    since: Tensor | None = None
    """Only with `until`: a time above `ALWAYS` for each seed. Earlier arms are not eligible anywhere in its group.
    Without it, a route's window is only for rows that are drawn without weights."""

    @property
    def rows_per_node(self) -> int:
        return 1 if self.routes is None else self.routes.table.shape[2]

    @property
    def spare_nodes(self) -> int:
        """A static batch ends in one more node, to which its padded edges point."""
        return 1 if self.static else 0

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
