"""The Thanos reward."""

import torch
from torch import Tensor

from thanos_gnn.kernels.torch_ops.aggregate import aggregate
from thanos_gnn.kernels.torch_ops.rows import chunks, offsets, where


def thanos_reward(h: Tensor, rowptr: Tensor, sources: Tensor, edge_weight: Tensor | None, normalized: bool) -> Tensor:
    edge_weight = h.new_ones(len(sources)) if edge_weight is None else edge_weight
    real = sources >= 0
    edges, counts = where(real), offsets(real)[rowptr].diff()
    row = torch.repeat_interleave(counts, output_size=len(edges))
    means = aggregate(h[:, None], rowptr, sources, edge_weight[:, None])[:, 0] / counts[:, None]
    raw = h.new_empty(len(edges))
    for part in chunks(len(edges), h.shape[1], h.device):
        z = h.index_select(0, sources[edges[part]]).mul_(edge_weight[edges[part], None])
        raw[part] = means.index_select(0, row[part]).mul_(2).sub_(z).mul_(z).sum(1)
    rewards, finite = raw.clamp(min=0), raw.isfinite()
    if normalized:
        norms = means.square().sum(1)[row]
        rewards = torch.where(norms > 0, (rewards / norms).clamp_(max=1), 0)
        finite &= norms.isfinite()
    # Clamping would hide an overflow as a reward of 0 or 1.
    return torch.zeros_like(edge_weight).index_copy_(0, edges, torch.where(finite, rewards, torch.nan))
