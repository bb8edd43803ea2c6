"""GIN. With every neighbour taken, a layer equals PyG's `GINConv`, which takes no estimator's scale."""

from torch import Tensor, nn

from thanos_gnn.models.linear import LinearLayer
from thanos_gnn.models.network import Network
from thanos_gnn.models.weighting import SUM
from thanos_gnn.sampler.support import Need, Part


class GINLayer(LinearLayer):
    """GIN-0: a two-layer MLP of the sum over a node and its neighbours.

    Layer norm takes the place of the authors' batch norm, whose statistics would be those of sampled sums.
    """

    def __init__(self, in_channels: int, hidden_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, hidden_channels, SUM, bias=False)
        self.rest = nn.Sequential(nn.LayerNorm(hidden_channels), nn.ReLU(), nn.Linear(hidden_channels, out_channels))

    def finish(self, out: Tensor) -> Tensor:
        return self.rest(out)


class GIN(Network):
    """Xu et al. (2019), classifying nodes instead of graphs."""

    part = Part("GIN", Need.ONE_TYPE)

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
        def layer(inputs: int, outputs: int, is_last: bool) -> GINLayer:
            return GINLayer(inputs, hidden_channels, outputs)

        sizes = in_channels, hidden_channels, num_layers, out_channels
        super().__init__(layer, *sizes, dropout, input_dropout, exact_first_layer)
