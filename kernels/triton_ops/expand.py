"""All hops of several batches: one launch for the seeds, three a hop, and one to deliver the results.

All but the last write only scratch memory and take their counts from the device, so a shape that comes again is
replayed from a CUDA graph. The host then reads the counts, unless the request is static.

A *shape* is the number of batches, their largest size, the fan-outs, the modes and the number of excluded arms, on one
CUDA stream. The size and that number are rounded up, so that batches of links come again too.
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
    Claims,
    Frontier,
    Graph,
    deciding,
    draw_rows,
    exclusion_of,
    programs_for,
    take_all,
)
from thanos_gnn.kernels.triton_ops.eligible import Exclusion
from thanos_gnn.kernels.triton_ops.frontier import count_kernel, enter_kernel, number_kernel
from thanos_gnn.kernels.triton_ops.launch import cdiv, kernel, launch, registers
from thanos_gnn.kernels.triton_ops.ranges import Routing, Rules
from thanos_gnn.kernels.triton_ops.replay import Replay, can_replay, is_capturing
from thanos_gnn.kernels.triton_ops.rng import hop_key
from thanos_gnn.kernels.triton_ops.scratch import MOST_TALLIES, Scratch, allocate, buffers_of, hop_extent, table_of
from thanos_gnn.kernels.types import Adjacency, Counters, Expansion, Request, Weights, Workspace

KEPT_SHAPES = 4
"""How many of its last a workspace keeps. An epoch has two: its full groups of batches, and its last."""


@kernel()
def hop_kernel(
    scratch: Scratch,
    graph: Graph,
    weights: Weights,
    tickets: tl.tensor,
    gamma: tl.float64,
    exclusion: Exclusion,
    stream: tl.tensor,
    rows_per_node: tl.int32,
    group_keys: tl.int64,
    depth: tl.int64,
    k: tl.int32,
    rows_each: tl.int32,
    RANGES: tl.constexpr,
    ROUTED: tl.constexpr,
    SINCE: tl.constexpr,
    TAKES_ALL: tl.constexpr,
) -> None:
    """`draw_kernel` on a batch's frontier, whose sources also claim their slots. Programs past the count leave."""
    key = hop_key(tl.load(stream) + tl.program_id(1), depth)
    hop = hop_extent(scratch, depth)
    per_node, program = rows_per_node if ROUTED else 1, tl.program_id(0).to(tl.int64)
    if program * COPIED < hop.num_edges if TAKES_ALL else program * rows_each < hop.num_nodes * per_node:
        first, batch = hop.first_node * per_node, buffers_of(scratch)
        frontier = Frontier(
            rows=(batch.drawn_rows if ROUTED else batch.nodes) + first,
            rowptr=batch.rowptr + first,
            starts=batch.starts + first if RANGES else None,
            stops=batch.stops + first if RANGES else None,
            num_rows=hop.num_nodes * per_node,
            first_target=first,
            depth=depth,
        )
        drawn, claims = batch.drawn, Claims(table_of(scratch), batch.groups, group_keys, scratch.width, per_node)
        if TAKES_ALL:
            take_all(graph, frontier, exclusion, None, drawn, claims)
        else:
            draw_rows(
                graph, weights, gamma, tickets, frontier, exclusion, None, drawn, claims, key, k, rows_each, SINCE
            )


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
        lengths = seeds, seeds, seeds, 0 if excluded is None else excluded.shape[0]
        self.replay(self.launches, (request.seeds, request.until, request.since, excluded), lengths)

    def launches(self, seeds: Tensor, until: Tensor | None, since: Tensor | None, excluded: Tensor | None) -> None:
        graph, request, scratch, batches = self.graph, self.request, self.scratch, len(self.request.sizes)
        routes, per_node = request.routes, request.rows_per_node
        most = ALL if request.static or routes else graph.max_degree  # from which a row surely takes all of its arms
        fanouts = [fanout if 0 <= fanout < most else ALL for fanout in request.fanouts]
        bounds = most_edges(graph, request, scratch.width)
        group_keys = scratch.num_nodes if request.disjoint else 0
        times, exclusion = None if until is None else graph.times, exclusion_of(excluded, graph.indices)
        rules = Rules(graph.indptr, times, until, since, self.offsets, per_node, group_keys, int(request.static))
        routing = None if routes is None else Routing(routes.node_starts, routes.table.shape[1], routes.table)
        shared = scratch, rules, exclusion, routing
        kind = {"RANGES": request.has_ranges, "ROUTED": routes is not None}

        budget = {} if excluded is None and routes is None else registers(128)  # or the assembler spills to save a few
        rows, is_plain = scratch.width * per_node, excluded is None and since is None
        launch(enter_kernel, (1, batches), *shared, fanouts[0], seeds, SIZE=512, num_warps=8, **budget)
        for depth, (k, next_k) in enumerate(pairwise([*fanouts, 0])):
            edges = min(bounds[depth], scratch.capacity)
            if edges:
                programs, rows_each, options = programs_for(k, rows, edges, batches, is_plain)
                inputs = Graph(graph.indptr, graph.indices), *deciding(self.weights, graph.tickets, k), self.gamma
                args = scratch, *inputs, exclusion, self.stream, per_node, group_keys, depth, k, rows_each
                launch(hop_kernel, (programs, batches), *args, SINCE=since is not None, **kind, **options)
            # The last launch also empties the table, however few edges its hop has.
            items = max(rows + edges, scratch.table_size // 4 if depth == scratch.hops - 1 else 0, 1)
            size = 256
            grid = min(cdiv(items, size), MOST_TALLIES.value), batches
            launch(count_kernel, grid, *shared, next_k, depth, SIZE=size, **budget)
            launch(number_kernel, grid, *shared, next_k, depth, SIZE=size, **budget)
            rows = min(edges * per_node, scratch.max_nodes)

    def counts(self) -> tuple[bool, list[tuple[list[int], list[int]]]]:
        """Whether a seed was bad, and each batch's nodes and edges by hop. Unless static, this is the one wait."""
        request = self.request
        if request.static:
            edges = [most_edges(self.graph, request, size) for size in request.sizes]
            return False, [([size, *each], each) for size, each in zip(request.sizes, edges, strict=True)]
        counts = self.scratch.counts.tolist()
        sizes = [(_steps(row[1::2]), _steps(row[2:-2:2])) for row in counts]
        return any(row[0] for row in counts), sizes


def _steps(ends: list[int]) -> list[int]:
    return [end - start for start, end in pairwise(ends)]


def _plan(
    graph: Adjacency, weights: Weights | None, gamma: float, request: Request, stream: Tensor, capacity: int
) -> Plan:
    with torch.inference_mode(False):  # it is changed in place later, perhaps outside the caller's inference mode
        offsets = stream.new_empty(len(request.sizes) + 1)
    return Plan(graph, weights, float(gamma), request, stream, allocate(graph, request, capacity), offsets)


def _widened(request: Request) -> Request:
    """With sizes that come again, though a batch of links has another number of distinct seeds each time.

    All are the largest, rounded up by less than a quarter: to three significant bits.
    """
    if request.static:
        return request
    largest = max(request.sizes)
    step = 1 << max(largest.bit_length() - 3, 0)
    return request._replace(sizes=(cdiv(largest, step) * step,) * len(request.sizes))


def _padded(excluded: Tensor) -> Tensor:
    """To a power of two, with a number past every arm. Their count changes with each call, and a shape must not."""
    count = excluded.shape[0]
    return torch.nn.functional.pad(excluded, (0, triton.next_power_of_2(max(count, 1)) - count), value=2**62)


def expand(
    graph: Adjacency, weights: Weights | None, gamma: float, request: Request, counters: Counters, workspace: Workspace
) -> list[Expansion]:
    device = request.seeds.device
    widest, excluded = _widened(request), None if request.excluded is None else _padded(request.excluded)
    limits = request.until is None, request.since is None
    modes = request.static, request.disjoint, limits, None if excluded is None else excluded.shape[0]
    shape = widest.sizes, request.fanouts, modes

    def attempt(capacity: int) -> tuple[int, list[Expansion]]:
        key = queue, capacity, gamma, shape, *map(id, (*graph, *(weights or ()), request.routes, counters.stream))
        # A plan is out of the workspace while it runs, so neither another thread nor an interruption can spoil it.
        plan = plans.pop(key, None) or _plan(graph, weights, gamma, widest, counters.stream, capacity)
        plan.run(request, excluded)
        bad, sizes = plan.counts()
        if bad:
            checks.check_ids("seeds", request.seeds, plan.scratch.num_nodes)
        needed = max(sum(edges) for _, edges in sizes)
        if needed > capacity:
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
