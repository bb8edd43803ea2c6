"""The exact pass: over a whole graph a layer at a time, and within that a block of rows at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor

from thanos_gnn.models.block import Block
from thanos_gnn.models.layer import Layer
from thanos_gnn.sampler import Features, Graph
from thanos_gnn.sampler.batch import Attention

Rowwise = Callable[[Tensor], Tensor]

_VALUES_AT_ONCE = 2**24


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

    def through(
        self, layers: Sequence[Layer], x: Tensor, before: Rowwise = unchanged, after: Rowwise = unchanged
    ) -> Tensor:
        """`after` of the last layer's output, where the first takes `before` of `x`.

        An output goes straight into the next layer's projection, so only projections are stored.
        """
        x = self.map(lambda rows: layers[0].project(before(rows)), x)
        thens: list[Rowwise] = [*(partial(_projected, layer) for layer in layers[1:]), after]
        for layer, then in zip(layers, thens, strict=True):
            x = self.propagate(layer.propagate, x, then)
        return x

    def map(self, function: Rowwise, x: Any) -> Tensor:
        """`function` of each row of `x`, which is widened first if it has 16 bits."""
        if not isinstance(x, Tensor):  # a stand-in for one, such as sparse rows, cannot be cut
            return function(x)
        store, step, device = self.graph.store, self._budget // 4 + 1, self.weight.device
        if x.element_size() < self.weight.element_size():
            return store.joined((function(rows.to(self.weight)) for rows in x.split(step)), x.device)
        runs = store.runs(x, step, device)
        if len(runs) > 1 and function(probe := x[:1].to(device)) is probe:
            return x
        return store.joined((function(rows.to(self.weight)) for rows in runs), x.device)

    def propagate(self, layer: Callable[[Tensor, Block], Tensor], x: Tensor, then: Rowwise) -> Tensor:
        """`then` of the `layer`'s output, which is itself never stored."""
        graph, device = self.graph, self.weight.device
        table = Features(
            x, device, 0, graph=graph, backend=self.backend if device == graph.device else "auto", pin=False
        )

        def output(block: Block) -> Tensor:
            if table.direct is not None and device == graph.device:
                return then(layer(table.direct, block))
            nodes, block = block.compact(device)
            return then(layer(table.read(nodes), block))

        blocks = Block.covering(graph, self._budget, self.backend, self.attention)
        return graph.store.joined(map(output, blocks), x.device)

    @property
    def _budget(self) -> int:
        """The most rows and edges at a time."""
        return max(_VALUES_AT_ONCE // self.width, 1)


def _projected(layer: Layer, rows: Tensor) -> Tensor:
    """From the output of the layer before."""
    return layer.project(rows.relu_() if layer.takes_relu else rows)
