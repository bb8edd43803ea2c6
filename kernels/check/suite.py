"""One small comparison for each operation."""

import math
from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch

from thanos_gnn.kernels import reference, rng
from thanos_gnn.kernels.backend import BACKENDS, get_backend, obstacle
from thanos_gnn.kernels.check.batches import BatchChecks
from thanos_gnn.kernels.check.compare import TOLERANCE
from thanos_gnn.kernels.check.draws import DrawChecks
from thanos_gnn.kernels.check.weights import WeightChecks


class Checker(WeightChecks, DrawChecks, BatchChecks):
    """Runs the operations of one back end on plain Python rows, and compares them with the reference.

    Each `*_error` method returns the largest relative error of its values. It raises `Mismatch` where a discrete
    result, such as a pick, is wrong.
    """


class Comparison(NamedTuple):
    """How one operation of one back end agrees with the reference."""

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
    names = [name for name in BACKENDS if obstacle(name, device) is None] if backend is None else [backend]
    backends = [get_backend(name, device) for name in names]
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


def _cases(check: Checker) -> dict[str, Callable[[], float]]:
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
    mixed = check.policy(rows, fresh)
    return {
        "uniforms": lambda: check.uniforms_error(rng.stream_start(0), 1000),
        "exp3m_probabilities": lambda: check.probabilities_error(rows, 3, 0.2),
        "depround": lambda: check.depround_error(probs),
        "update_weights": lambda: check.update_weights_error(
            rows[-1], np.arange(100) * 7, values[0], values[1], values[2] < 0.2, 0.5
        ),
        "summarize": lambda: check.summarize_error(rows),
        "draw": lambda: max(
            check.draw_error(mixed, nodes, 3, 0.2),
            check.draw_error(check.policy(rows[-2:], [0, 1]), [0, 1], 70, 0.2),
            check.draw_error(mixed, nodes, 3, 0.2, shared=True),
        ),
        "expand": lambda: max(
            check.expand_error(policy, calls, fanouts, 0.2, **options)
            for policy, calls, fanouts, options in (
                (mixed, again, (3, 2), {}),
                (check.policy([*rows, *[[0.0] * 3] * 2000]), [[[15, 16, 99]]], (9, 3), {}),  # whose nodes are hashed
                (mixed, [[[15, -1, 3]], [[len(rows), 9, 9]], [[-1, 12, 16]]], (2, 2), {"static": True}),
                (mixed, [[[15, 9, 9], [13]]], (3, 2), timed),
                (mixed, [[[15, 16, 12], [13]]], (3, 2), timed | {"lookback": 2}),
                (mixed, [[[12, 0, 7]]], (-1,), {}),
                (mixed, [[[15, 9, 12], [13]]], (3, 2), {"excluded_share": 0.2}),
                (mixed, [[[16, 3]]] * 3, (3, 2), timed | {"excluded_share": 0.1, "routed": True}),
                (check.policy(rows, range(len(rows))), [[[16, 7]]], (2,), {"routed": True}),  # with windows
                (mixed, again, (3, 2), {"shared": True}),
                (mixed, [[[16, 3]]], (3, 2), timed | {"excluded_share": 0.1, "routed": True, "shared": True}),
            )
        ),
        "split_types": lambda: check.split_error([0, 9, 9, 30, 50], [[5, 0, 35], [0, 0, 0], [1, 2, 3]]),
        "split_edges": lambda: check.split_edges_error([[5, 0, 35], [0, 0, 0], [1, 2, 3]]),
        "gather": lambda: check.gather_error(check.tensor(x), random.integers(0, 50, 80)),
        "read_rows": lambda: max(check.read_rows_error(x, cached, [49, 7, 0, 7, 30]) for cached in ([], [30, 7])),
        "copies": lambda: check.copies_error([check.tensor(x), *check.pack(sources), check.tensor([], torch.int64)]),
        "update_policy": lambda: max(
            check.update_policy_error(check.policy(rows, fresh), feedback, 0.5, 2.0, True),
            check.update_from_messages_error(check.policy(rows, fresh), 70, True, True),
        ),
        "thanos_reward": lambda: max(
            check.reward_error(x[:, 0], sources, *flags) for flags in product((False, True), (False, True))
        ),
        "aggregate": lambda: check.aggregate_error("aggregate", x, sources),
        "aggregate_grad_x": lambda: check.aggregate_error("aggregate_grad_x", x, sources),
        "aggregate_grad_weight": lambda: check.aggregate_error("aggregate_grad_weight", x, sources),
    }
