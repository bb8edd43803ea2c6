"""The fields of `Settings` as command-line options."""

import inspect
from collections.abc import Callable
from copy import copy
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, cast, get_args

import typer

from thanos_gnn.harness.datasets.dataset import FILES
from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.training.settings import LAYOUT, Settings, flag, names_data

Command = Callable[..., None]
Out = Annotated[Path, typer.Option(help="The folder to write to.")]
Run = Annotated[Path, typer.Option(help="The folder of a training run.", show_default=False)]
RunOrOut = Annotated[Path | None, typer.Option(help="The folder to write to.", show_default="the run's")]
At = Annotated[str | None, typer.Option(help="Events: see only the edges before this time.", show_default="the end")]
READING = ("dataset", "data_root", "scale", "directed", "task", "seed", "split", *LAYOUT)
"""The settings that say what is read, and how."""
_LISTS = ("features", "categories", "ignore")
_SINGLE = (
    "dataset",
    "run",
    "like",
    "pairs",
    *FILES,
    "id_column",
    "label_column",
    "edge_columns",
    "time_column",
)
"""Options that name files or columns. Given twice, lists add up and these are refused; of any other, the last wins."""
_OF_EVENTS = (
    "labels",
    "time_column",
    "two_sided",
    "one_sided",
    "source_nodes",
    "target_nodes",
    "temporal_strategy",
    "foresight",
)
PANELS = {
    "What to read and learn": ("dataset", "nodes", "edges", "task", "model", "sampler", "fanouts", "history", "epochs"),
    "Your own tables": tuple(name for name in LAYOUT if name not in (*FILES, *_OF_EVENTS)),
    "Events": _OF_EVENTS,
    "The data set": ("directed", "split", "seed", "data_root", "scale"),
    "Training": ("metric", "patience", "class_weights", "batch_size", "lr", "lr_decay", "weight_decay"),
    "The model": (
        *("layers", "hidden", "dropout", "input_dropout", "smoothing", "layer_norm"),
        *("exact_first_layer", "heads", "attention_dropout"),
    ),
    "The sampler": ("reward", "gamma", "eta", "restart_every", "compatibility", "partitions", "parts_per_batch"),
    "Devices and processes": ("device", "backend", "host_features", "partition", "lookahead"),
    "GRARF": ("field", "max_field_size", "q_head", "node_vector", "constructor_lr"),
}
"""How `--help` groups the settings, with what people need first at the top. One that is missing goes ungrouped."""
_PANEL_OF = {name: panel for panel, names in PANELS.items() for name in names}


def with_settings(
    *, only: tuple[str, ...] = (), without: tuple[str, ...] = (), **shown: Any
) -> Callable[[Command], Command]:
    """Add settings to a command's options. Its parameter `given` receives those that the user gave.

    `shown` has the defaults for `--help` where they are not those of `Settings`.
    """
    by_name = {spec.name: spec for spec in fields(Settings)}
    specs = [by_name[name] for name in _PANEL_OF | by_name if name not in without and (not only or name in only)]

    def decorate(command: Command) -> Command:
        def run(**values: Any) -> None:
            values = {name: _one(name, value) for name, value in values.items()}
            given = {spec.name: value for spec in specs if (value := values.pop(spec.name)) is not None}
            if "fanouts" in given:
                given["fanouts"] = _fanouts(given["fanouts"])
            command(given=given, **values)

        parameters = [p for p in inspect.signature(command).parameters.values() if p.name != "given"]
        parameters += [_parameter(spec, shown.get(spec.name, spec.default)) for spec in specs]
        parameters = [_repeatable(p) if p.name in (*_LISTS, *_SINGLE) else p for p in parameters]
        vars(run)["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {p.name: p.annotation for p in parameters}
        run.__name__, run.__doc__ = command.__name__, command.__doc__
        return run

    return decorate


def with_moved_settings(command: Command) -> Command:
    """The settings in which the use of a finished run may differ from the run."""
    settled = ("labels", "two_sided", "one_sided")
    inherited = ("dataset", "data_root", "host_features", "partition", *(x for x in LAYOUT if x not in settled))
    shown: dict[str, Any] = dict.fromkeys(inherited, "the run's")
    return with_settings(only=(*inherited, "device", "backend"), **shown)(command)


def require_data(given: dict[str, Any]) -> None:
    if not names_data(given):
        raise UserError("say what to read, such as --dataset cora, --dataset PATH, or --nodes FILE --edges FILE")


def _parameter(spec: Any, default: Any) -> inspect.Parameter:
    kind = str if spec.name == "fanouts" else spec.type
    name = flag(spec.name)
    if spec.name in ("host_features", "partition", "history", "layer_norm"):  # a run or a preset may have them on
        name += f"/--no-{name[2:]}"
    option = typer.Option(
        name,
        help=spec.metadata["help"],
        show_default=_as_typed(default) or spec.metadata["unset"],
        rich_help_panel=_PANEL_OF.get(spec.name),
    )
    annotation = cast(Any, Annotated)[kind | None, option]
    return inspect.Parameter(spec.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _as_typed(default: Any) -> str:
    if isinstance(default, tuple):
        return ",".join(map(str, default))
    return ("on" if default else "off") if isinstance(default, bool) else str(default)


def _repeatable(parameter: inspect.Parameter) -> inspect.Parameter:
    """Taken as a list, because click would keep only the last."""
    kind, option = get_args(parameter.annotation)
    kind = (get_args(kind) or (kind,))[0]
    option = copy(option)
    option.metavar = f"<{kind.__name__.lower()}>"  # `--help` would else call it a list
    return parameter.replace(annotation=cast(Any, Annotated)[cast(Any, list)[kind] | None, option])


def _one(name: str, values: Any) -> Any:
    if name not in (*_LISTS, *_SINGLE):
        return values
    first, *others = dict.fromkeys(values or [None])
    if others and name in _LISTS:
        return ",".join(filter(None, values))
    if others:
        cure = "; to read several files as one table, name a folder that holds them" if name in FILES else ""
        raise UserError(f"{flag(name)} is given as {str(first)!r} and as {str(others[0])!r}, and takes one{cure}")
    return first


def _fanouts(text: str) -> tuple[int, ...]:
    try:
        return tuple(int(part) for part in text.split(","))
    except ValueError:
        raise UserError(f"--fanouts takes whole numbers with commas between, such as 3,3; got {text!r}") from None


def listed(text: str) -> list[str]:
    """The distinct names in a list with commas."""
    return list(dict.fromkeys(part.strip() for part in text.split(",")))
