"""GraphSAGE. With every neighbour taken, a layer equals PyG's `SAGEConv`, which takes no estimator's scale."""

from thanos_gnn.models.linear import LinearLayer
from thanos_gnn.models.network import LinearNetwork
from thanos_gnn.models.weighting import MEAN
from thanos_gnn.sampler.support import Need, Part


class GraphSAGE(LinearNetwork):
    """Hamilton, Ying and Leskovec (2017), with the mean aggregator."""

    part = Part("GraphSAGE", Need.ONE_TYPE)
    capturable = True

    def _layer(self, inputs: int, outputs: int, is_last: bool) -> LinearLayer:
        return LinearLayer(inputs, outputs, MEAN)
