"""The interface that every back end implements, and how one is chosen.

A back end is a package of loops. `torch_ops` has every operation, and the other two override those that they speed up.
`reference.py` defines every result, and `types.py` the records and their words.

A back end checks only `expand`'s seeds and, on a CPU, the sources that it reads, which may come
straight from a file. Otherwise its tensors are contiguous, on one device and in range. Ids and offsets are int64 and
values float32, unless stated. No shape depends on data, except in an `expand` that is not static.
"""

import importlib
import importlib.util
import os
import warnings
from collections.abc import Sequence
from functools import cache
from types import ModuleType
from typing import Any, Protocol, cast

import torch
from packaging.version import Version
from torch import Tensor

from thanos_gnn.kernels.types import (
    Adjacency,
    Clock,
    Counters,
    Drawn,
    Expansion,
    Feedback,
    Hop,
    Messages,
    Part,
    Request,
    Split,
    SplitEdges,
    Weights,
    Workspace,
)

BACKENDS = ("triton", "numba", "torch")

OLDEST_TRITON = "3.6"
"""A CUDA build of torch brings its own Triton, so installing this package must not ask for one."""


class Bandit(Protocol):
    """Exp3.M on bare log-weights, and the upkeep of a graph's policy."""

    KEEPS_RUNNING_SUMS: bool
    """Whether it reads `Weights.running_sums`, and rebuilds them wherever it changes a row's summaries."""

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

    def thanos_reward(
        self, h: Tensor, rowptr: Tensor, sources: Tensor, edge_weight: Tensor | None, normalized: bool
    ) -> Tensor:
        """max(0, z · (2 mean - z)) for each edge, where z = edge_weight * h[source] and the mean is its row's.

        `normalized` divides by |mean|², giving 0 where that is 0 and never more than 1. A source of -1 is
        padding: it is left out of the mean and gets 0. NaN and overflow come out as values that are not
        finite, never as 0. Without `edge_weight`, z is h[source].
        """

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


class Sampling(Protocol):
    """From seeds to a batch: drawing it, sorting it by type and reading its rows."""

    CAPTURABLE: bool
    """Whether a static call for one batch leaves the host out, so that a CUDA graph can record it."""

    LOOKAHEAD: int
    """How many small batches are worth drawing in one call of `expand`."""

    READS_HOST: bool
    """Whether `read_rows` reads host memory from the device. It then waits for nothing, and that must be pinned."""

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


class Sums(Protocol):
    """What a model's layers add up."""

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


class Backend(Bandit, Sampling, Sums, Protocol):
    NAME: str


OPERATIONS = tuple(name for name in dir(Backend) if not name.startswith("_"))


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
