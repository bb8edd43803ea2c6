"""Activation checkpointing runs a function again during the backward pass, so side effects must not come twice."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch

Result = TypeVar("Result")

MOST_PASSES = 8
"""Checkpointed passes over one batch that may wait for their backward pass together."""


def refuse_recomputation(what: str) -> None:
    """An ordinary hook of the backward pass may do it."""
    node = torch._C._current_autograd_node()
    if node is not None and ("Checkpoint" in node.name() or _saving_is_hooked()):
        raise RuntimeError(
            f"activation checkpointing would run {what} twice: call it outside the checkpointed function"
        )


class FirstResults:
    """Gives a recomputation what the first pass got. That is kept only within a checkpoint, while its batch lives."""

    def __init__(self) -> None:
        self._kept: WeakKeyDictionary[Any, dict[Hashable, dict[int, Any]]] = WeakKeyDictionary()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return FirstResults, ()

    def of(self, compute: Callable[[], Result], batch: Any, name: Hashable) -> Result:
        # A checkpoint rewinds torch's generator, so this number tells the passes over one batch apart.
        # It is drawn outside a checkpoint too, or dropout would differ between the two.
        token = torch.randint(2**62, (), device="cpu").numpy().item()
        if torch._C._current_autograd_node() is not None:
            return _matching(self._kept.get(batch, {}).get(name, {}), token)
        result = compute()
        if _within_checkpoint():
            passes = self._kept.setdefault(batch, {}).setdefault(name, {})
            passes[token] = result
            if len(passes) > MOST_PASSES:
                del passes[next(iter(passes))]
        return result


def _matching(passes: dict[int, Result], token: int) -> Result:
    if token not in passes and len(passes) != 1:
        raise RuntimeError(
            "history cannot tell which forward pass is being recomputed: give the checkpoint a batch that is on the "
            f"model's device, and if it is used again, preserve_rng_state=True and at most {MOST_PASSES} passes "
            "before their backward pass"
        )
    return passes.get(token, next(iter(passes.values())))


def _within_checkpoint() -> bool:
    """A reentrant one is an autograd function, within which even forward-mode gradients are off."""
    return not torch.is_inference_mode_enabled() and (not torch._C._is_fwd_grad_enabled() or _saving_is_hooked())


def _saving_is_hooked() -> bool:
    """As it is in both passes of a checkpoint that is not reentrant."""
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks("hooks are in use"):
            return False
    except RuntimeError:
        return True
