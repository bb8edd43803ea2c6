"""All hops of several batches: one launch for the seeds, three a hop, and one to deliver the results.

All but the last write only scratch memory and take their counts from the device, so a shape that comes again is
replayed from a CUDA graph. The host then reads the counts, unless the request is static.
"""

from dataclasses import dataclass, field
from itertools import accumulate, pairwise

import torch
import triton
import triton.language as tl
from torch import Tensor

from thanos_gnn.kernels import checks
from thanos_gnn.kernels.capacity import most_edges, with_capacity
from thanos_gnn.kernels.triton_ops.deliver import deliver
from thanos_gnn.kernels.triton_ops.draw import (
    ALL,
    COPIED,
    choice_arguments,
    draw_rows,
    exclusion_arguments,
    programs_for,
    take_all,
)
from thanos_gnn.kernels.triton_ops.frontier import count_kernel, enter_kernel, number_kernel
from thanos_gnn.kernels.triton_ops.launch import kernel, launch, registers
from thanos_gnn.kernels.triton_ops.replay import Replay, can_replay, is_capturing
from thanos_gnn.kernels.triton_ops.rng import hop_key
from thanos_gnn.kernels.triton_ops.scratch import (
    MOST_TALLIES,
    Scratch,
    allocate,
    hop_extent,
    per_edge,
    per_node,
    per_row,
    table_of,
    values_of,
)
from thanos_gnn.kernels.types import Adjacency, Counters, Expansion, Request, Weights, Workspace

KEPT_SHAPES = 4
"""An epoch has two shapes: its full groups of batches, and its last."""


@kernel()
def hop_kernel(
    words: tl.tensor,
    places: tl.tensor,
    values: tl.tensor,
    entries: tl.tensor,
    counts: tl.tensor,
    max_nodes: tl.int64,
    room: tl.int64,
    width: tl.int64,
    hops: tl.int64,
    num_nodes: tl.int64,
    table_size: tl.int64,
    shift: tl.int32,
    direct: tl.int32,
    indptr: tl.tensor,
    indices: tl.tensor,
    log_weights: tl.tensor,
    summaries: tl.tensor,
    stamps: tl.tensor,
    generation: tl.tensor,
    running_sums: tl.tensor,
    tickets: tl.tensor,
    stream: tl.tensor,
    excluded: tl.tensor,
    num_excluded: tl.int64,
    num_arms: tl.int64,
    lanes: tl.int32,
    group_keys: tl.int64,
    depth: tl.int64,
    k: tl.int32,
    rows_each: tl.int32,
    gamma: tl.float64,
    RANGES: tl.constexpr,
    ROUTED: tl.constexpr,
    TAKES_ALL: tl.constexpr,
) -> None:
    """`draw_kernel` on a batch's frontier, whose sources also claim their slots. Programs past the count leave."""
    key = hop_key(tl.load(stream) + tl.program_id(1), depth)
    first_node, expanded, _first_edge, num_edges = hop_extent(counts, hops, room, depth)
    lanes, program = lanes if ROUTED else 1, tl.program_id(0).to(tl.int64)
    if program * COPIED < num_edges if TAKES_ALL else program * rows_each < expanded * lanes:
        memory, first = (words, places, max_nodes, room), first_node * lanes
        nodes, groups = per_node(memory)
        rowptr, _, routed, starts, stops = per_row(memory)
        arms, sources, targets, _owners, _numbers = per_edge(memory)
        probs, scales = values_of(values, room)
        graph, drawn = (indptr, indices), (arms, sources, targets, probs, scales)
        frontier = (routed if ROUTED else nodes) + first, rowptr + first, expanded * lanes, first
        ranges = (starts + first, stops + first) if RANGES else None
        exclusion = None if excluded is None else (excluded, num_excluded, num_arms)
        claims = table_of(entries, table_size, shift, direct), groups, group_keys, width, lanes
        if TAKES_ALL:
            take_all(graph, frontier, ranges, exclusion, None, drawn, claims)
        else:
            policy = None if log_weights is None else (log_weights, summaries, stamps, generation, running_sums, gamma)
            draw_rows(graph, policy, tickets, frontier, ranges, exclusion, None, drawn, claims, key, k, rows_each)


@dataclass
class Plan:
    """The launches for one shape of request. It holds all that they point to, since a CUDA graph holds nothing."""

    graph: Adjacency
    weights: Weights | None
    gamma: float
    request: Request
    stream: Tensor
    scratch: Scratch
    offsets: Tensor
    """Where each batch's seeds begin. A lone static batch does without, so a caller's capture copies nothing."""
    sizes: tuple[int, ...] = ()
    """Those that `offsets` now describes. The request's are the most that the plan can take."""
    replay: Replay = field(default_factory=Replay)

    def run(self, request: Request, excluded: Tensor | None) -> None:
        if request.sizes != self.sizes and not (request.static and len(request.sizes) == 1):
            self.offsets.copy_(torch.tensor([0, *accumulate(request.sizes)], device="cpu"), non_blocking=True)
            self.sizes = request.sizes
        seeds = sum(self.request.sizes)
        lengths = seeds, seeds, 0 if excluded is None else excluded.shape[0]
        self.replay(self.launches, (request.seeds, request.until, excluded), lengths)

    def launches(self, seeds: Tensor, until: Tensor | None, excluded: Tensor | None) -> None:
        graph, request, scratch, batches = self.graph, self.request, self.scratch, len(self.request.sizes)
        routes, lanes = request.routes, request.rows_per_node
        most = ALL if request.static or routes else graph.max_degree  # from which a row surely takes all of its arms
        fanouts = [fanout if 0 <= fanout < most else ALL for fanout in request.fanouts]
        bounds = most_edges(graph, request, scratch.width)
        group_keys = scratch.num_nodes * request.disjoint
        exclusion = exclusion_arguments(excluded, graph.indices)
        routing = (routes.node_starts, routes.table.shape[1], routes.table, lanes) if routes else (None, 1, None, 1)
        rules = graph.indptr, None if until is None else graph.times, until, *exclusion, *routing
        shared = *scratch, *rules, self.offsets, group_keys, int(request.static)
        kind = {"RANGES": request.has_ranges, "ROUTED": routes is not None}

        budget = {} if excluded is None and routes is None else registers(128)  # or the assembler spills to save a few
        rows = scratch.width * lanes
        launch(enter_kernel, (1, batches), *shared, fanouts[0], seeds, SIZE=512, num_warps=8, **budget)
        for depth, (k, next_k) in enumerate(pairwise([*fanouts, 0])):
            edges = min(bounds[depth], scratch.room)
            if edges:
                programs, rows_each, options = programs_for(k, rows, edges, batches, excluded)
                tensors = graph.indptr, graph.indices, *choice_arguments(self.weights, graph.tickets, k), self.stream
                args = *scratch, *tensors, *exclusion, lanes, group_keys, depth, k, rows_each, self.gamma
                launch(hop_kernel, (programs, batches), *args, **kind, **options)
            # The last launch also empties the table, however few edges its hop has.
            items = max(rows + edges, scratch.table_size // 4 if depth == scratch.hops - 1 else 0, 1)
            size = 256
            grid = min(triton.cdiv(items, size), MOST_TALLIES.value), batches
            launch(count_kernel, grid, *shared, next_k, depth, SIZE=size, **budget)
            launch(number_kernel, grid, *shared, next_k, depth, SIZE=size, **budget)
            rows = min(edges * lanes, scratch.max_nodes)

    def counts(self) -> tuple[bool, list[tuple[list[int], list[int]]]]:
        """Whether a seed was bad, and each batch's nodes and edges by hop. Unless static, this is the one wait."""
        request = self.request
        if request.static:
            edges = [most_edges(self.graph, request, size) for size in request.sizes]
            return False, [([size, *each], each) for size, each in zip(request.sizes, edges, strict=True)]
        counts = self.scratch.counts.tolist()
        return any(own[0] for own in counts), [(_steps(own[1::2]), _steps(own[2:-2:2])) for own in counts]


def _steps(ends: list[int]) -> list[int]:
    return [end - start for start, end in pairwise(ends)]


def _plan(graph: Adjacency, weights: Weights | None, gamma: float, request: Request, stream: Tensor, room: int) -> Plan:
    with torch.inference_mode(False):  # it is changed in place later, perhaps outside the caller's inference mode
        offsets = stream.new_empty(len(request.sizes) + 1)
    return Plan(graph, weights, float(gamma), request, stream, allocate(graph, request, room), offsets)


def _widened(request: Request) -> Request:
    """With sizes that come again, though a batch of links has another number of distinct seeds each time.

    All are the largest, rounded up by less than a quarter: to three significant bits.
    """
    if request.static:
        return request
    largest = max(request.sizes)
    step = 1 << max(largest.bit_length() - 3, 0)
    return request._replace(sizes=(triton.cdiv(largest, step) * step,) * len(request.sizes))


def _padded(excluded: Tensor) -> Tensor:
    """To a power of two, with a number past every arm. Their count changes with each call, and a shape must not."""
    count = excluded.shape[0]
    return torch.nn.functional.pad(excluded, (0, triton.next_power_of_2(max(count, 1)) - count), value=2**62)


def expand(
    graph: Adjacency, weights: Weights | None, gamma: float, request: Request, counters: Counters, workspace: Workspace
) -> list[Expansion]:
    device = request.seeds.device
    widest, excluded = _widened(request), None if request.excluded is None else _padded(request.excluded)
    modes = request.static, request.disjoint, request.until is None, None if excluded is None else excluded.shape[0]
    shape = widest.sizes, request.fanouts, modes

    def attempt(room: int) -> tuple[int, list[Expansion]]:
        key = queue, room, gamma, shape, *map(id, (*graph, *(weights or ()), request.routes, counters.stream))
        # A plan is out of the workspace while it runs, so neither another thread nor an interruption can spoil it.
        plan = plans.pop(key, None) or _plan(graph, weights, gamma, widest, counters.stream, room)
        plan.run(request, excluded)
        bad, sizes = plan.counts()
        if bad:
            checks.check_ids("seeds", request.seeds, plan.scratch.num_nodes)
        needed = max(sum(edges) for _, edges in sizes)
        if needed > room:
            return needed, []
        found = deliver(plan.scratch, sizes, graph, request, counters)
        plans[key] = plan
        for oldest in list(plans)[:-KEPT_SHAPES]:
            plans.pop(oldest, None)
        return needed, found

    with torch.cuda.device_of(request.seeds):
        # The caller's own graph must own the memory that it records, and only one stream may use a plan's.
        plans = {} if is_capturing(device) else workspace.setdefault("plans", {})
        queue = torch.cuda.current_stream().cuda_stream if can_replay(device) else None
        return with_capacity(attempt, graph, widest, workspace)
