"""Long-distance dependency (LDD): scores as edges stretch into paths of noise, and how far fields then reach."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.sparse import csgraph, csr_array

from thanos_gnn.harness.datasets import Dataset
from thanos_gnn.harness.datasets.edges import simple_graph
from thanos_gnn.harness.datasets.memory import require_memory
from thanos_gnn.harness.experiments.grarf_settings import NAMES, baseline_choices, trained
from thanos_gnn.harness.experiments.runner import Request, Row, collect, grid
from thanos_gnn.harness.experiments.trials import FIELDS, refuse, settings_of
from thanos_gnn.harness.reporting import plots
from thanos_gnn.harness.training import dataset_of

LAMBDAS = (0, 1, 2, 3)
MODELS = ("gcn", "gat", "grarf", "grarf-random")
FIELD_SIZE = 5
DEGREES = range(2, 14)
SHOWN_LAMBDA = 2
"""The one whose dependency lengths are drawn."""


def stretch(dataset: Dataset, mean: float, seed: int) -> Dataset:
    """Each edge becomes a path through Poisson(`mean`) noise nodes, numbered after the real ones.

    A noise node takes each feature from a random real node: the same marginals, and no class.
    """
    rng, real = np.random.default_rng(seed), dataset.graph.num_nodes
    edges = dataset.graph.edge_index().numpy()
    starts, ends = edges[:, edges[0] < edges[1]]
    counts = rng.poisson(mean, len(starts))
    require_memory(16 * (real + int(counts.sum())) * dataset.x.shape[1], f"{dataset.label} stretched by λ = {mean}")
    noise = real + np.arange(counts.sum())
    after = counts.cumsum()
    paths = np.stack([np.insert(noise, after - counts, starts), np.insert(noise, after, ends)])
    donors = torch.from_numpy(rng.integers(real, size=(len(noise), dataset.x.shape[1])))
    unlabelled = dataset.y.new_full((len(noise), *dataset.y.shape[1:]), 0 if dataset.multilabel else -1)
    return replace(
        dataset,
        graph=simple_graph(paths, real + len(noise), mirror=True),
        x=torch.cat([dataset.x, dataset.x.gather(0, donors)]),
        y=torch.cat([dataset.y, unlabelled]),
        ids=None,
    )


def dependency_lengths(dataset: Dataset, fields: torch.Tensor) -> np.ndarray:
    """The hops from each field's centre to each of its other nodes; 0 for padding."""
    graph, rows = dataset.graph, fields.cpu().numpy()
    adjacency = csr_array((np.ones(graph.num_edges), graph.indices.numpy(), graph.indptr.int().numpy()))
    adjacency.resize(graph.num_nodes, graph.num_nodes)
    lengths = [
        np.take_along_axis(csgraph.dijkstra(adjacency, indices=part[:, 0], limit=rows.shape[1]), part[:, 1:], axis=1)
        for part in np.array_split(rows, len(rows) // 256 + 1)
    ]
    return np.where(rows[:, 1:] >= 0, np.concatenate(lengths), 0).astype(int)


def run(request: Request) -> None:
    refuse(request, "field", "max_field_size", "directed")

    def score(job: Row) -> list[Row]:
        name, model, seed = job["dataset"], job["model"], job["seed"]
        chosen = {"max_field_size": FIELD_SIZE} if model in FIELDS else baseline_choices(name, model)[0]
        real = dataset_of(settings_of(request, job, **chosen))
        trainer, scores = trained(request, job, stretch(real, job["lambda"], seed), **chosen)
        return [scores | (_reach(trainer, real.graph.num_nodes) if model in FIELDS else {})]

    axes: dict[str, Any] = {"seed": range(request.seeds), "lambda": LAMBDAS, "model": MODELS}
    _plot(collect(request, "ldd", grid(dataset=request.datasets or ["cora"], **axes), score), request)


def _reach(trainer: Any, real: int) -> Row:
    """Of the nodes that test nodes' fields gained: the share that is real, and counts by degree and length."""
    dataset = trainer.dataset
    fields = trainer.fields(dataset.test).cpu()
    lengths, degrees = dependency_lengths(dataset, fields), dataset.graph.degrees[dataset.test].numpy()
    gained = fields[:, 1:][fields[:, 1:] >= 0]
    return {"real_share": float((gained < real).float().mean())} | {
        _column(degree, length): int((lengths[degrees == degree] == length).sum())
        for degree in DEGREES
        for length in range(1, FIELD_SIZE + 1)
    }


def _column(degree: int, length: int) -> str:
    return f"degree_{degree}_length_{length}"


def _plot(table: pd.DataFrame, request: Request) -> None:
    groups = table.assign(score=100 * table["test_score"]).groupby("label", sort=False)
    with plots.plotting(request.out / "ldd.png", 13, 3.8 * len(groups)) as figure:
        for panels, (label, rows) in zip(figure.subplots(len(groups), 3, squeeze=False), groups, strict=True):
            plots.curves(panels[0], rows.assign(name=rows["model"].map(NAMES)), "lambda", "score", by="name")
            panels[0].set(xlabel="λ, the mean noise nodes on an edge", ylabel="Test micro-F1 (%)", xticks=LAMBDAS)
            panels[0].set_title(f"{label} with synthetic noise, {rows['seed'].nunique()} seeds", parse_math=False)
            panels[0].legend()
            for axes, model in zip(panels[1:], ("grarf", "grarf-random"), strict=True):
                _plot_lengths(axes, rows[(rows["model"] == model) & (rows["lambda"] == SHOWN_LAMBDA)])
                axes.set_title(f"{NAMES[model]} at λ = {SHOWN_LAMBDA}")
            panels[2].legend(title="Dependency\nlength", loc="center left", bbox_to_anchor=(1, 0.5), reverse=True)


def _plot_lengths(axes: Any, rows: pd.DataFrame) -> None:
    lengths = range(1, FIELD_SIZE + 1)
    counts = np.array([[rows[_column(degree, length)].sum() for degree in DEGREES] for length in lengths])
    shares = counts / counts.sum(0).clip(min=1)
    for length, share, top in zip(lengths, shares, shares.cumsum(0), strict=True):
        axes.bar(DEGREES, share, bottom=top - share, label=str(length))
    axes.set(xlabel="Degree of the centre", ylabel="Share of the fields' nodes", xticks=DEGREES)
