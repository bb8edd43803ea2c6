"""The trainer of each model. Only one that is not trained on a sampler's batches needs a line here."""

from typing import Any

from thanos_gnn.harness.datasets import Dataset
from thanos_gnn.harness.errors import UserError, look_up
from thanos_gnn.harness.training.events import EventTrainer
from thanos_gnn.harness.training.grarf import GRARFTrainer
from thanos_gnn.harness.training.settings import Settings
from thanos_gnn.harness.training.trainer import Trainer
from thanos_gnn.models.catalog import MODELS
from thanos_gnn.models.grarf import GRARF

TRAINERS: dict[type, type[Trainer]] = {GRARF: GRARFTrainer}


def trainer_class(model: str) -> type[Trainer]:
    return TRAINERS.get(look_up("model", model, MODELS), Trainer)


def defaults_of(model: str, dataset: str) -> dict[str, Any]:
    """The model's own settings for a data set. All have equally many layers, whatever the hops of one."""
    defaults = trainer_class(model).defaults(dataset)
    return {"fanouts": Settings.fanouts * getattr(MODELS[model], "hops_per_layer", 1)} | defaults


def build_trainer(dataset: Dataset, settings: Settings, group: Any = None) -> Trainer:
    """The trainer of `settings.model`. With a process `group`, its ranks train one model."""
    if settings.foresight and (dataset.events is None or dataset.links is not None):
        raise UserError("--foresight needs labels as of a date, from --labels; leave it out")
    if dataset.events is not None:
        return EventTrainer(dataset, settings, group)
    if settings.temporal_strategy == "last":
        raise UserError("--temporal-strategy last needs edges with times, and --labels or --task links; leave it out")
    return trainer_class(settings.model)(dataset, settings, group)
