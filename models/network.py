"""A stack of layers: the sampled forward pass, and exact inference over a whole graph."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, cast

import torch
from torch import Tensor, nn

from thanos_gnn.kernels import checks
from thanos_gnn.models.block import Block, check_plain
from thanos_gnn.models.dropout import dropout, relu_dropout
from thanos_gnn.models.history import History
from thanos_gnn.models.sweep import Rowwise, Sweep
from thanos_gnn.sampler import Batch, Features, Graph
from thanos_gnn.sampler.batch import Attention

_VALUES_AT_ONCE = 2**24
_ROWS_AT_ONCE = 2**11
"""Few enough that their hidden layer stays in a CPU's cache."""


class Layer(nn.Module):
    """`forward` equals `propagate` after `project`. Inference projects each node once, however many read it."""

    def project(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def propagate(self, projected: Tensor, block: Block) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor, block: Block) -> tuple[Tensor, Callable[[], tuple[Tensor, Tensor]]]:
        """The targets' output, and a function that gives the messages (h, edge_weight) if they are wanted."""
        raise NotImplementedError

    def sent(self, projected: Tensor, degrees: Tensor) -> Tensor:
        """For a `History`: what each node adds to its neighbours' sums. Only a layer that is linear in those has it."""
        raise ValueError(f"history cannot go with a {type(self).__name__}, whose output is not linear in one sum")

    def received(self, sums: Tensor, degrees: Tensor) -> Tensor:
        """Sums of `sent`, with the targets' own part of each edge's coefficient."""
        return sums

    def corrected(self, x: Tensor, block: Block, missed: Tensor) -> Tensor:
        """The targets' output, with what was `received` of a `History` added to the estimate."""
        return self.propagate(self.project(x), block.adding(missed))

    def aggregated(self, x: Tensor, block: Block) -> Tensor:
        """For an exact first layer: all that it needs of the targets' neighbourhoods."""
        raise ValueError(f"a {type(self).__name__} cannot be an exact first layer")

    def from_aggregated(self, rows: Tensor, block: Block | None) -> tuple[Tensor, Callable[[], tuple[Tensor, Tensor]]]:
        """As `forward`, from rows of `aggregated`. The `block` is needed only for the messages."""
        raise NotImplementedError


def _project_after_relu(layer: Layer, rows: Tensor) -> Tensor:
    return layer.project(rows.relu_())


class Network(nn.Module):
    """Layers with ReLU and dropout between them. `layer(inputs, outputs, is_last)` builds each.

    With `exact_first_layer`, `forward` takes rows of `precompute(x, graph)` in place of `x`, and a batch needs one
    hop less. `inference` takes `x` either way.
    """

    exact_first_layer = False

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
        self.num_hops = num_layers - exact_first_layer
        self.out_channels = checks.whole_number("out_channels", out_channels, 1)
        self.dropout = checks.rate("dropout", dropout)
        self.input_dropout = checks.rate("input_dropout", input_dropout)
        widths = [in_channels, *[hidden_channels] * (num_layers - 1), out_channels]
        self.convs = nn.ModuleList(layer(*pair, i == num_layers - 1) for i, pair in enumerate(pairwise(widths)))

    @property
    def layers(self) -> list[Layer]:
        return cast("list[Layer]", list(self.convs))

    def forward(self, x: Tensor, batch: Batch, return_messages: bool = False, history: History | None = None) -> Any:
        """A row of logits for each seed, from a row of `x` for each of `batch.nodes`.

        With `return_messages`, also the (h, edge_weight) that the sampler's `update` takes. With a `history`,
        each layer samples only the change since its stored messages, which a step in training mode then renews.
        """
        self._check_inputs(x, batch.graph, batch.nodes.shape[0], "batch", self._width)
        batch = batch.to(x.device)
        hops = len(batch.num_sampled_edges)
        if self.num_hops > hops and batch.num_sampled_nodes[-1]:
            raise ValueError(f"this model needs {self.num_hops} hops, one fan-out for each; the batch has {hops}")
        # The first layer takes every hop, even one too many, so that every edge has a message.
        block = Block.of_batch(batch) if history is None else history._block_of(batch)
        dropped = dropout(x, self.input_dropout, self.training)
        if history is None:
            out, messages = self._first_layer(dropped, block)
            logits = self._upper_layers(out, block, batch)
        else:
            logits, messages = self._with_history(dropped, x, block, batch, history), None
        if not return_messages:
            return logits
        with torch.no_grad():
            return logits, (messages if messages and dropped is x else self._first_layer(x, block)[1])()

    def _first_layer(self, x: Tensor, block: Block) -> tuple[Tensor, Callable[[], tuple[Tensor, Tensor]]]:
        return self.layers[0].from_aggregated(x, block) if self.exact_first_layer else self.layers[0](x, block)

    def _first_output(self, x: Tensor, block: Block) -> Tensor:
        return self._first_layer(x, block)[0]

    @property
    def _width(self) -> int:
        """Of the rows that `forward` takes."""
        return self.in_channels

    def _with_history(self, x: Tensor, calm: Tensor, block: Block, batch: Batch, history: History) -> Tensor:
        """`calm` is `x` without dropout. It goes through the layers beside `x`, since its messages are stored."""

        for depth, layer in enumerate(self.layers):
            if depth:
                was_calm, x = calm is x, relu_dropout(x, self.dropout, self.training)
                calm = x if was_calm and not (self.training and self.dropout) else calm.detach().relu()
            if self.exact_first_layer and not depth:
                step = partial(self._first_output, block=block)
            else:
                part = block.first_hops(batch, self.num_layers - depth)
                with torch.no_grad():
                    sent = layer.sent(layer.project(calm), part.degrees[: calm.shape[0]])
                missed = history._missed(depth, sent, part, batch, self.training)
                step = partial(layer.corrected, block=part, missed=layer.received(missed, part.degrees[part.own]))
            same, x = calm is x or depth == self.num_layers - 1, step(x)
            with torch.no_grad():
                calm = x if same else step(calm)
        return x[: batch.num_sampled_nodes[0]]

    def _upper_layers(self, out: Tensor, block: Block, batch: Batch) -> Tensor:
        """The seeds' logits from the first layer's output. `block` is that of the whole `batch`."""
        for depth, layer in enumerate(self.layers[1:], 1):
            out = relu_dropout(out, self.dropout, self.training)
            out, _ = layer(out, block.first_hops(batch, self.num_layers - depth))
        return out[: batch.num_sampled_nodes[0]]

    @torch.no_grad()
    def inference(
        self,
        x: Tensor,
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
        x, sweep = self._own_inputs(x, graph, self.in_channels), self._sweep(graph, backend, attention)
        was_training, hidden = self.training, None
        self.eval()
        try:
            x = sweep.map(self.layers[0].project, x)
            for layer, following in pairwise(self.layers):
                if return_hidden and following is self.layers[-1]:
                    hidden = self._exact_layer(layer, x, sweep, Tensor.relu_)
                    x = sweep.map(following.project, hidden)
                else:
                    x = self._exact_layer(layer, x, sweep, partial(_project_after_relu, following))
            logits = self._exact_layer(self.layers[-1], x, sweep, self._readout)
        finally:
            self.train(was_training)
        return (logits if hidden is None else hidden, logits) if return_hidden else logits

    @torch.no_grad()
    def precompute(
        self,
        x: Tensor,
        graph: Graph,
        backend: str = "auto",
        attention: Attention | None = None,
        dtype: torch.dtype | None = None,
    ) -> Tensor:
        """What an exact first layer takes for the whole graph, on the device of `x`: for GCN, Âx."""
        x, sweep = self._own_inputs(x, graph, self.in_channels), self._sweep(graph, backend, attention)
        wide = sweep.map(lambda rows: rows, x)
        return sweep.propagate(self.layers[0].aggregated, wide, lambda rows: rows.to(dtype or x.dtype))

    @torch.no_grad()
    def remember(self, x: Tensor, history: History, backend: str = "auto", attention: Attention | None = None) -> None:
        """Store every node's exact messages. `x` is all that `forward` takes rows of, in any floating type."""
        graph, first = history.graph, int(self.exact_first_layer)
        x, sweep = self._own_inputs(x, graph, self._width), self._sweep(graph, backend, attention)

        def project(rows: Tensor, depth: int) -> Tensor:
            rows = rows.to(sweep.weight)
            if first and depth == 1:
                rows = self.layers[0].from_aggregated(rows, None)[0].relu_()
            return self.layers[depth].project(rows)

        for depth, layer in enumerate(self.layers[first:], first):
            for start in range(0, len(x), _ROWS_AT_ONCE):
                nodes = slice(start, start + _ROWS_AT_ONCE)
                history.store(layer.sent(project(x[nodes], depth), graph.degrees[nodes]), depth, nodes)
            if depth < self.num_layers - 1:
                x = sweep.propagate(layer.propagate, sweep.map(partial(project, depth=depth), x), Tensor.relu_)

    def _exact_layer(self, layer: Any, projected: Tensor, sweep: Sweep, then: Rowwise) -> Tensor:
        return sweep.propagate(layer.propagate, projected, then)

    def _readout(self, out: Tensor) -> Tensor:
        """Logits from the last layer's output."""
        return out

    def _sweep(self, graph: Graph, backend: str, attention: Attention | None) -> Sweep:
        budget = max(_VALUES_AT_ONCE // max(self.hidden_channels, self.out_channels), 1)
        return Sweep(graph, next(self.parameters()), budget, backend, attention)

    def _own_inputs(self, x: Any, graph: Graph, width: int) -> Tensor:
        """`x` may also be `Features`."""
        x = x.x if isinstance(x, Features) else x
        if graph.partition is not None:
            x = graph.own_rows(x)
        self._check_inputs(x, graph, len(x) if graph.partition else graph.num_nodes, "graph", width)
        return x

    def _check_inputs(self, x: Tensor, graph: Graph, rows: int, owner: str, width: int) -> None:
        check_plain(graph)
        if x.shape != (rows, width):
            raise ValueError(
                f"x must have shape [{rows}, {width}], a row for each node of the {owner}; got {list(x.shape)}"
            )
