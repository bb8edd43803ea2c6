"""The models that the harness knows by name. A new one is a `Trainer`, and one line here."""

from pkgutil import resolve_name
from typing import Any

from thanos_gnn.harness.datasets import Dataset
from thanos_gnn.harness.errors import look_up
from thanos_gnn.harness.training.settings import Settings
from thanos_gnn.harness.training.trainer import Trainer

MODELS = {
    "gcn": "thanos_gnn.harness.training.networks:GCNTrainer",
    "gat": "thanos_gnn.harness.training.networks:GATTrainer",
    "sage": "thanos_gnn.harness.training.networks:SAGETrainer",
    "gin": "thanos_gnn.harness.training.networks:GINTrainer",
    "mixhop": "thanos_gnn.harness.training.networks:MixHopTrainer",
    "grarf": "thanos_gnn.harness.training.grarf:GRARFTrainer",
}


def trainer_class(model: str) -> type[Trainer]:
    return resolve_name(look_up("model", model, MODELS))


def build_trainer(dataset: Dataset, settings: Settings, group: Any = None) -> Trainer:
    """The trainer of `settings.model`. With a process `group`, its ranks train one model."""
    return trainer_class(settings.model)(dataset, settings, group)
