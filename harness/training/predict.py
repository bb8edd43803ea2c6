"""Using the best epoch of a finished run."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch.distributed as dist
from torch import Tensor

from thanos_gnn.harness.datasets import Dataset
from thanos_gnn.harness.datasets.dataset import ENDS
from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.reporting.console import say
from thanos_gnn.harness.reporting.files import StrPath
from thanos_gnn.harness.training.checkpoint import Checkpoint
from thanos_gnn.harness.training.presets import dataset_of
from thanos_gnn.harness.training.ranks import failing_together, is_first_rank, process_group, require_same
from thanos_gnn.harness.training.registry import build_trainer
from thanos_gnn.harness.training.settings import Settings, flag, names_data
from thanos_gnn.harness.training.tasks.task import Columns
from thanos_gnn.harness.training.trainer import Trainer
from thanos_gnn.sampler.memory import runs_of

OWN = "the run's graph"
_ASKS = ("probabilities", "pairs", "top")


def load_run(run: StrPath, **moved: Any) -> Trainer:
    """A trainer that holds the best model of `run`. `moved` may name another `dataset`, `device` and so on."""
    return _load(Checkpoint.load(run), moved)


def _load(saved: Checkpoint, moved: dict[str, Any], group: dist.ProcessGroup | None = None) -> Trainer:
    settings = for_use(saved.settings, {"partition": saved.settings.partition and group is not None} | moved)
    with failing_together():
        dataset = dataset_of(settings, saved.schema)
    if settings.partition and dataset.graph.store.folder is None:
        say(f"{dataset.label} is not read from a folder here, so each rank holds all of it")
        settings, group = replace(settings, partition=False), None
    return best_on(dataset, saved, settings, group)


def for_use(settings: Settings, moved: dict[str, Any]) -> Settings:
    """A finished run's. Nothing is scored, so its metric need not apply to the graph."""
    if settings.history and moved.get("partition"):  # which only training needs
        fanouts = (settings.fanouts + settings.fanouts[-1:] * settings.depth)[: settings.depth]
        settings = replace(settings, history=False, fanouts=fanouts, exact_first_layer=settings.precomputes)
    return replace(settings, device="auto", backend="auto", metric="", partition=False).moved(moved)


def best_on(
    dataset: Dataset,
    saved: Checkpoint,
    settings: Settings,
    group: dist.ProcessGroup | None = None,
    weights: dict[str, Tensor] | None = None,
) -> Trainer:
    """A trainer for this data set that holds the run's best model, or else these `weights`."""
    trainer, state = build_trainer(dataset, settings, group), saved.history.best_sampler
    fits = not state or (_is_own(saved, dataset) and state["graph"] == dataset.graph.fingerprint)
    trainer.load_for_inference(weights or saved.history.best_model, state, fits)
    return trainer


def _is_own(saved: Checkpoint, dataset: Dataset) -> bool:
    """The checksum of links covers those that training held out, whereas features made from its edges lacked them."""
    parts = ["edges", "features"] if saved.schema["num_features"] else ["edges"]
    return all(saved.checksums[part] == dataset.checksums[part] for part in parts if part in saved.checksums)


def predict(run: StrPath, out: StrPath | None = None, at: Any = None, **options: Any) -> Path:
    """Write the CSV file `out`, by default in `run`, and a Parquet file beside it.

    `options` are the task's `probabilities`, `pairs` or `top`, and what `load_run` takes. Among events, only
    the edges before the time `at` are seen.
    """
    from thanos_gnn.harness.reporting.outputs import write_answer

    asked = {name: options.pop(name, None) for name in _ASKS}
    path = Path(out or Path(run, "predictions.csv"))
    exact = path.with_suffix(".parquet")
    with _opened(run, options, at, [] if out else [path, exact]) as (trainer, subject):
        asked, logits = task_options(trainer, asked), trainer.logits()
        with failing_together():
            if is_first_rank():
                write_answer(trainer.task.predictions(finite(logits), **asked), subject, exact, {path} - {exact})
    return path


def task_options(trainer: Trainer, options: dict[str, Any]) -> dict[str, Any]:
    """Those that were given, as the task's `predictions` takes them."""
    asked = {name: Path(value) if isinstance(value, str) else value for name, value in options.items() if value}
    for name in asked.keys() - inspect.signature(trainer.task.predictions).parameters:
        raise UserError(f"{flag(name)} does not apply to a run with --task {trainer.settings.task}; leave it out")
    return asked


def embeddings(trainer: Trainer, hidden: Tensor, logits: Tensor) -> Columns:
    vectors = finite(trainer.task.embeddings(hidden, logits)).numpy()
    names: Columns = {"id": trainer.task.ids}
    if trainer.dataset.num_sources is not None:
        names["side"] = [end for end in ENDS for _ in trainer.dataset.nodes_of(end)]
    return names | {f"dim_{place}": values for place, values in enumerate(vectors.T)}


def embed(run: StrPath, out: StrPath | None = None, at: Any = None, **moved: Any) -> Path:
    """Write each node's last hidden layer to the Parquet file `out`, by default in `run`."""
    from thanos_gnn.harness.reporting.outputs import write_answer

    path = Path(out or Path(run, "embeddings.parquet"))
    with _opened(run, moved, at, [] if out else [path]) as (trainer, subject):
        layers = trainer.hidden_and_logits()
        with failing_together():
            if is_first_rank():
                write_answer(embeddings(trainer, *layers), subject, path)
    return path


@contextmanager
def _opened(run: StrPath, moved: dict[str, Any], at: Any, answers: list[Path]) -> Iterator[tuple[Trainer, str]]:
    """The trainer, and whose graph it has. Only a partitioned graph needs the other ranks.

    `answers` are the files to be written in `run`. The last says which graph they are about.
    """
    from thanos_gnn.harness.reporting.outputs import subject_of

    with failing_together():
        saved = Checkpoint.load(run)
    require_same(repr(saved.history.epochs), f"checkpoint in {run}")
    together = moved.get("partition", saved.settings.partition)
    with process_group(moved.get("device", "auto")) if together else nullcontext() as group:
        trainer = _load(saved, moved, group)
        if at is not None:
            trainer.predict_at(str(at))
        for note in trainer.dataset.notes:
            say(note)
        is_own = _is_own(saved, trainer.dataset)
        with failing_together():
            taken = any(map(Path.exists, answers)) and (subject_of(answers[-1]) or OWN).startswith(OWN)
            if taken and names_data(moved) and not is_own:
                raise UserError(f"{answers[0]} is for the run's own graph; give --out a folder for this one")
        yield trainer, OWN if is_own else "another graph"


def finite(values: Tensor) -> Tensor:
    values = values.float().cpu()
    if count := sum(int((~values[run].isfinite().all(1)).sum()) for run in runs_of(values)):
        raise UserError(
            f"the model gives NaN or infinity for {count:,} nodes, so nothing was written; "
            "look for features far larger than those of training, or train again with a lower --lr"
        )
    return values
