"""What the sampled pass and the layer-wise one ask of a layer."""

from collections.abc import Callable

from torch import Tensor, nn

from thanos_gnn.models.block import Block

Messages = Callable[[], tuple[Tensor, Tensor]]
"""Gives the (h, edge_weight) that a sampler learns from. It is called without gradients, and only if one does."""


class Layer(nn.Module):
    """One hop. `forward` equals `propagate` after `project`, and may take a cheaper way there.

    The sampled pass calls `forward`. The layer-wise pass projects each node once, however many read it.
    """

    takes_relu = True
    """Whether ReLU and dropout come between the layer before and this one."""

    def project(self, x: Tensor) -> Tensor:
        """The work that needs no edge, a row at a time."""
        return x

    def propagate(self, projected: Tensor, block: Block) -> Tensor:
        """The targets' output."""
        raise NotImplementedError

    def forward(self, x: Tensor, block: Block) -> tuple[Tensor, Messages]:
        raise NotImplementedError
