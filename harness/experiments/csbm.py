"""Which neighbours a policy prefers as one class's features are scaled (Figures 6 and 7 of the Thanos paper)."""

import math

import torch

from thanos_gnn.harness.datasets import Dataset
from thanos_gnn.harness.experiments.draws import intra_class_shares
from thanos_gnn.harness.experiments.runner import Request, Row, collect, grid
from thanos_gnn.harness.experiments.trials import QUICK, refuse, scores, settings_of, trainer_of
from thanos_gnn.harness.reporting import plots, summaries
from thanos_gnn.sampler import Graph

SAMPLERS = ["graphsage", "bandit", "thanos", "normalized"]
SIGMAS = [0.1, 0.3, 1.0, 3.0, 10.0]
CLASSES = ["scaled", "other"]


def csbm(sigma: float, seed: int, n: int = 1000, d: int = 10, p: int = 200, lam: float = 1, mu: float = 1) -> Dataset:
    """The contextual stochastic block model: `n` nodes of mean degree `d` with `p` features, in which `lam` and
    `mu` say how much edges and features tell of a node's class. Class 0 has its features scaled by `sigma`."""
    generator = torch.Generator().manual_seed(seed)
    y = torch.arange(n) % 2
    sign = 1.0 - 2 * y
    linked = (torch.rand(n, n, generator=generator) < (d + lam * math.sqrt(d) * sign.outer(sign)) / n).triu(1)
    u = torch.randn(p, generator=generator) / math.sqrt(p)
    x = math.sqrt(mu / n) * sign.outer(u) + torch.randn(n, p, generator=generator) / math.sqrt(p)
    x[y == 0] *= sigma
    graph = Graph.from_edge_index((linked | linked.T).nonzero().T, n)
    parts = torch.randperm(n, generator=generator).tensor_split([3 * n // 5, 4 * n // 5])
    train, val, test = (ids.sort().values for ids in parts)
    return Dataset("csbm", graph, x, y, train, val, test, CLASSES, ids=None, synthetic=True, schema={})


def run(request: Request) -> None:
    refuse(request, "dataset", because="generates its own graphs")

    def trial(job: Row) -> list[Row]:
        dataset = csbm(job["sigma"], job["seed"])
        trainer = trainer_of(dataset, settings_of(request, job | {"dataset": "csbm"}, **QUICK, epochs=100))
        row, generator = scores(trainer), torch.Generator().manual_seed(job["seed"])
        for label, name in enumerate(CLASSES):
            nodes = dataset.train[dataset.y[dataset.train] == label]
            shares = intra_class_shares(trainer.sampler, nodes, dataset.y, generator)
            row |= {f"p_intra_{name}": float(shares.mean()), f"spread_{name}": float(shares.std())}
        return [row]

    table = collect(request, "csbm", grid(sigma=SIGMAS, seed=range(request.seeds), sampler=SAMPLERS), trial)
    titles = {f"{measure}_{name}": f"{measure}, {name} class" for measure in ("p_intra", "spread") for name in CLASSES}
    shares = {title: (table[column], summaries.formatted(".3f")) for column, title in titles.items()}
    tables = {
        "cSBM (synthetic). The spread is p_intra's standard deviation over a class's training nodes.": shares,
        "GCN's test score in percent.": summaries.score_columns(table, ["sigma"]),
    }
    summaries.publish_means(request.out / "csbm.md", table, ["sigma", "sampler"], tables)
    across = {"xscale": "log", "xlabel": "σ, the scale of one class's features"}
    plots.plot_curves(request.out / "csbm.png", table.assign(dataset="cSBM (synthetic)"), "sigma", titles, **across)
