"""A stack of layers, with its sampled pass and its uses of the exact one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, cast

import torch
from torch import Tensor, nn

from thanos_gnn.kernels import checks
from thanos_gnn.models.block import Block, check_plain
from thanos_gnn.models.dropout import dropout, relu_dropout
from thanos_gnn.models.history import History
from thanos_gnn.models.layer import Layer, Messages
from thanos_gnn.models.layerwise import Layerwise, Rowwise, unchanged
from thanos_gnn.models.linear import LinearLayer
from thanos_gnn.sampler import Batch, Features, Graph, support
from thanos_gnn.sampler.batch import Attention

_ROWS_AT_ONCE = 2**11
"""Few enough that their hidden layer stays in a CPU's cache."""


class Network(nn.Module):
    """Layers with ReLU and dropout between them. `layer(inputs, outputs, is_last)` builds each.

    With `exact_first_layer`, `forward` takes rows of `precompute(x, graph)` in place of `x`, and a batch needs one
    hop less. `inference` takes `x` either way.
    """

    part = support.Part("this model", support.Need.ONE_TYPE, denies=support.Need.LINEAR_LAYERS)
    """What it goes with. Unless that denies linear layers, all its layers are `LinearLayer`s."""
    capturable = False
    """Whether a CUDA graph may record its step on static batches."""
    hops_per_layer = 1

    def __init__(
        self,
        layer: Callable[[int, int, bool], Layer],
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int,
        dropout: float,
        input_dropout: float,
        exact_first_layer: bool = False,
    ) -> None:
        super().__init__()
        self.in_channels = checks.whole_number("in_channels", in_channels, 1)
        self.hidden_channels = checks.whole_number("hidden_channels", hidden_channels, 1)
        self.num_layers = checks.whole_number("num_layers", num_layers, 1)
        self.exact_first_layer = exact_first_layer
        self.num_hops = num_layers * self.hops_per_layer - exact_first_layer
        self.out_channels = checks.whole_number("out_channels", out_channels, 1)
        self.dropout = checks.rate("dropout", dropout)
        self.input_dropout = checks.rate("input_dropout", input_dropout)
        widths = [in_channels, *[hidden_channels] * (num_layers - 1), out_channels]
        self.convs = nn.ModuleList(layer(*pair, i == num_layers - 1) for i, pair in enumerate(pairwise(widths)))
        self._batch_channels = in_channels
        """Of the rows that `forward` takes."""
        if exact_first_layer:
            self._batch_channels = self._linear_layers(support.EXACT_FIRST_LAYER)[0].aggregated_channels

    @property
    def layers(self) -> list[Layer]:
        """One for each hop."""
        return cast("list[Layer]", list(self.convs))

    def readout(self, out: Tensor) -> Tensor:
        """Logits from the last layer's output."""
        return out

    def forward(self, x: Tensor, batch: Batch, return_messages: bool = False, history: History | None = None) -> Any:
        """A row of logits for each seed, from a row of `x` for each of `batch.nodes`.

        With `return_messages`, also the (h, edge_weight) that the sampler's `update` takes. With a `history`,
        each layer samples only the change since its stored messages, which a step in training mode then renews.
        """
        self._check_batch(x, batch)
        batch = batch.to(x.device)
        layers = self.layers if history is None else self._linear_layers(support.HISTORY)
        whole = Block.of_batch(batch) if history is None else history._block_of(batch)
        # A history stores messages without dropout, so for its sake such rows go through the layers beside `h`.
        h, undropped = dropout(x, self.input_dropout, self.training), x
        for depth, layer in enumerate(layers):
            if depth and layer.takes_relu:
                apart = history is not None and (undropped is not h or (self.training and self.dropout > 0))
                h = relu_dropout(h, self.dropout, self.training)
                undropped = undropped.detach().relu() if apart else h
            # The first layer takes every hop, even one too many, so that every edge has a message.
            block = whole.first_hops(batch, len(layers) - depth) if depth else whole
            run = self._bound(layer, depth, block, batch, history, undropped)
            out, messages = run(h)
            if not depth:
                first_run, first_messages = run, messages if h is x else None
            if history is None or undropped is h or depth == len(layers) - 1:
                undropped = out
            else:
                with torch.no_grad():
                    undropped, _ = run(undropped)
            h = out
        logits = self.readout(h[: batch.num_sampled_nodes[0]])
        if not return_messages:
            return logits
        with torch.no_grad():
            return logits, (first_run(x)[1] if first_messages is None else first_messages)()

    def _bound(
        self, layer: Any, depth: int, block: Block, batch: Batch, history: History | None, undropped: Tensor
    ) -> Callable[[Tensor], tuple[Tensor, Messages]]:
        """The layer as a function of its input alone. A `history` is read and renewed here, once."""
        if self.exact_first_layer and not depth:
            return lambda rows: layer.from_aggregated(rows, block)
        if history is None:
            return lambda rows: layer(rows, block)
        with torch.no_grad():
            sent = layer.sent(undropped, block.degrees[: undropped.shape[0]])
        sums = history._missed(depth, sent, block, batch, remember=self.training)
        missed = layer.weighting.at_targets(sums, block.degrees[block.target_rows]).to(undropped.dtype)
        return lambda rows: layer(rows, block, missed)

    def inference(
        self,
        x: Tensor | Features,
        graph: Graph,
        backend: str = "auto",
        return_hidden: bool = False,
        attention: Attention | None = None,
    ) -> Any:
        """Every node's exact logits, layer by layer and without dropout, on the device of `x`.

        With `return_hidden`, the last hidden layer comes before them; a network of one layer has only its logits.
        `attention` is the sampler's. Beyond a few [N, hidden] tensors on that device, memory is bounded whatever the
        number of edges. Beside a mapped graph, those on the host are temporary files. On a partitioned graph all ranks
        call this together, and each gets the rows of its own nodes.
        """
        rows, layers, last = self._held_rows(x, graph, self.in_channels), self.layers, -self.hops_per_layer
        with self._exactly(graph, backend, attention) as exact:
            if return_hidden and self.num_layers > 1:
                hidden = exact.through(layers[:last], rows, after=Tensor.relu_)
                return hidden, exact.through(layers[last:], hidden, after=self.readout)
            logits = exact.through(layers, rows, after=self.readout)
        return (logits, logits) if return_hidden else logits

    def precompute(
        self,
        x: Tensor | Features,
        graph: Graph,
        backend: str = "auto",
        attention: Attention | None = None,
        dtype: torch.dtype | None = None,
    ) -> Tensor:
        """What an exact first layer takes for the whole graph, on the device of `x`: for GCN, Âx."""
        if graph.times is not None:  # the sums would show a batch its future
            support.check(support.EXACT_FIRST_LAYER, support.TIMES)
        first, rows = self._linear_layers(support.EXACT_FIRST_LAYER)[0], self._held_rows(x, graph, self.in_channels)
        with self._exactly(graph, backend, attention) as exact:
            widened = exact.map(unchanged, rows)
            return exact.propagate(first.aggregate, widened, lambda sums: sums.to(dtype or rows.dtype))

    def remember(
        self, x: Tensor | Features, history: History, backend: str = "auto", attention: Attention | None = None
    ) -> None:
        """Store every node's exact messages. `x` is all that `forward` takes rows of, in any floating type."""
        graph, layers, first = history.graph, self._linear_layers(support.HISTORY), int(self.exact_first_layer)
        rows = self._held_rows(x, graph, self._batch_channels)
        before: Rowwise = (lambda sums: layers[0].dense(sums).relu_()) if first else unchanged
        with self._exactly(graph, backend, attention) as exact:
            for depth, layer in enumerate(layers[first:], first):
                for start in range(0, len(rows), _ROWS_AT_ONCE):
                    nodes = slice(start, start + _ROWS_AT_ONCE)
                    history.store(layer.sent(before(rows[nodes].to(exact.weight)), graph.degrees[nodes]), depth, nodes)
                if layer is not layers[-1]:
                    rows, before = exact.through([layer], rows, before, Tensor.relu_), unchanged

    @contextmanager
    def _exactly(self, graph: Graph, backend: str, attention: Attention | None) -> Iterator[Layerwise]:
        """The exact pass, with neither gradients nor dropout."""
        was_training, width = self.training, max(self.hidden_channels, self.out_channels)
        self.eval()
        try:
            with torch.no_grad():
                yield Layerwise(graph, next(self.parameters()), width, backend, attention)
        finally:
            self.train(was_training)

    def _linear_layers(self, needed_by: support.Part) -> list[LinearLayer]:
        support.check(needed_by, self.part)
        return cast("list[LinearLayer]", self.layers)

    def _held_rows(self, x: Any, graph: Graph, width: int) -> Tensor:
        check_plain(graph, self.part.name)
        x = graph.store.held_rows(x.x if isinstance(x, Features) else x)
        _check_shape(x, len(x), width, "graph")
        return x

    def _check_batch(self, x: Tensor, batch: Batch) -> None:
        check_plain(batch.graph, self.part.name)
        _check_shape(x, batch.nodes.shape[0], self._batch_channels, "batch")
        if self.exact_first_layer and batch.excludes:  # the sums hold the very edges that it leaves out
            support.check(support.EXACT_FIRST_LAYER, support.EXCLUDED)
        hops = len(batch.num_sampled_edges)
        if self.num_hops > hops and batch.num_sampled_nodes[-1]:
            raise ValueError(f"this model needs {self.num_hops} hops, one fan-out for each; the batch has {hops}")


class LinearNetwork(Network):
    """One of `LinearLayer`s, and so with history and an exact first layer."""

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int,
        dropout: float = 0.0,
        input_dropout: float = 0.0,
        exact_first_layer: bool = False,
    ) -> None:
        sizes = in_channels, hidden_channels, num_layers, out_channels
        super().__init__(self._layer, *sizes, dropout, input_dropout, exact_first_layer)

    def _layer(self, inputs: int, outputs: int, is_last: bool) -> LinearLayer:
        raise NotImplementedError


def _check_shape(x: Tensor, rows: int, width: int, whole: str) -> None:
    if x.shape != (rows, width):
        raise ValueError(
            f"x must have shape [{rows}, {width}], a row for each node of the {whole}; got {list(x.shape)}"
        )
