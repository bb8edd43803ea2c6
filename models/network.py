"""A stack of layers, with its sampled pass and its uses of the exact one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Any, cast

import torch
from torch import Tensor, nn

from thanos_gnn.kernels import checks
from thanos_gnn.models.block import Block, as_batch, check_plain
from thanos_gnn.models.dropout import relu_dropout
from thanos_gnn.models.history import History
from thanos_gnn.models.layer import Layer
from thanos_gnn.models.layerwise import Layerwise, Rowwise, Watcher
from thanos_gnn.models.linear import Aggregation, LinearLayer
from thanos_gnn.models.sparse import drop
from thanos_gnn.sampler import Batch, Features, Graph, support
from thanos_gnn.sampler.batch import Attention
from thanos_gnn.sampler.seeds import as_ids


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
    edge_channels = 0
    """The width of the `edge_attr` that its layers read."""
    watcher: Watcher | None = None
    """It is given the blocks of each exact pass, as to show a progress bar."""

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
            self._batch_channels = self._first_linear().aggregated_channels

    @property
    def layers(self) -> list[Layer]:
        """One for each hop."""
        return cast("list[Layer]", list(self.convs))

    def embed(self, x: Tensor, noisy: bool = False) -> Tensor:
        """The first layer's input, from features. It is `noisy` in training, by `input_dropout`."""
        return cast(Tensor, drop(x, self.input_dropout, noisy))

    def readout(self, out: Tensor) -> Tensor:
        """Logits from the last layer's output."""
        return out

    def forward(
        self,
        x: Tensor,
        batch: Any,
        return_messages: bool = False,
        history: History | None = None,
        edge_attr: Tensor | None = None,
    ) -> Any:
        """A row of logits for each seed, from a row of `x` for each node of a sampler's or a loader's `batch`.

        With `return_messages`, also the (h, edge_weight) that the sampler's `update` takes. With a `history`,
        each layer samples only the change since its stored messages, and the layers may outnumber the hops.
        A model with `edge_channels` takes a row of `edge_attr` for each edge of the batch.
        """
        batch = as_batch(batch)
        self._check_batch(x, batch, history, edge_attr)
        batch, layers = batch.to(x.device), self.layers
        whole = Block.of_batch(batch, edge_attr) if history is None else history._block_of(batch)
        h, messages = self.embed(x, self.training), None
        for depth, layer in enumerate(layers):
            if depth and layer.takes_relu:
                h = relu_dropout(h, self.dropout, self.training)
            # The first layer takes every hop, even one too many, so that every edge has a message.
            hops = len(layers) - depth if depth else max(self.num_hops, len(batch.num_sampled_edges))
            if self.exact_first_layer and not depth:
                h, found = cast(LinearLayer, layer).from_aggregated(h, whole)
            elif history is None:
                h, found = layer(h, whole.first_hops(batch, hops) if depth else whole)
            else:
                block, found = whole.first_hops(batch, hops), None
                h = layer.in_steps(h, block, partial(history._missed, depth, layer.gather, block, batch, self.training))
            if not depth and not (self.training and self.input_dropout):
                messages = found
        logits = self.readout(h[: batch.num_sampled_nodes[0]])
        if not return_messages:
            return logits
        with torch.no_grad():
            if messages is None:  # they are taken without dropout, and without history
                first: Any = layers[0]
                messages = (first.from_aggregated if self.exact_first_layer else first)(self.embed(x), whole)[1]
            return logits, messages()

    def inference(
        self,
        x: Tensor | Features,
        graph: Graph,
        backend: str = "auto",
        return_hidden: bool = False,
        attention: Attention | None = None,
        nodes: Any = None,
        precomputed: bool = False,
    ) -> Any:
        """Exact logits, layer by layer and without dropout, on the device of `x`.

        They are every node's, or those of the ids or mask `nodes`, and then only what those depend on is computed.
        With `return_hidden`, the last hidden layer comes before them; a network of one layer has only its logits.
        `attention` is the sampler's. If `x` is `precomputed`, the first layer's sums are not taken again.

        Beyond a few [N, hidden] tensors on that device, memory is bounded whatever the number of edges. Beside a mapped
        graph, those on the host are temporary files. On a partitioned graph all ranks call this together, with the
        same `nodes`; without those, each gets the rows of its own.
        """
        rows, layers, before = self._start(x, graph, precomputed)
        ids = None if nodes is None else as_ids(nodes, graph)
        with self._exactly(graph, backend, attention) as exact:
            if return_hidden and self.last_hidden is not None:
                cut, activation = self.last_hidden[0] - precomputed, self.last_hidden[1]
                hidden = exact.through(layers[:cut], rows, before, activation)
                tables = [hidden, exact.through(layers[cut:], hidden, after=self.readout, nodes=ids)]
            else:
                tables = [exact.through(layers, rows, before, self.readout, ids)] * (1 + return_hidden)
        if ids is not None:
            tables = [Features(table, table.device, graph=graph, backend="torch").collect(ids) for table in tables]
        return tuple(tables) if return_hidden else tables[0]

    @property
    def last_hidden(self) -> tuple[int, Rowwise] | None:
        """How many of the `layers` lead to the last hidden one, and what turns their output into that."""
        return (len(self.layers) - self.hops_per_layer, Tensor.relu_) if self.num_layers > 1 else None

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
        sums, rows = Aggregation(self._first_linear().weighting), self._held_rows(x, graph, self.in_channels)
        with self._exactly(graph, backend, attention) as exact:
            return exact.through([sums], rows, after=lambda out: out.to(dtype or rows.dtype))

    def remember(
        self, x: Tensor | Features, history: History, backend: str = "auto", attention: Attention | None = None
    ) -> Tensor:
        """Renew `history` by one exact pass, which also gives every node's logits.

        `x` is all that `forward` takes rows of, in any floating type.
        """
        rows, layers, before = self._start(x, history.graph, self.exact_first_layer)

        def record(depth: int, messages: Tensor) -> Callable[[slice, Tensor], None]:
            return history._renewed(depth + self.exact_first_layer, attention, messages)

        with self._exactly(history.graph, backend, attention) as exact:
            return exact.through(layers, rows, before, self.readout, record=record)

    def _start(self, x: Any, graph: Graph, precomputed: bool) -> tuple[Tensor, list[Layer], Rowwise]:
        """For an exact pass: this rank's rows, the layers that remain, and the way from the rows to the first."""
        if not precomputed:
            return self._held_rows(x, graph, self.in_channels), self.layers, self.embed
        first, rest = self._first_linear(), self.layers[1:]
        rows = self._held_rows(x, graph, first.aggregated_channels)
        return rows, rest, (lambda sums: first.dense(sums).relu_()) if rest else first.dense

    @contextmanager
    def _exactly(self, graph: Graph, backend: str, attention: Attention | None) -> Iterator[Layerwise]:
        """The exact pass, with neither gradients nor dropout."""
        was_training, width = self.training, max(self.hidden_channels, self.out_channels)
        self.eval()
        try:
            with torch.no_grad():
                yield Layerwise(graph, next(self.parameters()), width, backend, attention, self.watcher)
        finally:
            self.train(was_training)

    def _first_linear(self) -> LinearLayer:
        support.check(support.EXACT_FIRST_LAYER, self.part)
        return cast(LinearLayer, self.layers[0])

    def _held_rows(self, x: Any, graph: Graph, width: int) -> Tensor:
        check_plain(graph, self.part.name)
        if self.edge_channels:
            raise ValueError("an exact pass reads no edge_attr; score a model that has edge_channels on batches")
        x = graph.store.held_rows(x.x if isinstance(x, Features) else x)
        _check_shape(x, len(x), width, "graph")
        return x

    def _check_batch(self, x: Tensor, batch: Batch, history: History | None, edge_attr: Tensor | None) -> None:
        check_plain(batch.graph, self.part.name)
        _check_shape(x, batch.nodes.shape[0], self._batch_channels, "batch")
        if self.edge_channels and history is not None:
            raise ValueError("a history stores no edge_attr, so it cannot go with edge_channels")
        if self.edge_channels or edge_attr is not None:
            shape = None if edge_attr is None else list(edge_attr.shape)
            if shape != (wanted := [batch.sources.shape[0], self.edge_channels]):
                raise ValueError(f"edge_attr must have shape {wanted}, the batch's edges by edge_channels; got {shape}")
        if self.exact_first_layer and batch.excludes:  # the sums hold the very edges that it leaves out
            support.check(support.EXACT_FIRST_LAYER, support.EXCLUDED)
        hops = len(batch.num_sampled_edges)
        if self.num_hops > hops and batch.num_sampled_nodes[-1] and history is None:
            raise ValueError(
                f"this model needs {self.num_hops} hops, one fan-out for each, or a history; the batch has {hops}"
            )


class LinearNetwork(Network):
    """One of `LinearLayer`s, which may have an exact first layer."""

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
