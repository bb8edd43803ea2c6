"""GCN (Kipf and Welling, 2017), normalised by degrees in the whole graph."""

from torch import nn

from thanos_gnn.models.linear import LinearLayer
from thanos_gnn.models.network import LinearNetwork
from thanos_gnn.models.weighting import SYMMETRIC
from thanos_gnn.sampler.support import Need, Part


class GCN(LinearNetwork):
    """Its parameters have the names and shapes of `torch_geometric.nn.GCN`'s."""

    part = Part("GCN", Need.ONE_TYPE)
    capturable = True

    def _layer(self, inputs: int, outputs: int, is_last: bool) -> LinearLayer:
        layer = LinearLayer(inputs, outputs, SYMMETRIC, projects=outputs < inputs)
        nn.init.xavier_uniform_(layer.lin.weight)
        return layer
