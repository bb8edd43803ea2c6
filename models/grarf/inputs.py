"""A graph and its features as GRARF reads them, and the GraphSAGE layer that encodes a node."""

from functools import cached_property

import torch
from torch import Tensor, nn

from thanos_gnn.kernels.backend import get_backend
from thanos_gnn.models.block import check_plain
from thanos_gnn.models.grarf.features import neighbour_means
from thanos_gnn.models.sparse import Rows, compact, drop
from thanos_gnn.sampler import Graph


class Inputs:
    """Build it once for a graph: it keeps the neighbours' mean features."""

    def __init__(self, x: Tensor, graph: Graph, backend: str = "auto") -> None:
        check_plain(graph, "GRARF")
        if x.dim() != 2 or len(x) != graph.num_nodes:
            raise ValueError(f"x must have a row for each of the {graph.num_nodes} nodes; got shape {list(x.shape)}")
        if x.device != graph.device:
            raise ValueError(f"GRARF needs the features on the graph's device, {graph.device}; they are on {x.device}")
        graph.store.check_sources()
        self.graph = graph
        self.ops = get_backend(backend, graph.device)
        self.x = compact(x.float(), self.ops)
        self.read = torch.zeros(graph.num_nodes, dtype=torch.bool, device=graph.device)
        """Marks the nodes whose rows were taken. Whoever counts them clears it."""

    @cached_property
    def means(self) -> Rows:
        return neighbour_means(self.x, self.graph, self.ops)

    def rows(self, nodes: Tensor, of_means: bool = False) -> Rows:
        self.read.index_fill_(0, nodes, True)
        return (self.means if of_means else self.x).index_select(0, nodes)


class Projection(nn.Module):
    """xW, of nodes' own features or of their neighbours' mean."""

    def __init__(self, in_channels: int, out_channels: int, input_dropout: float, of_means: bool = False) -> None:
        super().__init__()
        self.input_dropout, self.of_means = input_dropout, of_means
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(in_channels, out_channels)))

    def forward(self, inputs: Inputs, nodes: Tensor) -> Tensor:
        if inputs.x.shape[1] != len(self.weight):
            raise ValueError(f"this model takes {len(self.weight)} features; x has {inputs.x.shape[1]}")
        return drop(inputs.rows(nodes, self.of_means), self.input_dropout, self.training) @ self.weight


class Encoder(nn.Module):
    """elu(W [x ‖ the neighbours' mean x] + b)."""

    def __init__(self, in_channels: int, out_channels: int, input_dropout: float = 0.0) -> None:
        super().__init__()
        self.own = Projection(in_channels, out_channels, input_dropout)
        self.neighbours = Projection(in_channels, out_channels, input_dropout, of_means=True)
        self.bias = nn.Parameter(torch.zeros(out_channels))

    def forward(self, inputs: Inputs, nodes: Tensor) -> Tensor:
        return nn.functional.elu_(self.own(inputs, nodes).add_(self.neighbours(inputs, nodes)).add_(self.bias))


def distinct(nodes: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct ids in `nodes`, and the position among them of each entry. Padding stays -1."""
    ids = nodes[nodes >= 0].unique()
    return ids, torch.searchsorted(ids, nodes.contiguous()).masked_fill_(nodes < 0, -1)
