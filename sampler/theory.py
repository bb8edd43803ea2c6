"""The settings under which Theorem 3 of the Thanos paper bounds one node's dynamic regret."""

import math
from typing import NamedTuple

from thanos_gnn.kernels import checks


class Schedule(NamedTuple):
    """In the order of `ThanosSampler`'s arguments."""

    gamma: float
    eta: float
    restart_every: int


def theorem_schedule(
    degree: int, fanout: int, steps: int, max_reward: float = 1.0, variation: float = 1.0, per_period: bool = False
) -> Schedule:
    """γ, η and Δ_T for a node that draws k = `fanout` of its D = `degree` neighbours, T = `steps` times.

    `max_reward` is C_r, the bound on a reward, which is 1 for the normalized one. `variation` is C̄_v: the
    expected rewards may drift by `variation` · ln T in all. Δ_T is rounded up to a whole number.

    The theorem states γ and η for the horizon T, though a restart leaves the policy only Δ_T steps to learn in.
    `per_period` puts Δ_T in its place, as the bound on one period in the theorem's proof needs.
    """
    k = checks.whole_number("fanout", fanout, 1)
    degree = checks.whole_number("degree", degree, k + 1)
    steps = checks.whole_number("steps", steps, degree)
    bound = checks.positive_number("max_reward", max_reward, maximum=700)  # beyond which its exponential overflows
    drift = checks.positive_number("variation", variation) * math.log(steps)
    period = math.ceil((degree * math.log(degree)) ** (1 / 3) * (steps / drift) ** (2 / 3))
    horizon = min(period, steps) if per_period else steps
    growth, choice = math.expm1(bound), math.log(degree / k)
    return Schedule(
        gamma=min(1.0, math.sqrt(growth / bound * degree * choice / (2 * k * horizon))),
        eta=math.sqrt(2 * k * choice / (bound * degree * horizon) / growth),
        restart_every=period,
    )
