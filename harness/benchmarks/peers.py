"""The peers' contenders, as jobs for the runner. A library's adapters are in its own `peer_*.py`.

All of them run in the peer's interpreter, so of this package they may import only what needs just torch and NumPy.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import cycle
from pkgutil import resolve_name
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from thanos_gnn.harness.benchmarks.streams import Stream


class Files(NamedTuple):
    """The .npy files of a graph, and the device to load them to."""

    folder: str
    device: torch.device


class Subgraph(NamedTuple):
    nodes: Tensor
    """Global ids, the seeds first."""
    num_edges: int
    edges: Any
    """In the library's own form."""


Draw = Callable[[Tensor], Subgraph]


@cache
def load(files: Files, name: str, dtype: str | None = None) -> Tensor:
    """Converted by NumPy, so that every contender's graph lies in the same kind of pages."""
    return torch.from_numpy(np.asarray(np.load(f"{files.folder}/{name}.npy"), dtype)).to(files.device)


def sampling(seeds: Tensor, adapter: str, folder: str, form: str, gather: str = "", **options: Any) -> Stream:
    """Draw, and with `gather` also read the features: into a "new" tensor or a "reused" one.

    The last word of `form` is the type of ids, which the seeds get outside the timing.
    """
    files = Files(folder, seeds.device)
    draw = resolve_name(adapter)(files, form=form, **options)
    seeds = seeds.to(getattr(torch, form.split()[-1]))
    return _stream(draw, seeds, gatherer(files, gather) if gather else lambda nodes: None)


def stepping(seeds: Tensor, adapter: str, folder: str, **options: Any) -> Stream:
    """For an adapter that does a whole step of training itself."""
    return _stream(resolve_name(adapter)(Files(folder, seeds.device), **options), seeds, lambda nodes: None)


def _stream(draw: Draw, seeds: Tensor, read: Callable[[Tensor], Tensor | None]) -> Stream:
    """As in a user's loop, a batch and its features are held until the next one is made."""
    for row in cycle(seeds.unbind()):
        held = (batch := draw(row)), read(batch.nodes)  # noqa: F841
        yield batch.nodes.shape[0], batch.num_edges, 1


def gatherer(files: Files, memory: str) -> Callable[[Tensor], Tensor]:
    x = load(files, "x")
    if memory == "new":
        return partial(x.index_select, 0)
    buffers = _buffers(files)
    return lambda nodes: torch.index_select(x, 0, nodes, out=next(buffers)[: nodes.shape[0]])


@cache
def _buffers(files: Files) -> Iterator[Tensor]:
    """Two in turn, since the previous batch is still held. Only the rows that are written take up memory."""
    like = load(files, "x").numpy()
    return cycle([torch.from_numpy(np.empty_like(like)) for _ in range(2)])


def hop_by_hop(fanouts: list[Any], hop: Callable[[Tensor, Tensor, Any], tuple[Tensor, Tensor, Tensor]]) -> Draw:
    """Expands each node once, as we and PyG do. The edges are each hop's offsets and local sources.

    `hop(frontier, nodes, fanout)` returns those two, after `nodes` with the new ones appended.
    """

    def draw(seeds: Tensor) -> Subgraph:
        nodes, expanded, hops = seeds, 0, []
        for fanout in fanouts:
            frontier, expanded = nodes[expanded:], nodes.shape[0]
            nodes, offsets, sources = hop(frontier, nodes, fanout)
            hops.append((offsets, sources))
        return Subgraph(nodes, sum(sources.shape[0] for _, sources in hops), hops)

    return draw
