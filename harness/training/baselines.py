"""What a run has to beat, scored as the run is."""

import numpy as np
import torch
from torch import Tensor

from thanos_gnn.harness.training.placement import widened
from thanos_gnn.harness.training.scoring import Predictor
from thanos_gnn.models.block import Block
from thanos_gnn.models.weighting import MEAN
from thanos_gnn.sampler import FullSampler

Scores = dict[str, dict[str, float]]
"""For "val" and for "test", each metric's value."""

MOST_EXAMPLES = 10_000
"""Of each part of the split, and fewer with thousands of features. Beyond that, a random sample stands for it."""
_VALUES_AT_ONCE = 2**25


def baselines(run: Predictor) -> dict[str, Scores]:
    """Those of the run's task, by name. Ranks that share a graph's rows call this together."""
    task, generator = run.task, torch.Generator().manual_seed(run.settings.seed)
    most = min(MOST_EXAMPLES, _VALUES_AT_ONCE // run.x.shape[1])
    train, val, test = (
        examples[torch.randperm(len(examples), generator=generator)[:most].sort().values]
        for examples in (task.train, task.val, task.test)
    )
    found = task.baselines(train, torch.cat([val, test]), lambda nodes: _with_means(run, nodes))
    scores = {}
    for name, outputs in found.items():
        parts = outputs.reshape(task.seeds_each, -1, outputs.shape[1]).split([len(val), len(test)], dim=1)
        scores[name] = {
            part: task.scores(logits.flatten(0, 1), examples)
            for part, logits, examples in zip(("val", "test"), parts, (val, test), strict=True)
        }
    return scores


def on_test(found: dict[str, Scores], metric: str) -> dict[str, float]:
    """Each baseline's score. The sample of a large graph may lack what the metric needs, such as a rare class."""
    key = metric.replace("-", "_")
    return {name: scores["test"][key] for name, scores in found.items() if key in scores["test"]}


def _with_means(run: Predictor, nodes: Tensor) -> np.ndarray:
    """Each node's features, and after them their mean over all its neighbours."""
    graph, backend, width = run.graph, run.settings.backend, run.x.shape[1]
    sampler, features = FullSampler(graph, 1, backend=backend, seed=0), run.plain_features
    read = (graph.degrees[nodes] + 1).cumsum(0) if graph.num_nodes * width > _VALUES_AT_ONCE else nodes * 0
    table = []
    for seeds in nodes.split((read * width // _VALUES_AT_ONCE).unique(return_counts=True)[1].tolist()):
        batch = sampler.sample(seeds)
        x = widened(features.read(batch.nodes))
        table.append(torch.cat([x[: len(seeds)], MEAN.sum(x, Block.of_batch(batch))], dim=1).cpu())
    return torch.cat(table).numpy()
