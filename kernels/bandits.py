"""Exp3.M for many bandits at once. Bandit r owns the arms `indptr[r]` to `indptr[r + 1]`.

These functions check their arguments, which waits for the device, and then call a back end.
"""

from typing import Any

import torch
from torch import Tensor

from thanos_gnn.kernels import checks
from thanos_gnn.kernels.backend import get_backend
from thanos_gnn.kernels.rng import stream_start


def exp3m_probabilities(
    log_weights: Tensor, indptr: Tensor, k: int, gamma: float, backend: str = "auto"
) -> tuple[Tensor, Tensor]:
    """Each arm's float32 probability of being among its row's k, and the mask of arms capped at 1.

    `gamma`, in [0, 1], is the share of uniform exploration. A log-weight may be -inf: its arm is reached
    by exploration alone, and never if `gamma` is 0. A row with k or fewer possible arms takes them all.
    """
    log_weights, indptr = _rows("log_weights", log_weights, indptr)
    ops = get_backend(backend, log_weights.device)
    k = checks.whole_number("k", k, 1)
    if not 0 <= gamma <= 1:
        raise ValueError(f"gamma must be in [0, 1]; got {gamma}")
    checks.check_all("log_weights", log_weights, log_weights < torch.inf, "be finite or -inf")
    probs = ops.exp3m_probabilities(log_weights, indptr, min(k, max(len(log_weights), 1)), float(gamma))
    return probs, probs >= 1


def depround(
    probs: Tensor,
    indptr: Tensor,
    seed: int | None = None,
    uniforms: Tensor | None = None,
    backend: str = "auto",
) -> Tensor:
    """A boolean mask that holds each arm with its probability, and exactly as many of a row as those sum to.

    The random numbers come from `seed`, or are given as `uniforms`, one in [0, 1) for each arm. With
    neither, a seed is drawn from torch's global generator.
    """
    probs, indptr = _rows("probs", probs, indptr)
    ops = get_backend(backend, probs.device)
    checks.check_all("probs", probs, (probs >= 0) & (probs <= 1), "lie in [0, 1]")
    running = torch.nn.functional.pad(probs.cumsum(0, dtype=torch.float64), (1, 0))
    sums = running[indptr].diff()
    whole = (sums - sums.round()).abs() <= (1e-3 + 1e-5 * sums).clamp(max=0.25)
    checks.check_all("each row of probs", sums, whole, "sum to a whole number")
    if uniforms is None:
        stream = torch.tensor([stream_start(checks.seed_or_random(seed))], device=probs.device)
        return ops.depround(probs, indptr, ops.uniforms(stream, len(probs)))
    if seed is not None:
        raise ValueError("give seed or uniforms, not both")
    uniforms = checks.vector("uniforms", uniforms, len(probs), probs.device, torch.float64)
    checks.check_all("uniforms", uniforms, (uniforms >= 0) & (uniforms < 1), "lie in [0, 1)")
    return ops.depround(probs, indptr, uniforms)


def update_weights(
    log_weights: Tensor,
    arms: Tensor,
    rewards: Tensor,
    probs: Tensor,
    capped: Tensor,
    eta: float,
    backend: str = "auto",
) -> None:
    """Add eta * reward / prob, in place, to the float32 `log_weights` of the `arms` that are not capped.

    `arms` are distinct positions; `rewards`, `probs` and `capped` hold one value for each. A reward that
    is NaN or infinite is skipped.
    """
    if not isinstance(log_weights, Tensor) or log_weights.dtype != torch.float32 or log_weights.dim() != 1:
        raise TypeError(f"log_weights must be a float32 vector to update in place; got {log_weights!r:.80}")
    device = log_weights.device
    ops = get_backend(backend, device)
    eta = checks.positive_number("eta", eta)
    arms = checks.integers("arms", arms)
    arms = checks.vector("arms", arms, arms.numel(), device, torch.int64)
    checks.check_ids("arms", arms, len(log_weights))
    ordered = arms.sort().values
    if len(repeated := ordered[1:][ordered.diff() == 0]):
        raise ValueError(f"arms must be distinct; got {int(repeated[0])} more than once")
    rewards = checks.vector("rewards", rewards, len(arms), device)
    probs = checks.vector("probs", probs, len(arms), device)
    capped = checks.vector("capped", capped, len(arms), device, torch.bool)
    checks.check_all("probs", probs, (probs > 0) & (probs <= 1), "lie in (0, 1]")
    dense = log_weights.detach().contiguous()
    ops.update_weights(dense, arms, rewards, probs, capped, eta)
    if not log_weights.is_contiguous():
        log_weights.detach().copy_(dense)


def _rows(name: str, values: Any, indptr: Any) -> tuple[Tensor, Tensor]:
    values = checks.as_tensor(name, values)
    indptr = checks.integers("indptr", indptr).to(values.device, torch.int64).contiguous()
    values = checks.vector(name, values, values.numel(), values.device)
    checks.check_indptr(indptr, len(values))
    return values, indptr
