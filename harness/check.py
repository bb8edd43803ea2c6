"""Every kernel against the float64 reference. `thanos-gnn check` and the tests share these comparisons.

Each `*_error` function runs one operation on the inputs it is given and returns the largest relative error
of its values. It raises `Mismatch` where a discrete result, such as a pick, is wrong.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, count, islice, pairwise, product
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from thanos_gnn.harness.errors import UserError
from thanos_gnn.kernels import reference, rng
from thanos_gnn.kernels.backend import (
    BACKENDS,
    BLOCK,
    CERTAIN,
    MAX_LOG_WEIGHT,
    UNSEEN,
    Adjacency,
    Backend,
    Clock,
    Counters,
    Drawn,
    Expansion,
    Feedback,
    Hop,
    Request,
    Routes,
    Weights,
    Workspace,
    get_backend,
)

TOLERANCE = 1e-4
"""The largest relative error of any value."""

BOUNDARY = 1e-5
"""Picks may differ from the reference's only if moving the row's random numbers this far explains it."""

CAP_BOUNDARY = 1e-6
"""Likewise for moving the probability from which `draw` caps an arm."""

_SHIFTS = (0.0, -BOUNDARY, BOUNDARY)
_TINY = 1e-30  # probabilities near float32's underflow are compared absolutely

Array = NDArray[Any]
Rows = Sequence[ArrayLike]


class Mismatch(AssertionError):
    """A discrete result differs from the reference's."""


class Comparison(NamedTuple):
    backend: str
    operation: str
    error: float
    """The largest relative error; infinite for a wrong discrete result or a kernel that raised."""
    tolerance: float
    note: str = ""
    """One line on what went wrong, where `error` cannot say."""

    @property
    def ok(self) -> bool:
        return self.error <= self.tolerance


def check_kernels(device: torch.device, backend: str | None = None) -> list[Comparison]:
    """Compare every operation of `backend`, or of every back end that can run on `device`."""
    backends = []
    if backend is None:
        for name in BACKENDS:
            with suppress(ValueError):
                backends.append(get_backend(name, device))
    else:
        try:
            backends.append(get_backend(backend, device))
        except ValueError as error:
            raise UserError(str(error)) from None
    return [
        _run(ops.NAME, operation, compare)
        for ops in backends
        for operation, compare in _cases(Checker(ops, device)).items()
    ]


def _run(backend: str, operation: str, compare: Callable[[], float]) -> Comparison:
    try:
        return Comparison(backend, operation, compare(), TOLERANCE)
    except Exception as error:  # a kernel that does not compile here is a finding, and the rest go on
        note = " ".join(f"{type(error).__name__}: {error}".split())
        return Comparison(backend, operation, math.inf, TOLERANCE, note[:200])


def _cases(check: "Checker") -> dict[str, Callable[[], float]]:
    """Small inputs that reach the main paths: empty, short, capped and fresh rows, a hub, and padding."""
    random = np.random.default_rng(0)
    shapes = [*product((0, 2, 4, 17, 65), (1, 5, 200)), (2500, 1), (2500, 20)]
    rows = [random.normal(0, spread, degree) for degree, spread in shapes]
    nodes, fresh = [*range(len(rows)), -1], range(1, len(rows), 4)
    probs = [reference.exp3m_probabilities(row, 3, 0.2)[0] for row in rows]
    feedback = [
        (node, [(arm, random.normal(), random.choice([0.1, 0.5, 1])) for arm in range(len(row))[:60:15]])
        for node, row in enumerate(rows)
    ]
    sources = [random.integers(-1, 50, degree) for degree in (0, 1, 2, 3, 3, 8, 70)]
    values, x = random.random((4, 100)), random.normal(1, 1, (50, 2, 20))
    # On a GPU the first call of one shape launches plainly, the second records a CUDA graph and the third replays it.
    again = [[random.integers(0, len(rows), size).tolist() for size in (4, 2)] for _ in range(3)]
    timed: dict[str, Any] = {"disjoint": True, "timed": True}
    return {
        "uniforms": lambda: check.uniforms_error(rng.stream_start(0), 1000),
        "exp3m_probabilities": lambda: check.probabilities_error(rows, 3, 0.2),
        "depround": lambda: check.depround_error(probs),
        "update_weights": lambda: check.update_weights_error(
            rows[-1], np.arange(100) * 7, values[0], values[1], values[2] < 0.2, 0.5
        ),
        "summarize": lambda: check.summarize_error(rows),
        "draw": lambda: max(
            check.draw_error(check.policy(rows, fresh), nodes, 3, 0.2),
            check.draw_error(check.policy(rows[-2:], [0, 1]), [0, 1], 70, 0.2),
        ),
        "expand": lambda: max(
            check.expand_error(check.policy(rows, unlearned), calls, fanouts, 0.2, **options)
            for unlearned, calls, fanouts, options in (
                (fresh, again, (3, 2), {}),
                (fresh, [[[15, -1, 3]], [[len(rows), 9, 9]], [[-1, 12, 16]]], (2, 2), {"static": True}),
                (fresh, [[[15, 9, 9], [13]]], (3, 2), timed),
                (fresh, [[[12, 0, 7]]], (-1,), {}),
                (fresh, [[[15, 9, 12], [13]]], (3, 2), {"excluded_share": 0.2}),
                (fresh, [[[16, 3]]] * 3, (3, 2), timed | {"excluded_share": 0.1, "routed": True}),
                (range(len(rows)), [[[16, 7]]], (2,), {"routed": True}),  # with windows
            )
        ),
        "split_types": lambda: check.split_error([0, 9, 9, 30, 50], [[5, 0, 35], [0, 0, 0], [1, 2, 3]]),
        "gather": lambda: check.gather_error(check.tensor(x), random.integers(0, 50, 80)),
        "copies": lambda: check.copies_error([check.tensor(x), *check.pack(sources), check.tensor([], torch.int64)]),
        "update_policy": lambda: check.update_policy_error(check.policy(rows, fresh), feedback, 0.5, 2.0, True),
        "relabel": lambda: check.relabel_error(np.concatenate(sources), [4, 9, 2], 50),
        "thanos_reward": lambda: max(
            check.reward_error(x[:, 0], sources, *flags) for flags in product((False, True), (False, True))
        ),
        "aggregate": lambda: check.aggregate_error("aggregate", x, sources),
        "aggregate_grad_x": lambda: check.aggregate_error("aggregate_grad_x", x, sources),
        "aggregate_grad_weight": lambda: check.aggregate_error("aggregate_grad_weight", x, sources),
    }


def relative_error(actual: Tensor, expected: ArrayLike, floor: float) -> float:
    """The largest |actual - expected| / max(|expected|, floor). NaN counts as an infinite error."""
    got, wanted = _array(actual).astype(np.float64), np.asarray(expected, np.float64)
    _require_equal("shape", got.shape, wanted.shape)
    _require_equal("dtype", str(actual.dtype), "torch.float32")
    differ = got != wanted
    with np.errstate(invalid="ignore"):
        errors = abs(got[differ] - wanted[differ]) / np.maximum(abs(wanted[differ]), floor)
    return float(np.where(np.isnan(errors), np.inf, errors).max(initial=0))


class Policy(NamedTuple):
    """A graph and its policy, as `draw` and `update_policy` take them."""

    indptr: Tensor
    indices: Tensor
    weights: Weights

    def rows(self) -> list[Array]:
        """A copy of each row's log-weights."""
        return _split(self.weights.log_weights, self.indptr)

    def fresh(self) -> Array:
        return _array(self.weights.stamps != self.weights.generation)


@dataclass
class Checker:
    """Runs the operations of one back end on plain Python rows, and compares them with the reference."""

    ops: Backend
    device: torch.device

    def tensor(self, values: ArrayLike, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.tensor(np.asarray(values), dtype=dtype, device=self.device)

    def pack(self, rows: Rows, dtype: torch.dtype = torch.float32) -> tuple[Tensor, Tensor]:
        """The rows end to end, and their offsets."""
        return self.tensor(_join(rows), dtype), self.tensor(np.cumsum([0, *map(np.size, rows)]), torch.int64)

    def policy(self, rows: Rows, fresh: Sequence[int] = (), dtype: torch.dtype = torch.int64) -> Policy:
        """A policy with these log-weights. A `fresh` row keeps them as stale values, under NaN summaries."""
        log_weights, indptr = self.pack(rows)
        learned = ~np.isin(np.arange(len(rows)), fresh)
        summaries = np.full((len(log_weights) // BLOCK + len(rows) + 1, 2), np.nan)
        at, values = _summaries(log_weights, indptr, learned)
        summaries[at] = values
        stamps, generation = self.tensor(1 + learned, torch.int64), self.tensor([2], torch.int64)
        indices = self.tensor(np.arange(len(log_weights)) * 7 % max(len(rows), 1), dtype)
        return Policy(indptr, indices, Weights(log_weights, self.tensor(summaries), stamps, generation))

    def hop(self, nodes: ArrayLike, sizes: ArrayLike, k: int, depth: int = 0, first_target: int = 0) -> Hop:
        """A hop that gives each of `nodes` its number of output slots in `sizes`."""
        rowptr = np.cumsum([0, *np.asarray(sizes)])
        rows = self.tensor(nodes, torch.int64)
        return Hop(rows, self.tensor(rowptr, torch.int64), int(rowptr[-1]), k, depth, first_target)

    def uniforms_error(self, state: int, size: int) -> float:
        key = rng.row_key(state, 0, 0)
        numbers = self.ops.uniforms(self.tensor([1, state, 2], torch.int64)[1:2], size)
        _require_equal("uniforms", numbers.tolist(), [rng.uniform(key, slot) for slot in range(size)])
        return 0.0

    def probabilities_error(self, rows: Rows, k: int, gamma: float) -> float:
        log_weights, indptr = self.pack(rows)
        probs = self.ops.exp3m_probabilities(log_weights, indptr, k, gamma)
        split = _split(log_weights, indptr)
        expected = _join([reference.exp3m_probabilities(row, k, gamma)[0] for row in split])
        surely_capped = [reference.exp3m_probabilities(row, k, gamma, 1 + TOLERANCE)[1] for row in split]
        _require_equal("a capped arm's probability", _array(probs)[_join(surely_capped) == 1], 1)
        _require_equal("whether a probability passes 1", _array(probs > 1), False)
        return relative_error(probs, expected, _TINY)

    def depround_error(self, rows: Rows, seed: int = 0) -> float:
        probs, indptr = self.pack(rows)
        uniforms = self.tensor(np.random.default_rng(seed).random(len(probs)), torch.float64)
        chosen = self.ops.depround(probs, indptr, uniforms)
        _require_equal("the mask's type", f"{chosen.dtype} {chosen.shape}", f"{torch.bool} {probs.shape}")
        split = (_split(values, indptr) for values in (chosen, probs, uniforms))
        for row, (mask, p, u) in enumerate(zip(*split, strict=True)):
            if not any(np.array_equal(mask, reference.depround(p, _shifted(u, by))) for by in _SHIFTS):
                expected = np.flatnonzero(reference.depround(p, u))
                raise Mismatch(f"row {row} took arms {np.flatnonzero(mask)}, not {expected}")
        return 0.0

    def update_weights_error(
        self,
        log_weights: ArrayLike,
        arms: ArrayLike,
        rewards: ArrayLike,
        probs: ArrayLike,
        capped: ArrayLike,
        eta: float,
    ) -> float:
        log_w, r, p = map(self.tensor, (log_weights, rewards, probs))
        at, in_cap = self.tensor(arms, torch.int64), self.tensor(capped, torch.bool)
        skipped = in_cap | ~r.isfinite() | (p == 0)
        expected = reference.update_weights(_array(log_w), arms, _array(r), _array(p), _array(skipped), eta)
        expected = np.where(expected == -np.inf, -np.inf, expected.clip(-MAX_LOG_WEIGHT, MAX_LOG_WEIGHT))
        self.ops.update_weights(log_w, at, r, p, in_cap, eta)
        return relative_error(log_w, expected, 1)

    def summarize_error(self, rows: Rows) -> float:
        policy = self.policy(rows)
        policy.weights.summaries.fill_(torch.nan)
        self.ops.summarize(policy.indptr, policy.weights)
        return _summaries_error(policy)

    def draw_error(
        self, policy: Policy, nodes: Sequence[int], k: int, gamma: float, padded: bool = False, seed: int = 0
    ) -> float:
        """`padded` gives every row k slots. A policy with no learned row is drawn without its weights."""
        indptr, rows, fresh = policy.indptr.tolist(), policy.rows(), policy.fresh()
        degrees = [len(rows[node]) if node >= 0 else 0 for node in nodes]
        counts = degrees if k == -1 else [min(k, degree) for degree in degrees]
        hop = self.hop(nodes, [k] * len(nodes) if padded else counts, k, depth=2, first_target=5)
        state = rng.stream_start(seed)
        stream, weights = self.tensor([state], torch.int64), None if fresh.all() else policy.weights
        drawn = self.ops.draw(policy.indptr, policy.indices, weights, gamma, hop, stream)
        _require_equal("the stream", stream.item(), state)
        _require_equal("the types of the ids", [str(ids.dtype) for ids in drawn[:3]], "torch.int64")

        expected = Drawn(*(torch.full((hop.num_edges,), padding) for padding in (-1, -1, -1, 1.0, 0.0)))
        for position, (node, start) in enumerate(zip(nodes, hop.rowptr.tolist(), strict=False)):
            if counts[position]:
                slots = slice(start, start + counts[position])
                picks = (drawn.arms[slots] - indptr[node]).tolist()
                key = rng.row_key(state, hop.depth, position)
                probs = _explain_picks(picks, rows[node], fresh[node], k, gamma, key)
                expected.arms[slots] = torch.tensor(picks) + indptr[node]
                expected.sources[slots] = policy.indices[drawn.arms[slots]]
                expected.targets[slots] = hop.first_target + position
                expected.probs[slots] = torch.tensor(probs)
                expected.scale[slots] = degrees[position] / counts[position]
        for field in ("arms", "sources", "targets"):
            _require_equal(field, _array(getattr(drawn, field)), _array(getattr(expected, field)))
        return max(
            relative_error(drawn.probs, _array(expected.probs), _TINY),
            relative_error(drawn.scale, _array(expected.scale), _TINY),
        )

    def expand_error(
        self,
        policy: Policy,
        calls: Sequence[Sequence[Sequence[int]]],
        fanouts: Sequence[int],
        gamma: float,
        static: bool = False,
        disjoint: bool = False,
        timed: bool = False,
        excluded_share: float = 0.0,
        routed: bool | Routes = False,
    ) -> float:
        """Each of `calls` is a list of batches of seeds. All run on one workspace before any result is read.

        `routed` gives the routes, or asks for a mixture of types, fan-outs and windows.
        """
        random, degrees = np.random.default_rng(0), policy.indptr.diff()
        rows, fresh = policy.rows(), policy.fresh()
        # Times that tie, and that float32 could not tell apart.
        times = [2**60 + time for row in rows for time in sorted(random.integers(1, 9, len(row)).tolist())]
        until = [[(2**60 + random.integers(0, 10, len(seeds))).tolist() * timed for seeds in call] for call in calls]
        edge_ids = self.tensor(random.permutation(len(times)), torch.int64)
        graph = Adjacency(*policy[:2], int(degrees.max()), degrees + 1, edge_ids, self.tensor(times, torch.int64))
        weights, state = None if fresh.all() else policy.weights, rng.stream_start(0)
        counters = Counters(self.tensor([state], torch.int64), self.tensor([7], torch.int64))
        routes = (
            self._routes(len(rows), fanouts, graph.max_degree, weights is None) if routed is True else routed or None
        )
        # Equally many in each call, so that a GPU replays them.
        hidden = [
            np.sort(random.permutation(len(times) * len(call))[: int(len(times) * len(call) * excluded_share)])
            for call in calls
        ]
        workspace: Workspace = {}
        results: list[Expansion] = []
        for call, limits, holes in zip(calls, until, hidden, strict=True):
            seeds, until_each = (self.tensor([*chain(*each)], torch.int64) for each in (call, limits))
            shape = tuple(map(len, call)), tuple(fanouts), static, disjoint
            excluded = self.tensor(holes, torch.int64) if excluded_share else None
            request = Request(seeds, *shape, until_each if timed else None, excluded, routes)
            results += self.ops.expand(graph, weights, gamma, request, counters, workspace)
        batches = [*chain(*calls)]
        _require_equal("the stream", counters.stream.item(), state + len(batches))
        _require_equal(
            "bad seeds", counters.bad_seeds.item(), 7 + sum(not -1 <= v < len(rows) for v in chain(*batches))
        )

        indptr, error = policy.indptr.tolist(), 0.0

        def choose(row: int, eligible: list[int], k: int, key: int) -> tuple[list[int], list[float]]:
            """The back end's next picks, once they are shown to be the reference's."""
            positions = {arm: position for position, arm in enumerate(eligible)}
            picks = [
                positions.get(arm, -1) for arm in islice(arms, len(eligible) if k == -1 else min(k, len(eligible)))
            ]
            log_weights = rows[row][np.subtract(eligible, indptr[row])]
            return picks, _explain_picks(picks, log_weights, fresh[row], k, gamma, key).tolist()

        out = [set(holes - i * len(times)) for call, holes in zip(calls, hidden, strict=True) for i in range(len(call))]
        routing = () if routes is None else (routes.node_starts.tolist(), routes.table.tolist())
        for number, (found, ids, limit) in enumerate(zip(results, batches, chain(*until), strict=True)):
            arms = iter(found.arms[found.arms >= 0].tolist())
            given: Any = ids, fanouts, choose, state + number, static, disjoint, times, limit, out[number], *routing
            expected = reference.expand(indptr, policy.indices.tolist(), *given)
            for name, table, at, padding in (
                ("degrees", graph.degrees, "nodes", 0),
                ("edge_ids", edge_ids, "arms", -1),
            ):
                expected[name] = np.append(_array(table), padding)[expected[at]].tolist()
            error = max(error, _expansion_error(found, expected, disjoint))
        return error

    def _routes(self, num_rows: int, fanouts: Sequence[int], max_degree: int, windows: bool) -> Routes:
        """Three types of node, of which one is empty. Each half of the rows serves either of the others."""
        half, everything = num_rows // 2, max(max_degree, 1)
        table = []
        for fanout in fanouts:
            k = everything if fanout == -1 else min(fanout, everything)
            fewer, window = k if fanout == -1 else k // 2, k + 1 if windows else everything
            first = [(0, k, window), (0, 0, 1), (num_rows - half, fewer, everything)]
            table.append([first, [(0, 0, 1)] * 3, [(-half, fewer, window), (0, k, everything), (0, 0, 1)]])
        widths = tuple(sum(k for _, k, _ in hop[0]) for hop in table)
        return Routes(self.tensor([0, half, half, num_rows], torch.int64), self.tensor(table, torch.int64), widths)

    def split_error(self, starts: Sequence[int], sizes: Sequence[Sequence[int]]) -> float:
        ids = [np.random.default_rng(0).integers(starts[-1], size=sum(own)).tolist() for own in sizes]
        found = self.ops.split_types(self.tensor([*chain(*ids)], torch.int64), self.tensor(starts, torch.int64), sizes)
        each = [reference.split_types(own, starts, hops) for own, hops in zip(ids, sizes, strict=True)]
        for name, values in found._asdict().items():
            expected = [own[name] for own in each]
            _require_equal(f"{name}'s type", str(values.dtype), "torch.int64")
            _require_equal(name, _array(values), expected if name == "counts" else [*chain(*expected)])
        return 0.0

    def gather_error(self, values: Tensor, ids: ArrayLike) -> float:
        rows = self.ops.gather(values, self.tensor(ids, torch.int64), {})
        _require_equal("the type", str(rows.dtype), str(values.dtype))
        _require_equal("the rows", _array(rows), _array(values)[np.asarray(ids, np.int64)])
        return 0.0

    def copies_error(self, tensors: Sequence[Tensor]) -> float:
        expected, copies = [_array(tensor).copy() for tensor in tensors], self.ops.copies(tensors, {})
        for tensor in tensors:
            tensor.add_(1)
        for copy, original in zip(copies, expected, strict=True):
            _require_equal("the type", str(_array(copy).dtype), str(original.dtype))
            _require_equal("a copy", _array(copy), original)
        return 0.0

    def update_policy_error(
        self,
        policy: Policy,
        feedback: Sequence[tuple[int, Sequence[tuple[int, float, float]]]],
        eta: float,
        max_step: float = math.inf,
        restart: bool = False,
    ) -> float:
        """`feedback` pairs a node with its (position of the arm in the row, reward, probability) triples.

        With `restart`, the call also ticks a clock that is one update short of the next generation.
        """
        indptr, rows, fresh, dropped = policy.indptr.tolist(), policy.rows(), policy.fresh(), 7
        for node, triples in feedback:
            for arm, reward, prob in triples:
                if node < 0 or arm < 0:
                    continue
                if not math.isfinite(reward):
                    dropped += 1
                elif reward != 0 and prob < 1:
                    if fresh[node]:
                        rows[node][:], fresh[node] = 0, False
                    log_weight = float(rows[node][arm]) + min(eta * reward / prob, max_step)
                    rows[node][arm] = np.clip(log_weight, -MAX_LOG_WEIGHT, MAX_LOG_WEIGHT)

        arms, rowptr = self.pack(
            [[arm + indptr[node] * (min(arm, node) >= 0) for arm, _, _ in row] for node, row in feedback],
            torch.int64,
        )
        rewards, probs = (self.tensor([triple[i] for _, row in feedback for triple in row]) for i in (1, 2))
        nodes, counter = self.tensor([node for node, _ in feedback], torch.int64), arms.new_tensor([7])
        generation = int(policy.weights.generation)
        clock = Clock(arms.new_tensor([5 * generation + 4]), 5, arms.new_tensor([0])) if restart else None
        given = Feedback(nodes, rowptr, arms, rewards, probs), eta, max_step, counter, clock
        self.ops.update_policy(policy.indptr, policy.weights, *given)
        if clock is not None:
            after = [int(value) for value in (clock.updates, clock.arrivals, policy.weights.generation)]
            _require_equal("updates, arrivals and generation", after, [5 * generation + 5, 0, generation + 1])
            policy.weights.generation.fill_(generation)  # which the rewards belong to
        _require_equal("the count of dropped rewards", counter.item(), dropped)
        _require_equal("whether a row is fresh", policy.fresh(), fresh)
        return max(relative_error(policy.weights.log_weights, _join(rows), 1), _summaries_error(policy))

    def relabel_error(self, ids: ArrayLike, known: Sequence[int], num_nodes: int) -> float:
        """The `known` nodes are numbered already. Runs with and without `static`."""
        given = self.tensor(ids, torch.int64)
        order = list(dict.fromkeys([*known, *given[given >= 0].tolist()]))
        numbers = {node: number for number, node in enumerate(order)}
        for static in (False, True):
            table = torch.full((num_nodes,), UNSEEN, dtype=torch.int32, device=self.device)
            table[self.tensor(known, torch.int64)] = self.tensor(range(len(known)), torch.int32)
            local, new = self.ops.relabel(given, table, len(known), static)
            padding = [-1] * (len(given) + len(known) - len(order)) * static
            _require_equal("the types of the ids", [str(local.dtype), str(new.dtype)], "torch.int64")
            _require_equal("the new ids", new.tolist(), order[len(known) :] + padding)
            _require_equal("the numbers", local.tolist(), [numbers.get(node, -1) for node in given.tolist()])
            _require_equal("the table", table.tolist(), [numbers.get(v, UNSEEN) for v in range(num_nodes)])
        return 0.0

    def reward_error(self, h: ArrayLike, sources: Rows, normalized: bool, weighted: bool = True) -> float:
        """A reward is a difference of squares, so its error is relative to the largest of the call."""
        features, (ids, rowptr) = self.tensor(h), self.pack(sources, torch.int64)
        weight = self.tensor(np.random.default_rng(0).uniform(0.5, 1.5, len(ids)))
        rewards = self.ops.thanos_reward(features, rowptr, ids, weight if weighted else None, normalized)
        messages = _array((weight.double()[:, None] if weighted else 1) * features[ids].double())
        real, expected = _array(ids >= 0), np.zeros(len(ids))
        for start, end in pairwise(rowptr.tolist()):
            if len(edges := start + np.flatnonzero(real[start:end])):
                expected[edges] = reference.thanos_reward(messages[edges], normalized)
        return relative_error(rewards, expected, expected.max(initial=_TINY))

    def aggregate_error(self, operation: str, x: ArrayLike, sources: Rows, dtype: torch.dtype = torch.int64) -> float:
        """`aggregate` or one of its gradients, against float64 autograd and relative to the largest value."""
        random = np.random.default_rng(0)
        features, (ids, rowptr) = self.tensor(x), self.pack(sources, dtype)
        weight = self.tensor(random.normal(size=(len(ids), features.shape[1])))
        grad = self.tensor(random.normal(size=(len(sources), *features.shape[1:])))

        x64, weight64 = (values.cpu().double().requires_grad_() for values in (features, weight))
        real, targets = ids.cpu() >= 0, torch.repeat_interleave(rowptr.cpu().diff())
        messages = weight64[real, :, None] * x64[ids.cpu()[real]]
        out = x64.new_zeros(grad.shape).index_add(0, targets[real], messages)
        grad_x, grad_weight = torch.autograd.grad(out, (x64, weight64), grad.cpu().double())
        arguments, expected = {
            "aggregate": ((features, rowptr, ids, weight), out),
            "aggregate_grad_x": ((grad, rowptr, ids, weight, len(features)), grad_x),
            "aggregate_grad_weight": ((grad, rowptr, ids, features), grad_weight),
        }[operation]
        floor = abs(_array(expected)).max(initial=_TINY)
        return relative_error(getattr(self.ops, operation)(*arguments), _array(expected), floor)


def _expansion_error(found: Expansion, expected: dict[str, list[Any]], disjoint: bool) -> float:
    floats = "probs", "degree_over_k"
    for name, value in found._asdict().items():
        if name == "groups" and not disjoint:
            _require_equal("whether there are groups", value is not None, False)
        elif isinstance(value, list):
            _require_equal(name, value, expected[name])
        elif name not in floats:
            _require_equal(f"{name}'s layout", f"{value.dtype} {value.is_contiguous()}", f"{torch.int64} True")
            _require_equal(name, _array(value), expected[name])
    return max(relative_error(getattr(found, name), expected[name], _TINY) for name in floats)


def _explain_picks(picks: list[int], log_weights: Array, fresh: bool, k: int, gamma: float, key: int) -> Array:
    """The probabilities of `picks`, if the reference draws them from `key`'s numbers or ones close by."""
    expected, expected_probs = reference.draw(log_weights, fresh, k, gamma, key)
    if picks == expected:
        return np.array(expected_probs)
    if not fresh and 0 < k < len(log_weights) and len(set(picks)) == k:
        for cap_from, by in product((CERTAIN, CERTAIN - CAP_BOUNDARY, CERTAIN + CAP_BOUNDARY), _SHIFTS):
            probs, capped = reference.exp3m_probabilities(log_weights, k, gamma, cap_from)
            heaviest = np.argsort(-log_weights, kind="stable")[: capped.sum()].tolist()
            numbers = (float(_shifted(rng.uniform(key, slot), by)) for slot in count())
            if picks == heaviest + reference.draw_strata(np.where(capped, 0, probs), numbers):
                return probs[picks]
    kind = "fresh" if fresh else "learned"
    raise Mismatch(f"a {kind} row of {len(log_weights)} arms drew {picks}, not {expected}")


def _shifted(numbers: Array | float, by: float) -> Array:
    return np.clip(numbers + by, 0, np.nextafter(1, 0))


def _summaries(log_weights: Tensor, indptr: Tensor, learned: Array) -> tuple[list[int], Array]:
    """Where the summaries of the `learned` rows lie, and their values."""
    log_w, starts = _array(log_weights).astype(np.float64), indptr.tolist()
    at, values = [], []
    for row in np.flatnonzero(learned):
        for number, start in enumerate(range(starts[row], starts[row + 1], BLOCK)):
            block = log_w[start : min(start + BLOCK, starts[row + 1])]
            at.append(starts[row] // BLOCK + row + number)
            values.append((block.max(), np.exp(block - block.max()).sum()))
    return at, np.reshape(values, (-1, 2))


def _summaries_error(policy: Policy) -> float:
    at, expected = _summaries(policy.weights.log_weights, policy.indptr, ~policy.fresh())
    summaries = policy.weights.summaries[at]
    _require_equal("a block's largest log-weight", _array(summaries[:, 0]), expected[:, 0])
    return relative_error(summaries, expected, 1)


def _require_equal(what: str, actual: ArrayLike, expected: ArrayLike) -> None:
    """A scalar `expected` stands for every element."""
    got, wanted = np.asarray(actual), np.asarray(expected)
    if wanted.ndim and got.shape != wanted.shape:
        raise Mismatch(f"{what}: shape {got.shape}, not {wanted.shape}")
    if len(wrong := np.flatnonzero(got != wanted)):
        at = wrong[0]
        raise Mismatch(f"{what}: {got.flat[at]}, not {np.broadcast_to(wanted, got.shape).flat[at]}, at {at}")


def _array(values: Tensor) -> Array:
    return values.detach().cpu().numpy()


def _join(rows: Rows) -> Array:
    return np.concatenate([np.zeros(0), *rows])


def _split(values: Tensor, indptr: Tensor) -> list[Array]:
    flat = _array(values).copy()
    return [flat[start:end] for start, end in pairwise(indptr.tolist())]
