"""Local ids for (group, node) pairs, in order of first appearance.

`table` holds local ids, and `nodes` and `groups` say whose they are; `groups` is empty where there is only one.
It is a hash table with linear probing. If it is `direct`, it has an entry for every node and needs no probing.
"""

import numba
import numpy as np

from thanos_gnn.kernels.numba_ops.lanes import lowest_bit, prefetch
from thanos_gnn.kernels.numba_ops.launch import Array, fill, inner
from thanos_gnn.kernels.rng import GOLDEN
from thanos_gnn.kernels.types import MAX_INT32

_UNSEEN = MAX_INT32
"""An empty entry, which is above every local id."""
_AHEAD = 32
_GOLDEN = np.uint64(GOLDEN)


def table_size(num_nodes: int, max_nodes: int, disjoint: bool) -> tuple[int, bool]:
    """The entries for a batch of up to `max_nodes`, and whether they make a direct table."""
    size = 1 << (3 * max_nodes).bit_length()
    return (max(num_nodes, 1), True) if num_nodes <= size and not disjoint else (size, False)


@inner
def table_for(count: int, size: int) -> int:
    """How much of a hash table of `size` entries is enough for `count` keys."""
    while size > 8 * (count + 1):
        size //= 2
    return size


@inner
def _home(table: Array, direct: bool, group: int, node: int) -> int:
    if direct:
        return node
    return numba.int64(np.uint64(node + (group << 32)) * _GOLDEN >> np.uint64(64 - lowest_bit(len(table))))


@inner
def _slot(table: Array, direct: bool, groups: Array, nodes: Array, group: int, node: int) -> int:
    """Where the pair's local id is, or else is to go."""
    slot = _home(table, direct, group, node)
    while not direct and table[slot] != _UNSEEN:
        if nodes[table[slot]] == node and (len(groups) == 0 or groups[table[slot]] == group):
            break
        slot = (slot + 1) & (len(table) - 1)
    return slot


@inner
def enter(table: Array, direct: bool, groups: Array, nodes: Array, rows: Array) -> None:
    """Start `table` anew with the first `len(rows)` nodes, and copy those to `rows` with repeats as -1."""
    fill(table, 0, len(table), _UNSEEN)
    for i in range(len(rows)):
        rows[i] = -1
        if nodes[i] >= 0:
            slot = _slot(table, direct, groups, nodes, groups[i] if len(groups) else 0, nodes[i])
            if table[slot] == _UNSEEN:
                table[slot], rows[i] = i, nodes[i]


@inner
def number(table: Array, direct: bool, groups: Array, nodes: Array, count: int, sources: Array, targets: Array) -> int:
    """Turn `sources` into local ids, and add the new ones to the `count` nodes. Returns the new count."""
    for i in range(len(sources)):
        ahead = min(i + _AHEAD, len(sources) - 1)
        prefetch(table, _home(table, direct, groups[targets[ahead]] if len(groups) else 0, sources[ahead]))
        node = sources[i]
        if node < 0:
            continue
        group = groups[targets[i]] if len(groups) else 0
        slot = _slot(table, direct, groups, nodes, group, node)
        # No branch on whether the node is new: that is as good as random.
        known = table[slot]
        sources[i] = table[slot] = min(known, count)
        nodes[count] = node
        if len(groups):
            groups[count] = group
        count += known == _UNSEEN
    return count
