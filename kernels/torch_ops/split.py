"""A batch's nodes or edges by type. Nothing here waits for the device."""

from collections.abc import Sequence
from itertools import accumulate, chain

import torch
from torch import Tensor

from thanos_gnn.kernels.torch_ops.rows import arange
from thanos_gnn.kernels.types import Part, Split, SplitEdges


def split_types(ids: Tensor, starts: Tensor, sizes: Sequence[Sequence[int]]) -> Split:
    ends = torch.tensor([0, *accumulate(chain(*sizes))], device="cpu").to(ids.device, non_blocking=ids.is_cuda)
    types, hops, positions = starts.shape[0] - 1, len(sizes[0]), arange(ids)
    firsts = ends[::hops].contiguous()
    batches = torch.searchsorted(firsts, positions, right=True) - 1
    parts, order = (batches * types + torch.searchsorted(starts, ids, right=True) - 1).sort(stable=True)
    # The sorted ids ascend by part and then by position, so one search finds where each hop of each part begins.
    all_parts = torch.arange(len(sizes) * types, device=ids.device).view(len(sizes), types, 1)
    begins = torch.searchsorted(
        parts * len(ids) + order, all_parts * len(ids) + ends.unfold(0, hops + 1, hops)[:, None]
    )
    ranks = torch.empty_like(order).scatter_(0, order, positions - begins[..., 0].take(parts))
    return Split(order - firsts[batches], ids[order] - starts[parts % types], ranks, begins.diff())


def split_edges(edge_index: Tensor, order: Tensor, ranks: Tensor, parts: Sequence[Part]) -> SplitEdges:
    table = torch.tensor(parts, dtype=torch.int64, device="cpu").view(-1, len(Part._fields))
    table = table.to(order.device, non_blocking=order.is_cuda)
    part_of_edge = table.repeat_interleave(table[:, 1] - table[:, 0], dim=0, output_size=len(order))
    start, stop, first_edge, last_edge, first_node, first_source = part_of_edge.unbind(1)
    positions, out = first_edge + order, torch.empty_like(edge_index)
    sources, targets = (ranks[first_node + edge_index[positions + end]] for end in (first_edge, last_edge))
    out[arange(order) + start], out[arange(order) + stop] = sources, targets
    return SplitEdges(out, positions, torch.empty_like(order).scatter_(0, positions, sources + first_source))
