"""One run with checkpoints, alone or under torchrun."""

import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from thanos_gnn.harness.datasets import DATASETS
from thanos_gnn.harness.devices import choose_device
from thanos_gnn.harness.errors import UserError, blaming_options
from thanos_gnn.harness.reporting.console import say
from thanos_gnn.harness.reporting.files import claiming
from thanos_gnn.harness.reporting.results import write_json
from thanos_gnn.harness.training.checkpoint import NAME, Checkpoint
from thanos_gnn.harness.training.loop import History, run_epochs
from thanos_gnn.harness.training.presets import dataset_of, resolve
from thanos_gnn.harness.training.registry import build_trainer
from thanos_gnn.harness.training.settings import Settings, flag
from thanos_gnn.harness.training.trainer import Trainer
from thanos_gnn.sampler import StepSizeWarning

MOVABLE = {"epochs", "dataset", "data_root", "device", "backend", "host_features"}
"""Settings that may differ from a checkpoint's. A moved data set is recognised by its graph."""


def train(given: dict[str, Any], out: Path, resume: bool = False) -> dict[str, Any] | None:
    """Train with the `given` settings into the folder `out`. Returns the metrics, or None on a rank above 0."""
    with ExitStack() as stack:
        # Claim it before its checkpoint is read, but make no new folder for a run that is refused.
        if claimed := out.is_dir() and os.environ.get("RANK", "0") == "0":
            stack.enter_context(claiming(out))
        saved = Checkpoint.load(out) if resume and ((out / NAME).exists() or "dataset" not in given) else None
        settings = anchored(resolve(**given) if saved is None else _continued(saved.settings, given))
        group = stack.enter_context(_process_group(settings))
        dataset = dataset_of(settings)
        trainer = build_trainer(dataset, settings, group)
        history = History() if saved is None else saved.history
        if saved is not None:
            if saved.schema != dataset.schema:
                raise UserError(f"{dataset.label} has other features or classes than the run in {out} began with")
            with blaming_options():
                trainer.load_state_dict(saved.trainer)
        if trainer.rank > 0:
            warnings.simplefilter("ignore", StepSizeWarning)
            list(run_epochs(trainer, history))
            return None
        if not claimed:
            stack.enter_context(claiming(out))
        _announce(out, resume, len(history.epochs))
        for record in run_epochs(trainer, history):
            record |= trainer.sampler.stats()
            Checkpoint(settings, dataset.schema, history, trainer.state_dict()).save(out)
            say(_describe(record, settings.epochs))
        write_json(metrics := _metrics(trainer, history), out / "metrics.json")
    return metrics


def _metrics(trainer: Trainer, history: History) -> dict[str, Any]:
    return {
        "dataset": trainer.dataset.label,
        "metric": trainer.task.metric,
        "test_score": history.best["test_score"],
        "val_score": history.best["val_score"],
        "best_epoch": history.best["epoch"],
        "backend": trainer.sampler.backend,
        "device": str(trainer.device),
        "settings": trainer.settings.as_dict(),
        "epochs": history.epochs,
    }


def anchored(settings: Settings) -> Settings:
    """With absolute paths, so that a checkpoint finds its data from any working folder."""
    is_path = settings.dataset not in DATASETS and Path(settings.dataset).exists()
    dataset = str(Path(settings.dataset).absolute()) if is_path else settings.dataset
    return replace(settings, dataset=dataset, data_root=str(Path(settings.data_root).absolute()))


def _continued(saved: Settings, given: dict[str, Any]) -> Settings:
    for name in sorted(given.keys() - MOVABLE):
        if given[name] != getattr(saved, name):
            raise UserError(
                f"the run began with {flag(name)} {getattr(saved, name)}, not {given[name]}; "
                "leave that option out, or start a new run without --resume"
            )
    return replace(saved, **given)


def _announce(out: Path, resume: bool, done: int) -> None:
    if resume:
        say(f"resuming after epoch {done}" if done else f"{out} holds no checkpoint, so the run starts afresh")
    elif (out / NAME).exists():
        kept = next(folder for n in count(1) if not (folder := out / f"previous-{n}").exists())
        kept.mkdir()
        for name in (NAME, "metrics.json", "predictions.csv"):
            if (out / name).exists():
                (out / name).rename(kept / name)
        say(f"{out} held an earlier run, which is now in {kept}; --resume continues a run")


def _describe(record: dict[str, Any], epochs: int) -> str:
    line = "epoch {epoch}/{0}  loss {loss:.4f}  val {val_score:.4f}  {seconds:.2f} s"
    if "entropy_ratio" in record:
        line += "  entropy {entropy_ratio:.4f}  capped {capped_share:.2%}"
        line += "  reward mean {reward_mean:.3g} max {reward_max:.3g}"
    return line.format(epochs, **record)


@contextmanager
def _process_group(settings: Settings) -> Iterator[dist.ProcessGroup | None]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield None
        return
    device = choose_device(settings.device)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield dist.group.WORLD
    finally:
        dist.destroy_process_group()
