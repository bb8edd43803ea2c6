"""The paper's algorithms line by line: float64, one row at a time, no tuning.

Algorithm and line numbers are those of the appendix of Zhang, Wipf, Gan and Song, "A Biased Graph Neural
Network Sampler with Near-Optimal Regret" (NeurIPS 2021). Weights are kept as logarithms, because their
ratios pass the range of float64 in ordinary training.
"""

from bisect import bisect_right
from collections.abc import Callable, Container, Iterator, Sequence
from itertools import accumulate, count, pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from thanos_gnn.kernels.rng import hop_key, row_key, ticket_number, uniform
from thanos_gnn.kernels.types import ALWAYS, CERTAIN, PAIRING_TILE

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]


def exp3_probabilities(log_weights: ArrayLike, gamma: float) -> Floats:
    """Algorithm 3, line 4."""
    shares = _shares(np.asarray(log_weights, np.float64))
    return (1 - gamma) * shares + gamma / len(shares)


def exp3m_probabilities(log_weights: ArrayLike, k: int, gamma: float, cap_from: float = 1.0) -> tuple[Floats, Mask]:
    """Algorithm 5, lines 4 to 10: the probabilities and the capped set U.

    `draw` passes a `cap_from` just below 1; the paper's is 1.
    """
    log_w = np.asarray(log_weights, np.float64)
    degree = len(log_w)
    possible = (log_w > -np.inf) | (gamma > 0)
    if possible.sum() <= k:
        return possible.astype(np.float64), possible
    log_w = np.maximum(log_w, -1e300)  # weights of 0 tie, below all others

    # Lines 4 to 9. An arm reaches the cap when its share of the weights reaches
    # tau = (1/k - gamma/D) / (1 - gamma), which is when line 10 gives it a probability of 1.
    # Line 4 as printed omits the divisor and the sum of the weights.
    capped = np.zeros(degree, bool)
    floor = k * gamma / degree
    while True:
        # Line 10. By line 5 each capped arm takes 1, and the others share what is left.
        left = max(k - capped.sum() - floor * (~capped).sum(), 0)
        probs = np.ones(degree)
        probs[~capped] = left * _shares(log_w[~capped]) + min(floor, (k - capped.sum()) / (~capped).sum())
        heaviest = np.where(capped, -np.inf, log_w).argmax()
        if probs[heaviest] < cap_from or capped.sum() == k - 1:
            return probs, capped
        capped[heaviest] = True  # line 6


def update_weights(
    log_weights: ArrayLike,
    arms: ArrayLike,
    rewards: ArrayLike,
    probs: ArrayLike,
    capped: ArrayLike,
    eta: float,
) -> Floats:
    """Algorithm 5, line 13, and with nothing capped Algorithm 3, line 6. Arguments hold one value a drawn arm."""
    log_w = np.array(log_weights, np.float64)
    for arm, reward, prob, in_cap in zip(*map(np.asarray, (arms, rewards, probs, capped)), strict=True):
        if not in_cap:
            log_w[arm] += eta * float(reward) / float(prob)
    return log_w


def depround(probs: ArrayLike, uniforms: ArrayLike) -> Mask:
    """Algorithm 4, with the pairs of line 3 chosen by a tournament in each tile.

    Two groups of arms meet through their survivors, and use the number of the right group's first arm.
    Each tile's survivor then meets that of all tiles before it.
    """
    p = np.array(probs, np.float64)
    u = np.asarray(uniforms, np.float64)

    def pair(i: int, j: int, number: float) -> int:
        """Lines 4 and 5: settle one of two arms at 0 or 1, and return the other."""
        total = p[i] + p[j]
        if total < 1:  # beta = p_j and zeta = p_i
            survivor, settled = (i, j) if number * total < p[i] else (j, i)
            p[survivor], p[settled] = total, 0
        else:  # beta = 1 - p_i and zeta = 1 - p_j
            survivor, settled = (j, i) if number * ((1 - p[i]) + (1 - p[j])) < 1 - p[j] else (i, j)
            p[survivor], p[settled] = total - 1, 1
        return survivor

    def tournament(start: int, size: int) -> int:
        if size == 1:
            return start
        left, middle = tournament(start, size // 2), start + size // 2
        return pair(left, tournament(middle, size // 2), u[middle]) if middle < len(p) else left

    carried = tournament(0, PAIRING_TILE)
    for start in range(PAIRING_TILE, len(p), PAIRING_TILE):
        carried = pair(carried, tournament(start, PAIRING_TILE), u[start])
    return p > 0.5  # line 7; the last survivor is within rounding error of 0 or 1


def draw_strata(probs: ArrayLike, numbers: Iterator[float]) -> list[int]:
    """Algorithm 4 with pairs chosen left to right, as one search a stratum. Every probability is below 1.

    The arms lie end to end, and stratum j is [j, j + 1). Suppose an arm straddles j, with length a before
    it and b after. If stratum j - 1 took that arm, stratum j is uniform on its own remainder; if not, it
    takes the arm with probability b / (1 - a). Both follow from one uniform point and a rare correction,
    so each stratum consumes two numbers and seldom has to find the straddler.
    """
    p = np.asarray(probs, np.float64)
    ends = np.cumsum(p)

    def arm_at(point: float) -> int:
        return int(min(np.searchsorted(ends, point, side="right"), np.flatnonzero(p)[-1]))

    picks: list[int] = []
    for j in range(round(p.sum())):
        arm, coin = arm_at(j + next(numbers)), next(numbers)
        if picks and arm == picks[-1]:
            arm = arm_at(ends[arm] + coin * (j + 1 - ends[arm]))
        elif picks and (straddler := arm_at(j)) != picks[-1]:
            b = ends[straddler] - j
            a = p[straddler] - b
            if coin * (1 - a) * (1 - b) < a * b:
                arm = straddler
        picks.append(arm)
    return picks


def draw_uniform(degree: int, k: int, numbers: Iterator[float]) -> list[int]:
    """Floyd's algorithm: every k-subset is equally likely."""
    picks: list[int] = []
    for last in range(degree - k, degree):
        arm = int(next(numbers) * (last + 1))
        picks.append(last if arm in picks else arm)
    return picks


def draw_shared(tickets: Sequence[int], k: int, key: int) -> tuple[list[int], list[float]]:
    """`draw` for a row that takes the arms whose tickets have the k smallest numbers, in row order.

    Every k-subset is equally likely. But all rows of a hop have one `rng.hop_key`, so they tend to take the same
    neighbours (Balın and Çatalyürek, "Layer-Neighbor Sampling", NeurIPS 2023). The next hop has other numbers: a row
    is there because of the last hop's, so with those its own draw would not be uniform.
    """
    k = len(tickets) if k == -1 else min(k, len(tickets))
    ranked = sorted(range(len(tickets)), key=lambda arm: ticket_number(key, tickets[arm]))
    return sorted(ranked[:k]), [k / len(tickets)] * k


def draw(log_weights: ArrayLike, fresh: bool, k: int, gamma: float, key: int) -> tuple[list[int], list[float]]:
    """One row of the fused draw, from slots 0, 1, ... of its `rng.row_key`: the arms and their probabilities.

    Capped arms come first, heaviest first and ties in row order; then one arm a stratum.
    """
    log_w = np.asarray(log_weights, np.float64)
    degree = len(log_w)
    numbers = (uniform(key, slot) for slot in count())
    if k == -1 or degree <= k:
        return list(range(degree)), [1.0] * degree
    if fresh:
        return draw_uniform(degree, k, numbers), [k / degree] * k
    probs, capped = exp3m_probabilities(log_w, k, gamma, cap_from=CERTAIN)
    arms = np.argsort(-log_w, kind="stable")[: capped.sum()].tolist()
    arms += draw_strata(np.where(capped, 0, probs), numbers)
    return arms, probs[arms].tolist()


def expand(
    indptr: Sequence[int],
    indices: Sequence[int],
    seeds: Sequence[int],
    fanouts: Sequence[int],
    choose: Callable[[int, list[int], int, int], tuple[Sequence[int], Sequence[float]]],
    state: int,
    static: bool = False,
    disjoint: bool = False,
    times: Sequence[int] = (),
    until: Sequence[int] = (),
    excluded: Container[int] = (),
    node_starts: Sequence[int] = (),
    routes: Sequence[Any] = (),
    shared: bool = False,
    since: Sequence[int] = (),
) -> dict[str, list[Any]]:
    """One batch, as lists named after the fields of `types.Expansion`. `routes` is `types.Routes.table`.

    `choose(row, eligible, k, key)` is `draw`, or if `shared` then `draw_shared`, on a row's eligible arms. Those are
    the ones that are not `excluded`, whose `times` are neither before the `since` nor after the `until` of the node's
    seed, and of those the last few if the route has a window.
    """

    def routes_of(depth: int, node: int) -> list[tuple[int, int, int]]:
        if not routes:
            return [(node, fanouts[depth], len(indices))]
        return [(node + shift if k else -1, k, window) for shift, k, window in routes[depth][kind(node_starts, node)]]

    size = node_starts[-1] if routes else len(indptr) - 1
    members = [(i if disjoint else 0, seed) if 0 <= seed < size else (-1, -1) for i, seed in enumerate(seeds)]
    numbers = {member: number for number, member in reversed(list(enumerate(members)))}  # the first copy's
    edges: list[tuple[int, int, int, float, float]] = []
    rows: list[tuple[int, int]] = []
    rowptr, num_nodes, num_edges = [0], [len(seeds)], []
    for depth in range(len(fanouts)):
        known, first_edge = len(members), len(edges)
        targets = range(known - num_nodes[-1], known)
        frontier = [(target, *route) for target in targets for route in routes_of(depth, members[target][1])]
        for position, (target, row, k, window) in enumerate(frontier):
            group = members[target][0]
            arms = range(indptr[row], indptr[row + 1]) if row >= 0 else range(0)
            eligible = [arm for arm in arms if arm not in excluded and (not until or times[arm] <= until[group])]
            eligible = [arm for arm in eligible if not (since and ALWAYS < times[arm] < since[group])]
            eligible = eligible[-window:]
            key = hop_key(state, depth) if shared else row_key(state, depth, position)
            picks, probs = choose(row, eligible, k, key) if k and eligible else ((), ())
            for pick, prob in zip(picks, probs, strict=True):
                member = group, indices[eligible[pick]]
                if member not in numbers:
                    numbers[member] = len(members)
                    members.append(member)
                edges.append((numbers[member], target, eligible[pick], prob, len(eligible) / len(picks)))
            if static:
                edges += [(-1, -1, -1, 1, 0)] * (k - len(picks))
            rows.append((target, row))
            rowptr.append(len(edges))
        num_edges.append(len(edges) - first_edge)
        if static:
            members += [(-1, -1)] * (known + num_edges[-1] - len(members))
        num_nodes.append(len(members) - known)
    if static:
        members.append((-1, -1))  # the spare node

    groups, nodes = ([member[i] for member in members] for i in range(2))
    firsts = {node: number for number, node in reversed(list(enumerate(nodes)))}
    names = "sources", "targets", "arms", "probs", "degree_over_k"
    found: dict[str, list[Any]] = {name: [edge[i] for edge in edges] for i, name in enumerate(names)}
    ends = found["sources"], found.pop("targets")
    return found | {
        "nodes": nodes,
        "groups": groups,
        "edge_index": [[number % len(nodes) for number in end] for end in ends],
        "rowptr": rowptr,
        "rows": [row if firsts[nodes[target]] == target else -1 for target, row in rows],
        "num_sampled_nodes": num_nodes,
        "num_sampled_edges": num_edges,
    }


def kind(starts: Sequence[int], number: int) -> int:
    """The type of a node or an edge, where each type's numbers begin at its entry of `starts`."""
    return bisect_right(starts, number) - 1


def split_types(ids: Sequence[int], starts: Sequence[int], sizes: Sequence[int]) -> dict[str, list[Any]]:
    """One batch, as lists named after the fields of `types.Split`."""
    kinds = [kind(starts, number) for number in ids]
    order = sorted(range(len(ids)), key=kinds.__getitem__)
    hops = [kinds[first:last] for first, last in pairwise([0, *accumulate(sizes)])]
    return {
        "order": order,
        "ids": [ids[i] - starts[kinds[i]] for i in order],
        "ranks": [kinds[:i].count(kinds[i]) for i in range(len(ids))],
        "counts": [[hop.count(number) for hop in hops] for number in range(len(starts) - 1)],
    }


def split_edges(
    edges: Sequence[Sequence[int]], order: Sequence[int], ranks: Sequence[int], first_source: int
) -> tuple[list[list[int]], dict[int, int]]:
    """One part, from its batch's [2, E] `edges`: its `edge_index`, and its entries of `types.SplitEdges.sources`."""
    edge_index = [[ranks[ends[edge]] for edge in order] for ends in edges]
    return edge_index, {edge: first_source + rank for edge, rank in zip(order, edge_index[0], strict=True)}


def thanos_reward(z: ArrayLike, normalized: bool = False) -> Floats:
    """The paper's reward (4) for the [k, F] messages of one row's drawn arms."""
    messages = np.asarray(z, np.float64)
    mean = messages.mean(axis=0)
    rewards = np.maximum(2 * messages @ mean - (messages**2).sum(axis=1), 0)
    if not normalized:
        return rewards
    return rewards / (mean @ mean) if mean.any() else np.zeros_like(rewards)


def _shares(log_weights: Floats) -> Floats:
    """w / sum(w)."""
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()
