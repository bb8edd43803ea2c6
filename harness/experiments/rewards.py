"""The largest and the mean reward through training (Figure 5 of the Thanos paper)."""

import numpy as np
import torch

from thanos_gnn.harness.experiments import report
from thanos_gnn.harness.experiments.runner import Request, Row, collect, grid
from thanos_gnn.harness.experiments.trials import settings_of, trainer_of
from thanos_gnn.harness.presets import dataset_of
from thanos_gnn.harness.results import plotting
from thanos_gnn.harness.trainer import Trainer
from thanos_gnn.sampler import LearningSampler

SAMPLERS = ["bandit", "thanos", "normalized"]
_SPANS = 20


def run(request: Request) -> None:
    def trial(job: Row) -> list[Row]:
        settings = settings_of(request, job)
        return _rewards(trainer_of(dataset_of(settings), settings))

    jobs = grid(dataset=request.datasets or ["cora"], seed=range(request.seeds), sampler=SAMPLERS)
    table = report.labelled(collect(request, "rewards", jobs, trial))

    whole = {"reward_max": "max", "reward_mean": "mean", "rescaling_change": "max"}
    runs = table.groupby(["dataset", "sampler", "seed"], sort=False).agg(whole).reset_index()
    columns = {
        "largest reward": (runs["reward_max"], report.number(".3g")),
        "mean reward": (runs["reward_mean"], report.number(".3g")),
        "largest over mean": (runs["reward_max"] / runs["reward_mean"], report.number(".1f")),
        "largest change if h is scaled by 1,000": (runs["rescaling_change"], report.number(".2g")),
    }
    lines = report.summary(runs, ["dataset", "sampler"], columns)
    report.write_tables(request.out / "rewards.md", {"Rewards over a whole run of GCN.": lines})

    with plotting(request.out / "rewards.png", 9, 0.6 + 3 * table["dataset"].nunique()) as figure:
        panels = figure.subplots(table["dataset"].nunique(), 2, sharey="row", squeeze=False)
        for pair, (dataset, rows) in zip(panels, table.groupby("dataset", sort=False), strict=True):
            for axes, column, title in zip(pair, ("reward_max", "reward_mean"), ("largest", "mean"), strict=True):
                report.curves(axes, rows, "epoch", column)
                axes.set(xlabel="epoch", yscale="log")
                axes.set_title(f"{dataset}: {title} reward", parse_math=False)
        report.legend(figure)


def _rewards(trainer: Trainer) -> list[Row]:
    """A row for each span of epochs, over all of its steps."""
    sampler, last = trainer.sampler, trainer.settings.epochs
    assert isinstance(sampler, LearningSampler)
    rows = []
    for span in np.array_split(np.arange(1, last + 1), min(_SPANS, last)):
        steps = []
        for epoch in span.tolist():
            for seeds in trainer.start_epoch(epoch):
                trainer.step(seeds)
                steps.append(sampler.reward_stats())
        rows.append(
            {
                "epoch": epoch,
                "reward_max": max(step["reward_max"] for step in steps),
                "reward_mean": sum(step["reward_mean"] for step in steps) / len(steps),
                "rescaling_change": _rescaling_change(trainer, sampler, seeds),
            }
        )
    return rows


@torch.no_grad()
def _rescaling_change(trainer: Trainer, sampler: LearningSampler, seeds: torch.Tensor) -> float:
    """The most that any reward of one batch changes when h is scaled by 1,000."""
    batch = sampler.frozen().sample(seeds)
    x = trainer.inputs[batch.nodes.to(trainer.inputs.device)].to(trainer.device)
    _, (h, edge_weight) = trainer.model.eval()(x, batch, return_messages=True)
    change = sampler.rewards(batch, 1000 * h, edge_weight) - sampler.rewards(batch, h, edge_weight)
    return max(change.abs().tolist(), default=0.0)
