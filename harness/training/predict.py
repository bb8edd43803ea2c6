"""Using the best epoch of a finished run."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch.distributed as dist
from torch import Tensor

from thanos_gnn.harness.datasets.dataset import checksum
from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.reporting.console import say
from thanos_gnn.harness.reporting.files import set_aside
from thanos_gnn.harness.training.checkpoint import Checkpoint
from thanos_gnn.harness.training.presets import dataset_of
from thanos_gnn.harness.training.ranks import process_group
from thanos_gnn.harness.training.registry import build_trainer
from thanos_gnn.harness.training.settings import flag, names_data
from thanos_gnn.harness.training.trainer import Trainer
from thanos_gnn.sampler.mapped import runs_of

OWN = "the run's graph"
_ASKS = ("probabilities", "pairs", "top")


def load_run(run: Path, **moved: Any) -> Trainer:
    """A trainer that holds the best model of `run`. `moved` may name another `dataset`, `device` and so on."""
    return _load(Checkpoint.load(run), moved)


def _load(saved: Checkpoint, moved: dict[str, Any], group: dist.ProcessGroup | None = None) -> Trainer:
    # Nothing is scored, so the metric need not apply to this graph.
    partition = saved.settings.partition and group is not None
    settings = replace(saved.settings, device="auto", backend="auto", metric="", partition=partition).moved(moved)
    trainer = build_trainer(dataset_of(settings, saved.schema), settings, group)
    best = saved.history
    trainer.load_for_inference(best.best_model, best.best_sampler, not best.best_sampler or _is_own(saved, trainer))
    return trainer


def _identity(trainer: Trainer) -> dict[str, str]:
    return {part: trainer.dataset.checksums[part] for part in ("edges", "features")}


def _is_own(saved: Checkpoint, trainer: Trainer) -> bool:
    return all(saved.checksums.get(part, value) == value for part, value in _identity(trainer).items())


def predict(run: Path, out: Path | None = None, **options: Any) -> Path:
    """Write the CSV file `out`, by default in `run`, and a Parquet file beside it.

    `options` are the task's `probabilities`, `pairs` or `top`, and what `load_run` takes.
    """
    from thanos_gnn.harness.reporting import outputs

    asked = {name: value for name in _ASKS if (value := options.pop(name, None))}
    path = out or run / "predictions.csv"
    with _opened(run, options) as (trainer, subject, moved):
        for name in asked.keys() - inspect.signature(trainer.task.predictions).parameters:
            raise UserError(f"{flag(name)} does not apply to a run with --task {trainer.settings.task}; leave it out")
        logits = trainer.logits()
        if trainer.rank:
            return path
        files = [path, path.with_suffix(".parquet")]
        columns = trainer.task.predictions(_finite(logits), **asked)
        question = [list(columns[end]) for end in ("source", "target")] if "pairs" in asked else asked.get("top")
        subject += f", asked {checksum(repr(question))}"
        _make_room(files, subject, needs_out=moved and out is None)
        outputs.write_parquet(columns, files[1], subject)
        outputs.write_for_spreadsheets(columns, path)
    return path


def embed(run: Path, out: Path | None = None, **moved: Any) -> Path:
    """Write each node's last hidden layer to the Parquet file `out`, by default in `run`."""
    from thanos_gnn.harness.reporting import outputs

    path = out or run / "embeddings.parquet"
    with _opened(run, moved) as (trainer, subject, is_moved):
        layers = trainer.hidden_and_logits()
        if trainer.rank:
            return path
        vectors = _finite(trainer.task.embeddings(*layers)).numpy()
        _make_room([path], subject, needs_out=is_moved and out is None)
        columns = {"id": trainer.task.ids} | {f"dim_{place}": own for place, own in enumerate(vectors.T)}
        outputs.write_parquet(columns, path, subject)
    return path


@contextmanager
def _opened(run: Path, moved: dict[str, Any]) -> Iterator[tuple[Trainer, str, bool]]:
    """The trainer, what tells its graph and model from all others, and whether the user named another graph.

    Only a partitioned graph needs the other ranks.
    """
    saved = Checkpoint.load(run)
    together = moved.get("partition", saved.settings.partition)
    with process_group(moved.get("device", "auto")) if together else nullcontext() as group:
        trainer = _load(saved, moved, group)
        for note in trainer.dataset.notes:
            say(note)
        is_own = _is_own(saved, trainer)
        graph = checksum(*_identity(trainer).values(), repr(trainer.dataset.ids))
        model = checksum(*saved.history.best_model.values())
        subject = f"{OWN if is_own else 'another graph'} {graph}, model {model}"
        yield trainer, subject, names_data(moved) and not is_own


def _finite(values: Tensor) -> Tensor:
    values = values.float().cpu()
    if count := sum(int((~values[run].isfinite().all(1)).sum()) for run in runs_of(values)):
        raise UserError(
            f"the model gives NaN or infinity for {count:,} nodes, so nothing was written; "
            "look for features far larger than those of training, or train again with a lower --lr"
        )
    return values


def _make_room(files: list[Path], subject: str, needs_out: bool) -> None:
    """Only the same answer is overwritten. The last of `files` says what they are about."""
    from thanos_gnn.harness.reporting.outputs import subject_of

    if not any(path.exists() for path in files) or (earlier := subject_of(files[-1]) or OWN) == subject:
        return
    if needs_out and earlier.startswith(OWN):
        raise UserError(f"{files[0]} is for the run's own graph; give --out a folder for this one")
    say(f"{files[0]} held another answer, which is now in {set_aside(files)}")
