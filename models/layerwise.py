"""The exact pass: over a graph a layer at a time, and within that a block of rows at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from thanos_gnn.models.block import Block
from thanos_gnn.models.layer import Layer
from thanos_gnn.sampler import Features, Graph
from thanos_gnn.sampler.batch import Attention

Rowwise = Callable[[Tensor], Tensor]
Watcher = Callable[[Iterable[Block], str], Iterable[Block]]
"""Passes on the blocks of the named layer, and may show how far they have come."""
Recorder = Callable[[int, Tensor], Callable[[slice, Tensor], None]]
"""Takes a layer's place and all its messages. What it returns then takes what each run of rows has gathered."""

_Parts = tuple[Any, Tensor | None]
"""Of some nodes, what they send to a layer and what they keep; or at the end, their outputs and None."""
_Onward = Callable[[Tensor, Tensor], _Parts]
"""From rows and their nodes' degrees."""

_VALUES_AT_ONCE = 2**26
_EDGES_TRACED_AT_ONCE = 2**22
_NEARLY_ALL = 0.85
"""Beyond this share of the nodes, it costs more to pick them out than to compute the rest."""


def unchanged(rows: Tensor) -> Tensor:
    return rows


@dataclass(frozen=True)
class Layerwise:
    """A table has a row for each node that this rank holds, and stays on the device of the one that it came from.

    The work is done where `weight` is, and in its type. All ranks that share a graph take each step together.
    """

    graph: Graph
    weight: Tensor
    width: int
    """Of the widest rows, which decides how many are taken at a time."""
    backend: str
    attention: Attention | None
    watcher: Watcher | None = None

    def through(
        self,
        layers: Sequence[Layer],
        x: Any,
        before: Rowwise = unchanged,
        after: Rowwise = unchanged,
        nodes: Tensor | None = None,
        record: Recorder | None = None,
    ) -> Tensor:
        """`after` of the last layer's output, where the first takes `before` of `x`.

        An output goes straight into the next layer's messages, so only those are stored. With `nodes`, just what they
        depend on is computed, and other rows of the result mean nothing.
        """
        onward: list[_Onward] = [partial(_entering, layer, depth > 0) for depth, layer in enumerate(layers)]
        onward.append(lambda rows, _: (after(rows), None))
        needed = self._needed(nodes, len(layers))
        parts = self._begin(lambda rows, degrees: onward[0](before(rows), degrees), x, needed[0])
        for depth, layer in enumerate(layers):
            note = None if record is None else record(depth, parts[0])
            mask = needed[depth + 1]
            blocks: Iterable[Block] = Block.covering(self.graph, self._budget, self.backend, self.attention, mask)
            if self.watcher is not None:
                blocks = self.watcher(blocks, f"layer {depth + 1} of {len(layers)}")
            parts = self._tables(self._hop(layer, blocks, *parts, onward[depth + 1], mask, note), parts[0].device)
        return parts[0]

    def _needed(self, nodes: Tensor | None, hops: int) -> list[Tensor | None]:
        """A mask of the nodes for each layer's input, and for the last one's output. None stands for all."""
        graph, masks = self.graph, []
        if nodes is not None:
            mask = torch.zeros(graph.num_nodes, dtype=torch.bool, device=graph.device)
            mask[nodes] = True
            while mask.count_nonzero() <= _NEARLY_ALL * len(mask):
                masks.append(mask)
                if len(masks) > hops:
                    break
                reached = mask.clone()
                for block in Block.covering(graph, _EDGES_TRACED_AT_ONCE, self.backend, wanted=mask):
                    reached[block.sources] = True
                mask = graph.store.largest(reached.byte()).bool()
        return [*[None] * (hops + 1 - len(masks)), *reversed(masks)]

    def _begin(self, onward: _Onward, x: Any, mask: Tensor | None) -> _Parts:
        """`onward` of the rows of `x`, which are widened first if they have 16 bits."""
        held, step = self.graph.store.nodes, self._budget // 16 + 1
        degrees = self.graph.degrees[held].to(x.device)
        if not isinstance(x, Tensor):  # a stand-in for one, such as sparse rows, cannot be cut
            return onward(x, degrees)
        probe = x[:1].to(self.weight.device)
        if x.dtype == self.weight.dtype and x.is_contiguous():
            sent, kept = onward(probe, degrees[:1].to(probe.device))
            if sent is probe and kept is None:
                return x, None

        def runs() -> Iterator[tuple[Any, _Parts]]:
            for first in range(0, max(len(x), 1), step):
                rows: Any = slice(first, first + step)
                if mask is not None:
                    rows = (mask[held][rows].nonzero().flatten() + first).to(x.device)
                yield rows, onward(x[rows].to(self.weight), degrees[rows].to(probe.device))

        return self._tables(runs(), x.device)

    def _hop(
        self,
        layer: Layer,
        blocks: Iterable[Block],
        messages: Tensor,
        kept: Tensor | None,
        onward: _Onward,
        mask: Tensor | None,
        note: Callable[[slice, Tensor], None] | None,
    ) -> Iterator[tuple[Any, _Parts]]:
        """`onward` of the `layer`'s output, with the places of its rows among those that are held."""
        graph, device, shift = self.graph, self.weight.device, self.graph.store.nodes.start
        backend = self.backend if device == graph.device else "auto"
        table = Features(messages, device, 0, graph=graph, backend=backend, pin=False)
        for block in blocks:
            nodes, sent = block.target_rows, table.direct
            if sent is None or device != graph.device:
                read, block = block.compact(device)
                sent = table.read(read)
            gathered = layer.gather(sent, block)
            if note is not None:
                note(nodes, gathered)
            rows: Any = slice(nodes.start - shift, nodes.stop - shift)
            own = [gathered, sent[block.target_rows], block.degrees[block.target_rows]]
            if mask is not None:
                places = mask[nodes].to(device).nonzero().flatten()
                own = [part.index_select(0, places) for part in own]
                rows = (places + rows.start).to(messages.device)
            gathered, sent, degrees = own
            out = layer.finish(gathered, sent, None if kept is None else kept[rows].to(device), degrees)
            yield rows, onward(out, degrees)

    def _tables(self, runs: Iterable[tuple[Any, _Parts]], device: torch.device) -> _Parts:
        tables: list[Any] = []
        for rows, parts in runs:
            tables = tables or [
                None if part is None else self.graph.store.table(*part.shape[1:], dtype=part.dtype, device=device)
                for part in parts
            ]
            for table, part in zip(tables, parts, strict=True):
                if part is not None:
                    table[rows] = part.to(device)
        return tables[0], tables[1]

    @property
    def _budget(self) -> int:
        """The most rows and edges at a time."""
        return max(_VALUES_AT_ONCE // self.width, 1)


def _entering(layer: Layer, follows_another: bool, rows: Tensor, degrees: Tensor) -> _Parts:
    rows = rows.relu_() if follows_another and layer.takes_relu else rows
    return layer.send(rows, degrees), layer.keep(rows)
