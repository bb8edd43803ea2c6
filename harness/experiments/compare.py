"""`thanos-gnn compare`: short runs of every sampler on one graph."""

import math
import textwrap
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import pandas as pd

from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.experiments.runner import Request, Row, collect, grid
from thanos_gnn.harness.experiments.trials import (
    OURS,
    QUICK,
    SAMPLERS,
    VARIANTS,
    applies,
    scores,
    settings_of,
    timed_trainer,
    trainer_of,
)
from thanos_gnn.harness.reporting import plots, summaries
from thanos_gnn.harness.reporting.console import say
from thanos_gnn.harness.reporting.summaries import intervals
from thanos_gnn.harness.reporting.tables import publish
from thanos_gnn.harness.training import Trainer, TrainingLog, dataset_of, resolve
from thanos_gnn.harness.training.baselines import baselines, on_test
from thanos_gnn.harness.training.default import MODEL, as_options, decided
from thanos_gnn.harness.training.registry import trainer_class

_STEPS, _MOST_EPOCHS, _WIDTH = 300, 50, 100
_TRIED = [*SAMPLERS, "shared", "normalized-sharp", "exact-first-layer", *OURS]
_TIE = 0.005
_WAYS_ON_EVENTS = {"exact": "uniform draws", "sampled": "own draws"}
"""No inference on events is exact."""
_NOTE = (
    "± is a 95 % interval over seeds. A difference is within noise if its interval holds 0, and more\n"
    "--seeds narrow it. About one in twenty leaves 0 out by chance. graphsage is uniform sampling."
)


def run(request: Request) -> None:
    (name,) = request.datasets or []
    plain = resolve(**request.given, dataset=name)
    if trainer_class(plain.model).own_sampler:
        raise UserError(f"--model {plain.model} picks its own neighbours; compare samplers with another model")
    first = dataset_of(plain)
    epochs = min(math.ceil(_STEPS / math.ceil(len(first.train) / plain.batch_size)), _MOST_EPOCHS)
    trainer = trainer_of(first, replace(plain, sampler="graphsage"))
    label, title, floor = first.label, f"test {trainer.task.reported} in percent", _baselines(trainer)
    for note in first.notes:
        say(note)
    # Among events each seed has a subgraph of its own, which whole neighbourhoods would make far too large.
    unfit = () if first.events is None else ("vanilla", "cluster", "exact-first-layer", *OURS)
    ways = summaries.WAYS if first.events is None else _WAYS_ON_EVENTS
    of_preset = decided(first) if plain.model == MODEL else ()
    del first, trainer

    def trial(job: Row) -> list[Row]:
        settings = settings_of(request, job, **QUICK, epochs=epochs)
        (trainer, setup), history = timed_trainer(settings), TrainingLog()
        row = scores(trainer, history)
        seconds = setup + sum(record["seconds"] for record in history.epochs)
        return [row | {"epochs": settings.epochs, "seconds": seconds, "setup_seconds": setup}]

    samplers = [
        tried for tried in _TRIED if tried not in unfit and applies(request, {"dataset": name, "sampler": tried})
    ]
    if "cluster" in samplers and not find_spec("pymetis"):
        say("ClusterGCN is left out, because it needs pymetis, which is not installed")
        samplers.remove("cluster")
    jobs = grid(dataset=[name], seed=range(request.seeds), sampler=samplers)
    table = collect(request, "compare", jobs, trial)
    table = table[table["dataset"] == name]

    slower = table["seconds"] - summaries.baseline(table, [], "seconds")
    columns = summaries.score_columns(table, [], ways=ways) | {
        "seconds": (table["seconds"], summaries.formatted(".2f")),
        "seconds, against graphsage": (slower, summaries.difference(summaries.formatted("+.2f"), "slower", "faster")),
        "feature nodes": (table["feature_nodes"], lambda mean, _: f"{mean:,.0f}"),
    }
    lines = summaries.summary(table, ["sampler"], columns)
    caption = f"{label}: {plain.model}, {title}; epochs: {table['epochs'].max()}, seeds: {table['seed'].nunique()}"
    best = recommended(table)
    chosen = settings_of(request, {"dataset": name, "sampler": best}, **QUICK, epochs=epochs)
    flags = as_options(chosen, (*VARIANTS[best], *QUICK, "epochs", *of_preset))
    advice = f"Recommended: {best}, the fastest within half a point of the best validation score. Add to train:"
    publish(request.out / "compare.md", {caption: lines}, _WIDTH, f"{floor}\n\n{_NOTE}\n\n{advice} `{flags}`")
    with plots.plotting(request.out / "compare.png", 10, 4.8) as figure:
        _plot(figure, table, caption, ways)
    print(
        textwrap.fill(floor, _WIDTH),
        _NOTE,
        textwrap.fill(advice, _WIDTH),
        textwrap.fill(flags, _WIDTH - 2, break_on_hyphens=False).replace("\n", " \\\n"),
        sep="\n",
    )


def _baselines(trainer: Trainer) -> str:
    shown = [f"{name} {100 * score:.1f}" for name, score in on_test(baselines(trainer), trainer.task.reported).items()]
    return f"Baselines, on the split of seed 0: {', '.join(shown)}." if shown else ""


def recommended(table: pd.DataFrame) -> str:
    """By exact inference on the validation nodes, so that the test scores stay a fair estimate."""
    means = table.groupby("sampler", sort=False)[["exact_val", "seconds"]].mean()
    return means[means["exact_val"] >= means["exact_val"].max() - _TIE]["seconds"].idxmin()


def _plot(figure: Any, table: pd.DataFrame, caption: str, ways: dict[str, str]) -> None:
    figure.suptitle(f"{caption}\nfilled: {ways['exact']}; hollow: {ways['sampled']}", parse_math=False, fontsize=10)
    costs = {"seconds": "seconds of set-up and training", "feature_nodes": "feature nodes a step"}
    for axes, (cost, title) in zip(figure.subplots(1, 2, sharey=True), costs.items(), strict=True):
        for way, face in (("exact", None), ("sampled", "white")):
            for dot in intervals(table, ["sampler"], way).itertuples():
                x = table.loc[table["sampler"] == dot.sampler, cost].mean()
                style = {"color": plots.COLORS[dot.sampler], "markerfacecolor": face, "elinewidth": 0.8}
                axes.errorbar(
                    x, 100 * dot.mean, 100 * dot.half_width, fmt="o", label=None if face else dot.sampler, **style
                )
        axes.set(xlabel=title, ylabel="test score (%)", xlim=(0, None))
    plots.legend(figure)
