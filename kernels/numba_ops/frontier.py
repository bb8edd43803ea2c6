"""From a hop's nodes to its rows: which arms of each are eligible, and how many slots it gets."""

from thanos_gnn.kernels.numba_ops.eligible import excluded_in, passing, past_excluded
from thanos_gnn.kernels.numba_ops.hop import Rows
from thanos_gnn.kernels.numba_ops.lanes import prefetch
from thanos_gnn.kernels.numba_ops.launch import Array, inner
from thanos_gnn.kernels.types import ALWAYS, FANOUT, SHIFT, WINDOW

_AHEAD = 32


@inner
def route_nodes(node_starts: Array, table: Array, nodes: Array, hop: Rows) -> None:
    """Give each of `nodes` a row, a window and a fan-out for each route of one hop's `table`."""
    routes = table.shape[1]
    for i in range(len(nodes)):
        node = nodes[i]
        kind = passing(node_starts, 1, len(node_starts) - 1, node, 0) - 1
        for route in range(routes):
            k, at = table[kind, route, FANOUT] if node >= 0 else 0, i * routes + route
            hop.rows[at] = node + table[kind, route, SHIFT] if k else -1
            hop.starts[at], hop.rowptr[at + 1] = table[kind, route, WINDOW], k


@inner
def open_rows(
    indptr: Array, times: Array, since: Array, until: Array, groups: Array, routes: int, static: bool, hop: Rows
) -> None:
    """Fill in the ranges of `hop`, and its slots from `rowptr[0]` on.

    Where a node has `routes`, `starts` holds the windows at first, and `rowptr` the fan-outs.
    """
    rows, rowptr, starts, stops, excluded = hop.rows, hop.rowptr, hop.starts, hop.stops, hop.excluded
    edges = rowptr[0]
    for i in range(len(rows)):
        row = rows[i]
        prefetch(indptr, rows[min(i + _AHEAD, len(rows) - 1)])
        start, stop = indptr[max(row, 0)], indptr[row + 1]  # padding reads indptr[0] twice
        if len(until):
            coming = rows[min(i + _AHEAD // 2, len(rows) - 1)]
            _prefetch_times(times, indptr[max(coming, 0)], indptr[coming + 1])
            if start < stop:
                group = groups[i // max(routes, 1)]
                stop = passing(times, start, stop, until[group], 0)
                if len(since) and times[start] > ALWAYS:
                    start = passing(times, start, stop, since[group] - 1, 0)
        low, high = excluded_in(excluded, 0, len(excluded), start, stop)
        degree = stop - start - (high - low)
        if routes and degree > starts[i]:
            start, degree = past_excluded(excluded, low, high, start + degree - starts[i]), starts[i]
        starts[i], stops[i] = start, stop
        edges += hop.fanout if static else min(degree, rowptr[i + 1] if routes else hop.fanout)
        rowptr[i + 1] = edges


@inner
def _prefetch_times(times: Array, start: int, stop: int) -> None:
    """What the first three steps of a bisection may read."""
    for eighth in range(1, 8):
        prefetch(times, start + (stop - start) * eighth // 8)
