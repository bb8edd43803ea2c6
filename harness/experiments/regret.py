"""Dynamic regret on a drifting bandit, with and without restarts, beside the rate of Theorem 3."""

import math
import warnings

import numpy as np
import torch
from torch import Tensor

from thanos_gnn.harness.devices import choose_device
from thanos_gnn.harness.errors import blaming_options
from thanos_gnn.harness.experiments.runner import Request, Row, collect, grid
from thanos_gnn.harness.experiments.trials import refuse
from thanos_gnn.harness.reporting import plots, summaries
from thanos_gnn.harness.reporting.tables import publish
from thanos_gnn.sampler import Graph, StepSizeWarning, ThanosSampler, theorem_schedule

ARMS, DRAWN = 10, 3
HORIZONS = [1000, 3000, 10_000, 30_000, 100_000]
POLICIES = ["no restarts", "restarts", "restarts, tuned per period"]


def drifting_means(steps: int, bandits: int, generator: torch.Generator) -> Tensor:
    """[steps, bandits, ARMS] in [0, 1]. Step t moves a mean by at most 1 / t, as the paper assumes of training."""
    phases = 2 * math.pi * torch.rand(bandits, ARMS, generator=generator)
    return (1 + (phases + 2 * torch.arange(1, steps + 1).log().view(-1, 1, 1)).sin()) / 2


def regrets(policy: str, means: Tensor, generator: torch.Generator, backend: str = "auto") -> Tensor:
    """For each bandit, the expected reward of each step's best arms, less that of the arms drawn, over all steps."""
    steps, bandits, _ = means.shape
    gamma, eta, period = theorem_schedule(ARMS, DRAWN, steps, per_period=policy == "restarts, tuned per period")
    arms, nodes = torch.arange(bandits * ARMS, device=means.device), torch.arange(bandits, device=means.device)
    graph = Graph.from_edge_index(torch.stack([bandits + arms, arms // ARMS]))
    with blaming_options():
        restart_every = None if policy == "no restarts" else period
        sampler = ThanosSampler(graph, [DRAWN], gamma, eta, restart_every, backend=backend, seed=steps)
    drawn = arms.new_empty(steps, bandits * DRAWN)
    with warnings.catch_warnings(action="ignore", category=StepSizeWarning):
        for step, rewards in enumerate(means.cpu().bernoulli(generator=generator).to(means.device).flatten(1)):
            batch = sampler.sample(nodes)
            sampler.update_rewards(batch, rewards[batch.edge_ids])
            drawn[step] = batch.edge_ids
    earned = means.flatten(1).gather(1, drawn).view(steps, bandits, DRAWN)
    return (means.topk(DRAWN).values - earned).sum((0, 2), dtype=torch.float64)


def run(request: Request) -> None:
    unused = sorted(request.given.keys() - {"device", "backend", "data_root"})
    refuse(request, *unused, "dataset", because="trains no model and reads no graph")

    def trial(job: Row) -> list[Row]:
        """All seeds at once, each a bandit of its own. They drift alike at every horizon."""
        generator = torch.Generator().manual_seed(0)
        means = drifting_means(job["steps"], job["seeds"], generator)
        means = means.to(choose_device(request.given.get("device", "auto")))
        found = regrets(job["policy"], means, generator, request.given.get("backend", "auto"))
        uniform = (means.topk(DRAWN).values.sum(2) - DRAWN * means.mean(2)).sum(0, dtype=torch.float64)
        return [{"seed": i, "regret": float(found[i]), "uniform": float(uniform[i])} for i in range(job["seeds"])]

    table = collect(request, "regret", grid(seeds=[request.seeds], steps=HORIZONS, policy=POLICIES), trial)
    table = table[table["seeds"] == request.seeds]
    steps = np.array(HORIZONS)
    rate = (steps * np.sqrt(np.log(steps))) ** (2 / 3)

    columns = {
        "regret": (table["regret"], summaries.formatted(".0f")),
        "share of uniform sampling's": (table["regret"] / table["uniform"], summaries.formatted(".2f")),
    }
    by_run = table.groupby(["policy", "seed"], sort=False)[["steps", "regret"]]
    slopes = by_run.apply(lambda run: _slope(run["steps"], run["regret"])).reset_index(name="slope")
    growth = summaries.summary(slopes, ["policy"], {"exponent": (slopes["slope"], summaries.formatted(".2f"))})
    growth.append({"policy": "Theorem 3's rate", "exponent": f"{_slope(steps, rate):.2f}"})
    caption = f"A drifting bandit (synthetic) that draws {DRAWN} of {ARMS} arms."
    lines = summaries.summary(table, ["steps", "policy"], columns)
    publish(request.out / "regret.md", {caption: lines, "Regret as a power of the horizon.": growth})

    with plots.plotting(request.out / "regret.png", 7, 4.5) as figure:
        axes = figure.subplots()
        plots.curves(axes, table, "steps", "regret", by="policy")
        uniform = table.groupby("steps")["uniform"].mean()
        axes.plot(uniform.index, uniform, color="tab:gray", label="uniform sampling")
        start = table.loc[(table["steps"] == steps[0]) & (table["policy"] == POLICIES[-1]), "regret"].mean()
        axes.plot(steps, rate * start / rate[0], "k--", label="Theorem 3's rate, (T √ln T)^⅔, up to a constant")
        axes.set(xscale="log", yscale="log", xlabel="horizon T", ylabel="dynamic regret", title=caption)
        axes.legend()


def _slope(steps: np.ndarray, regret: np.ndarray) -> float:
    return float(np.polyfit(np.log(steps), np.log(regret), 1)[0])
