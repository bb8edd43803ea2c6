"""One run with checkpoints, alone or under torchrun."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from thanos_gnn.harness.datasets import DATASETS, Dataset
from thanos_gnn.harness.datasets.dataset import FILES
from thanos_gnn.harness.datasets.summary import summary
from thanos_gnn.harness.errors import UserError, blaming_options
from thanos_gnn.harness.reporting.console import say
from thanos_gnn.harness.reporting.files import StrPath, claiming, continue_file, set_aside
from thanos_gnn.harness.reporting.results import write_json
from thanos_gnn.harness.training.baselines import baselines
from thanos_gnn.harness.training.board import FOLDER, board, require_tensorboard
from thanos_gnn.harness.training.checkpoint import NAME, Checkpoint
from thanos_gnn.harness.training.default import MODEL, chosen, with_default_model
from thanos_gnn.harness.training.loop import TrainingLog, check_finite, run_epochs
from thanos_gnn.harness.training.policy_file import load_policy, policy_path, remove_policy, save_policy
from thanos_gnn.harness.training.presets import dataset_of, has_own_step_size, resolve, without_layers
from thanos_gnn.harness.training.ranks import failing_together, is_first_rank, joined, process_group, require_same
from thanos_gnn.harness.training.registry import build_trainer
from thanos_gnn.harness.training.settings import Settings, flag, names_data
from thanos_gnn.harness.training.trainer import Trainer
from thanos_gnn.sampler import StepSizeWarning

MOVABLE = {
    "epochs",
    "patience",
    "dataset",
    *FILES,
    "data_root",
    "device",
    "backend",
    "host_features",
    "partition",
}
"""Settings that may differ from a checkpoint's. A moved data set is recognised by its checksums."""
OUTPUTS = (NAME, "metrics.json", "predictions.csv", "predictions.parquet", "embeddings.parquet", FOLDER)


def train(
    given: dict[str, Any], out: StrPath, resume: bool = False, tensorboard: bool = False
) -> dict[str, Any] | None:
    """Train with the `given` settings into the folder `out`. Returns the metrics, or None on a rank above 0.

    With no model and no sampler among them, it takes `ResidualNet`, and a preset for the graph.
    """
    out = Path(out)
    with joined(), ExitStack() as stack:
        with failing_together():
            if tensorboard:
                require_tensorboard()
            # Claim it before its checkpoint is read, but make no new folder for a run that is refused.
            if claimed := out.is_dir() and is_first_rank():
                stack.enter_context(claiming(out))
            saved = Checkpoint.load(out) if resume and ((out / NAME).exists() or not names_data(given)) else None
            given = with_default_model(given) if saved is None else given
            settings = anchored(_begun(given) if saved is None else _continued(saved.settings, given))
        history = TrainingLog() if saved is None else saved.history
        require_same(repr(history.epochs), f"checkpoint in {out}")
        with failing_together():
            dataset = dataset_of(settings, saved.schema if saved else None, refit=True)
            if saved is not None:
                _check_same_data(saved, dataset, out)
        require_same([dataset.checksums[part] for part in ("edges", "labels", "split")], dataset.label)
        group = stack.enter_context(process_group(settings.device))
        choice: list[str] = []
        stack.enter_context(warnings.catch_warnings())
        if not is_first_rank() or has_own_step_size(settings):
            warnings.simplefilter("ignore", StepSizeWarning)
        if dataset.directed:  # a converted folder knows that by itself
            settings, given = replace(settings, directed=True), given | {"directed": True}
        if saved is None and settings.model == MODEL:
            settings, choice = chosen(dataset, given, group)
        trainer = build_trainer(dataset, anchored(settings), group)
        with failing_together():
            state = saved and saved.trainer | {"sampler": load_policy(saved.trainer["sampler"], trainer.sampler, out)}
        if state:
            with blaming_options():
                trainer.load_state_dict(state)
        with failing_together():
            if trainer.rank == 0:
                if not claimed:
                    stack.enter_context(claiming(out))
                say("\n".join([summary(dataset), "", *choice]))
                _make_way(out, resume, saved)
                write = stack.enter_context(board(out, history.epochs)) if tensorboard else None
        epochs = _saved_epochs(trainer, history, out, policy_path(saved.trainer["sampler"], out) if saved else None)
        if trainer.rank > 0:
            for _ in epochs:
                pass
            if _holds_first_copy(trainer):
                _metrics(trainer, history)
            return None
        for record in epochs:
            say(_describe(record, settings.epochs))
            if write is not None:
                write(record)
        if len(history.epochs) < settings.epochs:
            say(f"stopped, as no epoch since epoch {history.best['epoch']} was better")
        write_json(metrics := _metrics(trainer, history), out / "metrics.json")
    return metrics


def _holds_first_copy(trainer: Trainer) -> bool:
    """Whether this rank holds rows of the graph that rank 0 has, and not of a replica. Such ranks save and score."""
    return trainer.rank == trainer.graph.store.rank


def _saved_epochs(trainer: Trainer, history: TrainingLog, out: Path, policy: Path | None) -> Iterator[dict[str, Any]]:
    """`policy` is the file that the checkpoint names so far."""
    for record in run_epochs(trainer, history, test=False):
        with failing_together():
            if _holds_first_copy(trainer):
                record |= trainer.sampler.stats()
                policy = _save(trainer, history, out, policy)
        yield record


def _save(trainer: Trainer, history: TrainingLog, out: Path, earlier: Path | None) -> Path | None:
    """A new file of the policy counts once the checkpoint names it, and only then does the `earlier` one go."""
    dataset, state = trainer.dataset, trainer.state_dict()
    state["sampler"] = save_policy(state["sampler"], trainer.sampler, out)
    policy = policy_path(state["sampler"], out)
    if trainer.rank == 0:
        try:
            Checkpoint(trainer.settings, dataset.schema, history, state, dataset.checksums).save(out)
        except OSError:
            remove_policy(policy)
            raise
        remove_policy(earlier)
    return policy


def _check_same_data(saved: Checkpoint, dataset: Dataset, out: Path) -> None:
    changed = {part for part, value in saved.checksums.items() if dataset.checksums[part] != value}
    if any(saved.schema[key] != dataset.schema[key] for key in ("classes", "multilabel")):
        changed.add("labels")
    if "split" in changed and dataset.schema["mean"] is not None:  # they are standardised on the training nodes
        changed.discard("features")
    elif any(saved.schema[key] != dataset.schema[key] for key in ("num_features", "features", "mean", "std")):
        changed.add("features")
    if changed:
        parts = " and ".join(part for part in dataset.checksums if part in changed)
        raise UserError(
            f"the {parts} of {dataset.label} changed since the run in {out} began"
            + (", so it is another graph" if "edges" in changed else "")
            + "; restore the files, or start a new run without --resume"
        )


def _metrics(trainer: Trainer, history: TrainingLog) -> dict[str, Any]:
    """Leaves the best epoch's weights in the model."""
    task = trainer.task
    trainer.load_for_inference(history.best_model, history.best_sampler)
    val, test = trainer.logits_of(task.val, task.test)
    check_finite(test, history.best["epoch"])
    scores = {"val": task.scores(val, task.val), "test": task.scores(test, task.test)}
    return {
        "dataset": trainer.dataset.label,
        "metric": task.reported,
        "test_score": task.reported_score(test, task.test),
        "val_score": history.best["val_score"] if task.reported == task.metric else task.reported_score(val, task.val),
        "best_epoch": history.best["epoch"],
        "criterion": task.metric,
        "scores": scores,
        "baselines": baselines(trainer),
        "backend": trainer.sampler.backend,
        "device": str(trainer.device),
        "settings": trainer.settings.as_dict(),
        "epochs": history.epochs,
    }


def anchored(settings: Settings) -> Settings:
    """With absolute paths, so that a checkpoint finds its data from any working folder."""
    is_path = settings.dataset not in DATASETS and Path(settings.dataset).exists()
    dataset = str(Path(settings.dataset).absolute()) if is_path else settings.dataset
    files = {stem: settings.layout.file(Path(dataset), stem) for stem in FILES}
    tables: dict[str, Any] = {stem: str(path.absolute()) for stem, path in files.items() if path}
    return replace(settings, dataset=dataset, data_root=str(Path(settings.data_root).absolute()), **tables)


def _begun(given: dict[str, Any]) -> Settings:
    """For `ResidualNet` they serve only to read the data, which then chooses a preset."""
    return resolve(**without_layers(given) if given.get("model") == MODEL else given)


def _continued(saved: Settings, given: dict[str, Any]) -> Settings:
    settings = saved.moved(given)
    for name in sorted(given.keys() - MOVABLE):
        if getattr(settings, name) != (began := getattr(saved, name)):
            raise UserError(
                f"the run began with {flag(name)} {began if began != '' else 'unset'}, not {given[name]}; "
                "leave that option out, or start a new run without --resume"
            )
    return settings


def _make_way(out: Path, resume: bool, saved: Checkpoint | None) -> None:
    if saved is not None:
        say(f"resuming after epoch {len(saved.history.epochs)}")
        continue_file(out / NAME)
    elif resume:
        say(f"{out} holds no checkpoint, so the run starts afresh")
    elif (out / NAME).exists():
        say(f"{out} holds an earlier run, which --resume would have continued")
        policy = None
        with suppress(UserError):
            policy = policy_path(Checkpoint.load(out).trainer["sampler"], out)
        set_aside([*(out / name for name in OUTPUTS), *filter(None, [policy])])


def _describe(record: dict[str, Any], epochs: int) -> str:
    line = "epoch {epoch}/{0}  loss {loss:.4f}  val {val_score:.4f}  {seconds:.2f} s"
    if "entropy_ratio" in record:
        line += "  entropy {entropy_ratio:.4f}  capped {capped_share:.2%}"
    if "reward_mean" in record:
        line += "  reward mean {reward_mean:.3g} max {reward_max:.3g}"
    return line.format(epochs, **record)
