"""What `train` does when it is not told how: `ResidualNet`, with a preset that suits the graph."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch.distributed as dist

from thanos_gnn.harness.datasets import Dataset
from thanos_gnn.harness.devices import choose_device, free_bytes
from thanos_gnn.harness.training.loop import fit, merit
from thanos_gnn.harness.training.presets import resolve, without_layers
from thanos_gnn.harness.training.ranks import of_first_rank
from thanos_gnn.harness.training.registry import build_trainer
from thanos_gnn.harness.training.settings import Settings, flag
from thanos_gnn.models.residual import MANY_FEATURES
from thanos_gnn.sampler import support
from thanos_gnn.sampler.free_memory import available_bytes

MODEL = "residual"
_OF_THE_PAPERS = {"model", "sampler", "exact_first_layer", "gamma", "eta", "restart_every", "reward"}
"""With any of these options, the defaults are the Thanos paper's GCN and sampler."""

# Validation nodes chose all that follows: see results/default/README.md.
_FEW = {"hidden": 64, "dropout": 0.5, "lr": 0.01, "layer_norm": False}
_DATED = {"hidden": 32, "fanouts": (16, 4), "dropout": 0.3, "lr": 0.01, "layer_norm": False, "patience": 0}
PRESETS: dict[str, dict[str, Any]] = {
    "deep": {"hidden": 64, "layers": 3, "fanouts": (10,), "dropout": 0.3, "input_dropout": 0.0, "lr": 0.003},
    "wide": {"hidden": 256, "layers": 2, "fanouts": (3,), "dropout": 0.5, "smoothing": 0.5, "lr": 0.002},
    "smooth": _FEW | {"layers": 4, "fanouts": (3, 3), "smoothing": 0.9, "weight_decay": 0.02},
    "own": _FEW | {"layers": 2, "fanouts": (3,), "weight_decay": 0.005},
    "faint": _FEW | {"layers": 3, "fanouts": (3,), "smoothing": 0.5, "input_dropout": 0.9, "weight_decay": 0.0005},
    "links": {"hidden": 128, "layers": 2, "dropout": 0.1, "smoothing": 0.7, "lr": 0.003},
    "events": {
        "hidden": 64,
        "fanouts": (10,),
        "dropout": 0.1,
        "smoothing": 0.9,
        "lr": 0.002,
        "batch_size": 512,
        "patience": 0,
    },
    "dated": _DATED,
    "foresight": _DATED | {"foresight": 10.0},
}
_WITHOUT_HISTORY = {"history": False, "layers": 0, "fanouts": (10, 5)}
_FEW_LABELS = 2000
_TRIAL_EPOCHS = 60
_MOST_TRIAL_WORK = 10**5
"""Nodes and a tenth of the edges. An epoch with few labels costs what its exact pass does."""
_MOST_EPOCHS, _LEAST_EPOCHS = 280, 10
_MOST_EVENT_EPOCHS = 100
_TRIAL_EXAMPLES, _TRIAL_STEPS = 25_000, 250
"""Among events, a trial learns from so many of the latest examples, for about so many steps."""
_LAST_RATE = 0.1
"""As a share of the first."""
_LARGE, _NODES_A_LABEL = 200_000, 50
_USABLE = 0.7


def with_default_model(given: dict[str, Any]) -> dict[str, Any]:
    options = given if given.keys() & _OF_THE_PAPERS else given | {"model": MODEL}
    return {"sampler": "uniform"} | options if options.get("model") == MODEL else options


def chosen(dataset: Dataset, given: dict[str, Any], group: dist.ProcessGroup | None) -> tuple[Settings, list[str]]:
    """The `given` settings over those of the preset for `dataset`, and lines that say what was chosen and why."""
    (presets, reason), obstacle = _candidates(dataset, given), None
    best, way = next(iter(presets)), dict[str, Any](history=False, layers=0, input_dropout=0.0)
    if dataset.events is None:
        obstacle = None if "history" in given else of_first_rank(_obstacle(dataset, presets[best], given), group)
        way = {"history": True} if given.get("history", not obstacle) else _WITHOUT_HISTORY
    candidates = {name: _settings(dataset, preset | way, given) for name, preset in presets.items()}
    if len(set(candidates.values())) > 1:
        tried = {name: _trial(dataset, settings, group, name == best) for name, settings in candidates.items()}
        best = of_first_rank(max(tried, key=lambda name: tried[name][0]), group)
        reason += "; in trials on validation nodes, " + ", ".join(f"{name} {tried[name][1]:.4f}" for name in tried)
    settings = candidates[best]
    lines = [f"ResidualNet, preset {best} ({reason}):", f"  {as_options(settings, decided(dataset))}"]
    return settings, [*lines, f"sampling plainly, as {obstacle}"] if obstacle else lines


def decided(dataset: Dataset) -> tuple[str, ...]:
    """With all of these given, nothing is left to a preset."""
    return (
        *("layers", "hidden", "fanouts", "history", "smoothing", "layer_norm", "dropout", "input_dropout"),
        *("lr", "lr_decay", "weight_decay", "epochs", "patience"),
        *(() if dataset.events is None else ("batch_size", "temporal_strategy", "foresight")),
    )


def _for_events(dataset: Dataset, given: dict[str, Any]) -> tuple[dict[str, dict[str, Any]], str]:
    ways = ["last", "uniform"] if dataset.schema["time"] else ["uniform"]
    if "temporal_strategy" in given:
        ways = [given["temporal_strategy"]]
    if dataset.links is not None:
        names, reason = ["events"], "for links among events"
    else:
        names, reason = ["dated"] if "foresight" in given else ["foresight", "dated"], "for dated labels"
    return {f"{name}-{way}": PRESETS[name] | {"temporal_strategy": way} for name in names for way in ways}, reason


def _candidates(dataset: Dataset, given: dict[str, Any]) -> tuple[dict[str, dict[str, Any]], str]:
    graph, labels, width = dataset.graph, len(dataset.train), dataset.x.shape[1]
    if dataset.events is not None:
        return _for_events(dataset, given)
    if dataset.links is not None:
        return {"links": PRESETS["links"]}, "for links"
    names = ("wide", "smooth", "own", "faint") if width >= MANY_FEATURES else ("deep", "smooth", "own")
    if labels < _FEW_LABELS and graph.num_nodes + graph.num_edges // 10 <= _MOST_TRIAL_WORK:
        return {name: PRESETS[name] for name in names}, f"{labels:,} training labels"
    return {names[0]: PRESETS[names[0]]}, f"{labels:,} training labels and {width:,} features"


def _settings(dataset: Dataset, preset: dict[str, Any], given: dict[str, Any]) -> Settings:
    options: dict[str, Any] = {"input_dropout": 0.5 if dataset.x.shape[1] >= MANY_FEATURES else 0.1}
    options |= {"weight_decay": 0.0} | preset  # and not the data set's, which is for GCN
    if options["history"]:
        options["layers"] = max(options["layers"], len(given.get("fanouts", ())))
    else:
        options["fanouts"] += options["fanouts"][-1:] * (given.get("layers", 0) - len(options["fanouts"]))
    epochs = _epochs(dataset, (options | given).get("batch_size", Settings.batch_size))
    schedule = {"epochs": epochs, "patience": epochs // 3, "lr_decay": round(_LAST_RATE ** (1 / epochs), 3)}
    return resolve(**schedule | options | given)


def _epochs(dataset: Dataset, batch_size: int) -> int:
    steps = -(-len(dataset.train) // batch_size)
    most, least = (_MOST_EPOCHS, _LEAST_EPOCHS) if dataset.events is None else (_MOST_EVENT_EPOCHS, 1)
    return max(round(most / steps**0.5), least)


def _obstacle(dataset: Dataset, preset: dict[str, Any], given: dict[str, Any]) -> str | None:
    """What rules history out, if anything does."""
    settings, nodes = _settings(dataset, preset | _WITHOUT_HISTORY, without_layers(given)), dataset.graph.num_nodes
    if refusal := support.refusal(support.HISTORY, *settings.parts):
        return refusal
    if nodes > max(_LARGE, _NODES_A_LABEL * len(dataset.train)):
        return f"history would pass over {nodes:,} nodes in each epoch, for {len(dataset.train):,} training labels"
    device, layers = choose_device(settings.device), given.get("layers") or preset["layers"]
    needed = 4 * (layers + 2) * settings.hidden * nodes  # with the two tables of its exact pass
    if needed > _USABLE * (free := free_bytes(device) if device.type == "cuda" else available_bytes()):
        return f"history would need {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free"
    return None


def _trial(
    dataset: Dataset, settings: Settings, group: dist.ProcessGroup | None, is_usual: bool
) -> tuple[float, float]:
    """Its merit, and its validation score. It ignores `--epochs`, which a resumed run may change.

    The usual choice wins where the scores are within the task's `slack`. Among events only the last epoch is scored,
    since the best of many noisy scores would favour the noisiest.
    """
    epochs = min(_epochs(dataset, settings.batch_size), _TRIAL_EPOCHS)
    if dataset.events is not None:
        latest = dataset.events.asked_at[dataset.train].argsort(stable=True)[-_TRIAL_EXAMPLES:]
        dataset = replace(dataset, train=dataset.train[latest].sort().values)
        epochs = min(-(-_TRIAL_STEPS * settings.batch_size // len(latest)), _TRIAL_EPOCHS)
    trainer = build_trainer(dataset, replace(settings, epochs=epochs, patience=epochs // 3), group)
    best = fit(trainer, 1 if dataset.events is None else epochs, test=False).best
    return merit(trainer.task, best) + is_usual * trainer.task.slack, best["val_score"]


def as_options(settings: Settings, names: Iterable[str]) -> str:
    """As they would be typed."""

    def typed(name: str, value: Any) -> str:
        if isinstance(value, bool):
            return flag(name if value else f"no_{name}")
        return f"{flag(name)} {','.join(map(str, value)) if isinstance(value, tuple) else value}"

    return " ".join(typed(name, getattr(settings, name)) for name in dict.fromkeys(names))
