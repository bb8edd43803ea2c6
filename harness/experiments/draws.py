"""Measures of a sampler's current policy at the training nodes. None of them disturbs training."""

import pandas as pd
import torch
from torch import Tensor

from thanos_gnn.harness.experiments.runner import Request
from thanos_gnn.harness.experiments.trials import refuse
from thanos_gnn.harness.reporting import summaries
from thanos_gnn.harness.training import Trainer
from thanos_gnn.models.block import Block
from thanos_gnn.models.weighting import SYMMETRIC
from thanos_gnn.sampler import Batch, FullSampler, Sampler

_DRAWS = 32


def require_sampled_first_layer(request: Request) -> None:
    refuse(request, "exact_first_layer", "history", because="measures the error of a sampled first layer")


def error_columns(table: pd.DataFrame, keys: list[str], spec: str) -> summaries.Columns:
    """The relative error in the format `spec`, and its change from uniform sampling's, seed by seed."""
    change = table["relative_error"] / summaries.baseline(table, keys, "relative_error") - 1
    return {
        "relative error": (table["relative_error"], summaries.formatted(spec)),
        "against graphsage (%)": (change, summaries.difference(summaries.formatted("+.0f", 100), "worse", "better")),
    }


@torch.no_grad()
def approximation_error(trainer: Trainer) -> dict[str, float]:
    """The mean squared distance between a GCN's sampled and exact ÂXW, and that over the exact one's mean square."""
    settings, nodes, x = trainer.settings, trainer.dataset.train, trainer.x
    h = (x @ trainer.model.layers[0].lin.weight.T.to(x.device)).to(trainer.device)

    def aggregate(batch: Batch) -> Tensor:
        return SYMMETRIC.sum(h[batch.nodes], Block.of_batch(batch))

    exact = aggregate(FullSampler(trainer.graph, 1, backend=settings.backend, seed=0).sample(nodes))
    view = trainer.sampler.frozen(trainer.sampler.fanouts[:1], seed=settings.seed + 1)
    error = sum(float((aggregate(view.sample(nodes)) - exact).square().sum(1).mean()) for _ in range(_DRAWS)) / _DRAWS
    return {"error": error, "relative_error": error / float(exact.square().sum(1).mean())}


def share_of_draws(sampler: Sampler, nodes: Tensor, marked: Tensor) -> float:
    """The expected share of the neighbours that `nodes` draw which are in the mask `marked`."""
    return share_of_edges(sampler, nodes, marked[sampler.graph.edge_index()[0].cpu()])


def share_of_edges(sampler: Sampler, nodes: Tensor, marked: Tensor) -> float:
    """Likewise, for a mask of edges."""
    probs = sampler.probabilities().cpu().double() * torch.isin(sampler.graph.edge_index()[1].cpu(), nodes)
    return float(probs[marked].sum() / probs.sum())


def intra_class_shares(sampler: Sampler, nodes: Tensor, y: Tensor, generator: torch.Generator) -> Tensor:
    """p_intra of those `nodes` with more than k neighbours: how many of the k most probable have the node's
    label, as a share. Ties are broken at random."""
    graph, k = sampler.graph, sampler.fanouts[0]
    probs, y = graph.to_row_order(sampler.probabilities()).cpu(), y.cpu()
    indptr, indices = graph.offsets.tolist(), graph.indices.cpu()
    shares = []
    for node in nodes[graph.degrees.cpu()[nodes] > k].tolist():
        arms = indptr[node] + torch.randperm(indptr[node + 1] - indptr[node], generator=generator)
        top = arms[probs[arms].argsort(descending=True, stable=True)[:k]]
        shares.append(float((y[indices[top]] == y[node]).float().mean()))
    return torch.tensor(shares)
