"""A stack of layers: the sampled forward pass, and exact inference over a whole graph."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, cast

import torch
from torch import Tensor, nn

from thanos_gnn.kernels import checks
from thanos_gnn.models.block import Block, check_plain
from thanos_gnn.models.dropout import dropout, relu_dropout
from thanos_gnn.sampler import Batch, Graph

_VALUES_AT_ONCE = 2**24


class Layer(nn.Module):
    """`forward` equals `propagate` after `project`. Inference projects each node once, however many read it."""

    def project(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def propagate(self, projected: Tensor, block: Block) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor, block: Block) -> tuple[Tensor, Callable[[], tuple[Tensor, Tensor]]]:
        """The targets' output, and a function that gives the messages (h, edge_weight) if they are wanted."""
        raise NotImplementedError


class Network(nn.Module):
    """Layers with ReLU and dropout between them. `layer(inputs, outputs, is_last)` builds each."""

    def __init__(
        self,
        layer: Callable[[int, int, bool], Layer],
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int,
        dropout: float,
        input_dropout: float,
    ) -> None:
        super().__init__()
        self.in_channels = checks.whole_number("in_channels", in_channels, 1)
        self.hidden_channels = checks.whole_number("hidden_channels", hidden_channels, 1)
        self.num_layers = checks.whole_number("num_layers", num_layers, 1)
        self.num_hops = num_layers
        self.out_channels = checks.whole_number("out_channels", out_channels, 1)
        self.dropout = checks.rate("dropout", dropout)
        self.input_dropout = checks.rate("input_dropout", input_dropout)
        widths = [in_channels, *[hidden_channels] * (num_layers - 1), out_channels]
        self.convs = nn.ModuleList(layer(*pair, i == num_layers - 1) for i, pair in enumerate(pairwise(widths)))

    @property
    def layers(self) -> list[Layer]:
        return cast("list[Layer]", list(self.convs))

    def forward(self, x: Tensor, batch: Batch, return_messages: bool = False) -> Any:
        """A row of logits for each seed, from a row of `x` for each of `batch.nodes`.

        With `return_messages`, also the (h, edge_weight) that the sampler's `update` takes.
        """
        self._check_inputs(x, batch.graph, batch.nodes.shape[0], "batch")
        batch = batch.to(x.device)
        hops = len(batch.num_sampled_edges)
        if self.num_hops > hops and batch.num_sampled_nodes[-1]:
            raise ValueError(f"this model needs {self.num_hops} hops, one fan-out for each; the batch has {hops}")
        # The first layer takes every hop, even one too many, so that every edge has a message.
        block = Block.of_batch(batch)
        dropped = dropout(x, self.input_dropout, self.training)
        out, messages = self._first_layer(dropped, block)
        logits = self._upper_layers(out, block, batch)
        if not return_messages:
            return logits
        with torch.no_grad():
            return logits, (messages if dropped is x else self._first_layer(x, block)[1])()

    def _first_layer(self, x: Tensor, block: Block) -> tuple[Tensor, Callable[[], tuple[Tensor, Tensor]]]:
        return self.layers[0](x, block)

    def _upper_layers(self, out: Tensor, block: Block, batch: Batch) -> Tensor:
        """The seeds' logits from the first layer's output. `block` is that of the whole `batch`."""
        for depth, layer in enumerate(self.layers[1:], 1):
            out = relu_dropout(out, self.dropout, self.training)
            out, _ = layer(out, block.first_hops(batch, self.num_layers - depth))
        return out[: batch.num_sampled_nodes[0]]

    @torch.no_grad()
    def inference(self, x: Tensor, graph: Graph, backend: str = "auto", return_hidden: bool = False) -> Any:
        """Every node's exact logits, layer by layer and without dropout, on the device of `x`.

        With `return_hidden`, the last hidden layer comes before them; a network of one layer has only its logits.
        Beyond a few [N, hidden] tensors on that device, memory is bounded whatever the number of edges.
        """
        self._check_inputs(x, graph, graph.num_nodes, "graph")
        was_training = self.training
        self.eval()
        try:
            for layer in self.layers[:-1]:
                x = self._exact_layer(layer, x, graph, backend).relu_()
            logits = self._readout(self._exact_layer(self.layers[-1], x, graph, backend))
        finally:
            self.train(was_training)
        return (x if self.num_layers > 1 else logits, logits) if return_hidden else logits

    def _exact_layer(self, layer: Any, x: Tensor, graph: Graph, backend: str) -> Tensor:
        return self._everywhere(layer.project, layer.propagate, x, graph, backend)

    def _readout(self, out: Tensor) -> Tensor:
        """Logits from the last layer's output."""
        return out

    def _everywhere(
        self,
        project: Callable[[Tensor], Tensor],
        propagate: Callable[[Tensor, Block], Tensor],
        x: Tensor,
        graph: Graph,
        backend: str,
    ) -> Tensor:
        device = next(self.parameters()).device
        budget = max(_VALUES_AT_ONCE // max(self.hidden_channels, self.out_channels), 1)
        if x.device == device:
            projected = project(x)
        else:
            projected = torch.cat([project(rows.to(device)).to(x.device) for rows in x.split(budget)])
        out = x.new_empty(0, self.out_channels)
        for block in Block.covering(graph, budget, backend):
            if x.device == device == graph.device:
                rows = propagate(projected, block)
            else:
                nodes, local = block.compact(device)
                rows = propagate(projected[nodes.to(x.device)].to(device), local)
            if block.own.start == 0:
                out = torch.empty(len(x), rows.shape[1], dtype=rows.dtype, device=x.device)
            out[block.own] = rows
        return out

    def _check_inputs(self, x: Tensor, graph: Graph, rows: int, owner: str) -> None:
        check_plain(graph)
        if x.shape != (rows, self.in_channels):
            raise ValueError(
                f"x must have shape [{rows}, {self.in_channels}], a row for each node of the {owner}; "
                f"got {list(x.shape)}"
            )
