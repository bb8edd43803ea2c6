"""`thanos-gnn compare`: short runs of every sampler on one graph."""

import math
import time
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import pandas as pd

from thanos_gnn.harness.devices import synchronize
from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.experiments.runner import Request, Row, collect, grid
from thanos_gnn.harness.experiments.trials import QUICK, SAMPLERS, scores, settings_of, trainer_of
from thanos_gnn.harness.reporting import plots, summaries
from thanos_gnn.harness.reporting.console import say
from thanos_gnn.harness.reporting.summaries import intervals
from thanos_gnn.harness.reporting.tables import markdown_text, show_table, write_tables
from thanos_gnn.harness.training import History, dataset_of, resolve
from thanos_gnn.harness.training.registry import trainer_class

_STEPS, _MOST_EPOCHS, _WIDTH = 300, 50, 100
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
    label, title = first.label, f"test {trainer_of(first, replace(plain, sampler='graphsage')).task.metric} in percent"
    for note in first.notes:
        say(note)
    del first
    warm: set[str] = set()

    def trial(job: Row) -> list[Row]:
        settings = settings_of(request, job, **QUICK, epochs=epochs)
        dataset = dataset_of(settings)
        if job["sampler"] not in warm:  # so that no run's time holds an import or a kernel's compilation
            trainer = trainer_of(dataset, settings)
            trainer.step(trainer.start_epoch(0)[0][:2])
            warm.add(job["sampler"])
        start, history = time.perf_counter(), History()
        trainer = trainer_of(dataset, settings)
        synchronize(trainer.device)
        setup = time.perf_counter() - start
        row = scores(trainer, history)
        seconds = setup + sum(record["seconds"] for record in history.epochs)
        return [row | {"epochs": settings.epochs, "seconds": seconds, "setup_seconds": setup}]

    could_precompute = plain.model == "gcn" and len(plain.fanouts) > 1 and not plain.exact_first_layer
    could_precompute &= plain.task != "links"
    samplers = SAMPLERS + ["exact-first-layer"] * could_precompute
    if not find_spec("pymetis"):
        say("ClusterGCN is left out, because it needs pymetis, which is not installed")
        samplers.remove("cluster")
    jobs = grid(dataset=[name], seed=range(request.seeds), sampler=samplers)
    table = collect(request, "compare", jobs, trial)
    table = table[table["dataset"] == name]

    slower = table["seconds"] - summaries.baseline(table, [], "seconds")
    columns = summaries.score_columns(table, []) | {
        "seconds": (table["seconds"], summaries.number(".2f")),
        "seconds, against graphsage": (slower, summaries.difference(summaries.number("+.2f"), "slower", "faster")),
        "feature nodes": (table["feature_nodes"], lambda mean, _: f"{mean:,.0f}"),
    }
    lines = summaries.summary(table, ["sampler"], columns)
    caption = f"{label}: {plain.model}, {title}; epochs: {table['epochs'].max()}, seeds: {table['seed'].nunique()}"
    write_tables(request.out / "compare.md", {f"{markdown_text(caption)}.\n{_NOTE}": lines})
    with plots.plotting(request.out / "compare.png", 10, 4.8) as figure:
        _plot(figure, table, caption)
    show_table(caption, lines, _WIDTH)
    print(_NOTE)


def _plot(figure: Any, table: pd.DataFrame, caption: str) -> None:
    figure.suptitle(f"{caption}\nfilled: exact inference; hollow: sampled inference", parse_math=False, fontsize=10)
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
