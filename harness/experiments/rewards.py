"""The largest and the mean reward through training (Figure 5 of the Thanos paper)."""

import numpy as np
import torch

from thanos_gnn.harness.experiments.runner import Request, Row, collect, grid
from thanos_gnn.harness.experiments.trials import checkpoints, labelled, trainer_for
from thanos_gnn.harness.reporting import plots, summaries
from thanos_gnn.harness.training import Trainer, TrainingLog
from thanos_gnn.sampler import LearningSampler

SAMPLERS = ["bandit", "thanos", "normalized"]
_SPANS = 20


def run(request: Request) -> None:
    jobs = grid(dataset=request.datasets or ["cora"], seed=range(request.seeds), sampler=SAMPLERS)
    table = labelled(collect(request, "rewards", jobs, lambda job: _rewards(trainer_for(request, job))))

    whole = {"reward_max": "max", "reward_mean": "mean", "rescaling_change": "max"}
    runs = table.groupby(["dataset", "sampler", "seed"], sort=False).agg(whole).reset_index()
    columns = {
        "largest reward": (runs["reward_max"], summaries.formatted(".3g")),
        "mean reward": (runs["reward_mean"], summaries.formatted(".3g")),
        "largest over mean": (runs["reward_max"] / runs["reward_mean"], summaries.formatted(".1f")),
        "largest change if h is scaled by 1,000": (runs["rescaling_change"], summaries.formatted(".2g")),
    }
    summaries.publish_means(
        request.out / "rewards.md", runs, ["dataset", "sampler"], {"Rewards over a whole run of GCN.": columns}
    )
    panels = {"reward_max": "largest reward", "reward_mean": "mean reward"}
    plots.plot_curves(request.out / "rewards.png", table, "epoch", panels, yscale="log")


def _rewards(trainer: Trainer) -> list[Row]:
    """A row for each span of epochs, over all of its steps."""
    sampler, last = trainer.sampler, trainer.settings.epochs
    assert isinstance(sampler, LearningSampler)
    rows, steps = [], []
    ends = {span[-1] for span in np.array_split(np.arange(1, last + 1), min(_SPANS, last))}
    for record in checkpoints(trainer, TrainingLog(), 1, lambda _: steps.append(sampler.reward_stats())):
        if record["epoch"] in ends:
            rows.append(
                {
                    "epoch": record["epoch"],
                    "reward_max": max(step["reward_max"] for step in steps),
                    "reward_mean": sum(step["reward_mean"] for step in steps) / len(steps),
                    "rescaling_change": _rescaling_change(trainer, sampler),
                }
            )
            steps.clear()
    return rows


@torch.no_grad()
def _rescaling_change(trainer: Trainer, sampler: LearningSampler) -> float:
    """The most that any reward changes when h is scaled by 1,000, in a new batch of the latest seeds."""
    assert trainer.batch is not None
    seeds = trainer.batch.nodes[: trainer.batch.num_sampled_nodes[0]]
    batch = sampler.frozen().sample(seeds[seeds >= 0])
    x = trainer.features.read(batch.nodes)
    _, (h, edge_weight) = trainer.model.eval()(x, batch, return_messages=True)
    change = sampler.rewards(batch, 1000 * h, edge_weight) - sampler.rewards(batch, h, edge_weight)
    return max(change.abs().tolist(), default=0.0)
