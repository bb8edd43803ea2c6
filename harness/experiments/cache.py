"""The share of feature reads that a cache would serve, by how its rows are ranked."""

from functools import lru_cache

import torch
from torch import Tensor

from thanos_gnn.harness.benchmarks.workloads import WORKLOADS
from thanos_gnn.harness.datasets import Dataset
from thanos_gnn.harness.experiments.runner import Request, Row, collect, grid
from thanos_gnn.harness.experiments.trials import labelled, refuse
from thanos_gnn.harness.reporting import summaries
from thanos_gnn.harness.training import dataset_of, resolve
from thanos_gnn.kernels.rng import fold
from thanos_gnn.sampler import UniformSampler
from thanos_gnn.sampler.store.hotness import TRIALS, hotness, trial_reads

DATASETS = ["products-shaped", "github", "amazon-computers", "cornell5"]
TRAINING = ("all", "few", "one class")
"""The training nodes: the data set's own, a random hundredth of those, or those of the first one's class."""
SIZES = (0.01, 0.1, 0.4)
"""Of the cache, as a share of all rows."""


def run(request: Request) -> None:
    refuse(request, "fanouts", "batch_size")

    @lru_cache(1)
    def load(name: str) -> Dataset:
        return dataset_of(resolve(**request.given, dataset=name))

    names, seeds = request.datasets or DATASETS, range(request.seeds)
    jobs = grid(dataset=names, workload=WORKLOADS, training=TRAINING, seed=seeds)
    table = labelled(collect(request, "cache", jobs, lambda job: _hit_rates(load(job["dataset"]), job)))
    gain = summaries.difference(summaries.formatted("+.2f", 100))
    columns = {
        "by degree": (table["degree"], summaries.POINTS),
        "by trials": (table["trials"], summaries.POINTS),
        "trials, against degree": (table["trials"] - table["degree"], gain),
        "counts alone, against degree": (table["counts"] - table["degree"], gain),
    }
    table["cached"] = table["size"].map("{:.0%}".format)
    caption = f"Hit rate in percent on {TRIALS} fresh uniform batches, after as many trial batches."
    by = ["dataset", "workload", "training", "cached"]
    summaries.publish_means(request.out / "cache.md", table, by, {caption: columns})


def _hit_rates(dataset: Dataset, job: Row) -> list[Row]:
    (batch_size, fanouts), degrees = WORKLOADS[job["workload"]], dataset.graph.degrees
    generator = torch.Generator().manual_seed(job["seed"])
    train = _training_nodes(dataset, job["training"], generator)

    def reads(part: int) -> Tensor:
        sampler = UniformSampler(dataset.graph, fanouts, seed=fold(job["seed"], part))
        return trial_reads(sampler, sampler.split(train, batch_size, generator))

    trials, fresh = reads(0), reads(1)
    rankings = {
        "degree": degrees,
        "counts": trials.long() * (degrees.max() + 1) + degrees,
        "trials": hotness(degrees, trials),
    }
    hits = {name: fresh[ranking.argsort(descending=True)].cumsum(0) / fresh.sum() for name, ranking in rankings.items()}
    return [{"size": size} | {name: float(hits[name][int(size * len(fresh))]) for name in hits} for size in SIZES]


def _training_nodes(dataset: Dataset, which: str, generator: torch.Generator) -> Tensor:
    train = dataset.train
    if which == "few":
        return train[torch.randperm(len(train), generator=generator)[: -(-len(train) // 100)]]
    if which == "one class":
        return train[(dataset.y[train] == dataset.y[train[0]]).view(len(train), -1).all(1)]
    return train
