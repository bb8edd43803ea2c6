"""GIN. With every neighbour taken, a layer equals PyG's `GINConv`, which takes no estimator's scale."""

from torch import Tensor, nn

from thanos_gnn.models.linear import LinearLayer
from thanos_gnn.models.network import LinearNetwork
from thanos_gnn.models.weighting import SUM
from thanos_gnn.sampler.support import Need, Part


class GINLayer(LinearLayer):
    """GIN-0: a two-layer MLP of the sum over a node and its neighbours.

    Layer norm takes the place of the authors' batch norm, whose statistics would be those of sampled sums.
    """

    def __init__(self, in_channels: int, hidden_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, hidden_channels, SUM, bias=False)
        self.rest = nn.Sequential(nn.LayerNorm(hidden_channels), nn.ReLU(), nn.Linear(hidden_channels, out_channels))

    def after(self, out: Tensor) -> Tensor:
        return self.rest(out)


class GIN(LinearNetwork):
    """Xu et al. (2019), classifying nodes instead of graphs."""

    part = Part("GIN", Need.ONE_TYPE)

    def _layer(self, inputs: int, outputs: int, is_last: bool) -> LinearLayer:
        return GINLayer(inputs, self.hidden_channels, outputs)
