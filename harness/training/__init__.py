"""Settings, tasks, trainers, the one loop and checkpoints."""

from thanos_gnn.harness.training.checkpoint import Checkpoint
from thanos_gnn.harness.training.loop import TrainingLog, fit, run_epochs
from thanos_gnn.harness.training.model import Model, load_model
from thanos_gnn.harness.training.predict import load_run
from thanos_gnn.harness.training.presets import dataset_of, resolve
from thanos_gnn.harness.training.registry import build_trainer
from thanos_gnn.harness.training.run import train
from thanos_gnn.harness.training.settings import Settings
from thanos_gnn.harness.training.tasks import Task
from thanos_gnn.harness.training.trainer import Trainer

__all__ = [
    "Checkpoint",
    "Model",
    "Settings",
    "Task",
    "Trainer",
    "TrainingLog",
    "build_trainer",
    "dataset_of",
    "fit",
    "load_model",
    "load_run",
    "resolve",
    "run_epochs",
    "train",
]
