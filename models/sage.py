"""GraphSAGE. With every neighbour taken, a layer equals PyG's `SAGEConv`, which takes no estimator's scale."""

from thanos_gnn.models.linear import LinearLayer
from thanos_gnn.models.network import Network
from thanos_gnn.models.weighting import MEAN
from thanos_gnn.sampler.support import Need, Part


def _layer(inputs: int, outputs: int, is_last: bool) -> LinearLayer:
    return LinearLayer(inputs, outputs, MEAN)


class GraphSAGE(Network):
    """Hamilton, Ying and Leskovec (2017), with the mean aggregator."""

    part = Part("GraphSAGE", Need.ONE_TYPE)
    capturable = True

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
        super().__init__(_layer, *sizes, dropout, input_dropout, exact_first_layer)
