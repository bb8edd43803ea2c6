"""GRARF (Ma et al.): a constructor learns each node's receptive field, and an evaluator classifies from it."""

from thanos_gnn.models.grarf.inputs import Inputs
from thanos_gnn.models.grarf.model import GRARF

__all__ = ["GRARF", "Inputs"]
