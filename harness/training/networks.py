"""The trainers of the models that run under every sampler."""

from typing import Any

from torch import nn

from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.training.trainer import Trainer
from thanos_gnn.models import GAT, GCN
from thanos_gnn.models.baselines import GIN, GraphSAGE, MixHop


class GCNTrainer(Trainer):
    capturable = True

    def build_model(self) -> nn.Module:
        s = self.settings
        return GCN(*self.sizes, s.dropout, s.input_dropout, s.precomputes)


class GATTrainer(Trainer):
    capturable = True

    def build_model(self) -> nn.Module:
        s = self.settings
        return GAT(*self.sizes, s.heads, s.dropout, s.input_dropout, s.attention_dropout)


class SAGETrainer(Trainer):
    capturable = True

    def build_model(self) -> nn.Module:
        s = self.settings
        return GraphSAGE(*self.sizes, s.dropout, s.input_dropout, s.precomputes)


class GINTrainer(Trainer):
    def build_model(self) -> nn.Module:
        return GIN(*self.sizes, self.settings.dropout, self.settings.input_dropout, self.settings.precomputes)


class MixHopTrainer(Trainer):
    @classmethod
    def defaults(cls, dataset: str) -> dict[str, Any]:
        return {"fanouts": (3, 3, 3, 3)}

    def build_model(self) -> nn.Module:
        inputs, hidden, hops, outputs = self.sizes
        if hops % 2:
            raise UserError(f"a mixhop layer spans two hops; give an even number of --fanouts, not {hops}")
        return MixHop(inputs, hidden, hops // 2, outputs, self.settings.dropout, self.settings.input_dropout)
