"""The fixed ways to weigh a sum over neighbours. Each goes by degrees in the whole graph."""

import torch
from torch import Tensor

from thanos_gnn.models.block import Block, Coefficients


class Weighting:
    """An edge's coefficient is a factor of its source times one of its target, so that a message can carry the first.

    In this class both are 1.
    """

    name = "sum"
    includes_self = True
    """Whether a node is a term of its own sum."""

    def sum(self, x: Tensor, block: Block) -> Tensor:
        """The sampler's estimate for each target. The node's own term is exact."""
        return block.estimate(x, *block.coefficients(self.name, self._coefficients))

    def edge_weights(self, block: Block) -> Tensor:
        """Without the estimator's scale."""
        return block.coefficients(self.name, self._coefficients)[0]

    def at_sources(self, rows: Tensor, degrees: Tensor) -> Tensor:
        """`rows` times their nodes' factors as sources."""
        return rows

    def at_targets(self, rows: Tensor, degrees: Tensor) -> Tensor:
        return rows

    def completed(self, gathered: Tensor, sent: Tensor, degrees: Tensor) -> Tensor:
        """`sum`, from the plain total of the rows `at_sources`, and the targets' own such rows."""
        return self.at_targets(gathered + sent if self.includes_self else gathered, degrees)

    def _coefficients(self, block: Block) -> Coefficients:
        return torch.ones_like(block.scale), block.scale.new_ones(block.num_targets)


class _Mean(Weighting):
    name, includes_self = "mean", False

    def at_targets(self, rows: Tensor, degrees: Tensor) -> Tensor:
        return rows / degrees.clamp(min=1).unsqueeze(1)

    def _coefficients(self, block: Block) -> Coefficients:
        return block.degrees[block.target_rows].clamp(min=1).reciprocal().take(block.targets), None


class _Symmetric(Weighting):
    name = "symmetric"

    def at_sources(self, rows: Tensor, degrees: Tensor) -> Tensor:
        return rows * (degrees + 1.0).rsqrt_().unsqueeze(1)

    at_targets = at_sources

    def _coefficients(self, block: Block) -> Coefficients:
        of_self = (block.degrees[block.target_rows] + 1.0).reciprocal_()
        return (of_self.take(block.targets) / (block.degrees.take(block.sources) + 1.0)).sqrt_(), of_self


SUM = Weighting()
MEAN = _Mean()
"""Over the neighbours alone."""
SYMMETRIC = _Symmetric()
"""GCN's Â, with 1 / sqrt((D_v + 1) (D_i + 1))."""
