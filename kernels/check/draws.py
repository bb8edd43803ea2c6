"""Drawing one hop, and whole expansions."""

from collections.abc import Sequence
from itertools import chain, count, islice, product
from typing import Any

import numpy as np
import torch

from thanos_gnn.kernels import reference, rng
from thanos_gnn.kernels.check.compare import (
    CAP_BOUNDARY,
    SHIFTS,
    TINY,
    Array,
    Mismatch,
    array,
    relative_error,
    require_equal,
    shifted,
)
from thanos_gnn.kernels.check.inputs import Inputs, Policy
from thanos_gnn.kernels.types import CERTAIN, Adjacency, Counters, Drawn, Expansion, Request, Routes, Workspace


class DrawChecks(Inputs):
    def draw_error(
        self,
        policy: Policy,
        nodes: Sequence[int],
        k: int,
        gamma: float,
        padded: bool = False,
        seed: int = 0,
        shared: bool = False,
    ) -> float:
        """`padded` gives every row k slots. If `shared`, or with no learned row, the weights are not passed."""
        indptr, rows, fresh = policy.indptr.tolist(), policy.rows(), policy.fresh()
        degrees = [len(rows[node]) if node >= 0 else 0 for node in nodes]
        counts = degrees if k == -1 else [min(k, degree) for degree in degrees]
        hop = self.hop(nodes, [k] * len(nodes) if padded else counts, k, depth=2, first_target=5)
        hop, state = hop._replace(tickets=self.tickets(policy) if shared else None), rng.stream_start(seed)
        stream, weights = self.tensor([state], torch.int64), None if shared or fresh.all() else policy.weights
        drawn = self.ops.draw(policy.indptr, policy.indices, weights, gamma, hop, stream)
        require_equal("the stream", stream.item(), state)
        require_equal(
            "the types of the ids",
            [str(ids.dtype) for ids in (drawn.arms, drawn.sources, drawn.targets)],
            "torch.int64",
        )

        expected = Drawn(*(torch.full((hop.num_edges,), padding) for padding in (-1, -1, -1, 1.0, 0.0)))
        for position, (node, start) in enumerate(zip(nodes, hop.rowptr.tolist(), strict=False)):
            if counts[position]:
                slots = slice(start, start + counts[position])
                picks = (drawn.arms[slots] - indptr[node]).tolist()
                if hop.tickets is None:
                    key = rng.row_key(state, hop.depth, position)
                    probs = _explain_picks(picks, rows[node], fresh[node], k, gamma, key)
                else:
                    tickets = hop.tickets[indptr[node] : indptr[node + 1]].tolist()
                    wanted, shares = reference.draw_shared(tickets, k, rng.hop_key(state, hop.depth))
                    require_equal("the picks", picks, wanted)
                    probs = np.array(shares)
                expected.arms[slots] = torch.tensor(picks) + indptr[node]
                expected.sources[slots] = policy.indices[drawn.arms[slots]]
                expected.targets[slots] = hop.first_target + position
                expected.probs[slots] = torch.tensor(probs)
                expected.degree_over_k[slots] = degrees[position] / counts[position]
        for field in ("arms", "sources", "targets"):
            require_equal(field, array(getattr(drawn, field)), array(getattr(expected, field)))
        return max(
            relative_error(drawn.probs, array(expected.probs), TINY),
            relative_error(drawn.degree_over_k, array(expected.degree_over_k), TINY),
        )

    def expand_error(
        self,
        policy: Policy,
        calls: Sequence[Sequence[Sequence[int]]],
        fanouts: Sequence[int],
        gamma: float,
        static: bool = False,
        disjoint: bool = False,
        timed: bool = False,
        excluded_share: float = 0.0,
        routed: bool | Routes = False,
        shared: bool = False,
        lookback: int | None = None,
    ) -> float:
        """Each of `calls` is a list of batches of seeds. All run on one workspace before any result is read.

        `routed` gives the routes, or asks for a mixture of types, fan-outs and windows. If `timed`, the arms have
        eight different times, and with a `lookback` none may be more than that before its seed's.
        """
        random, degrees = np.random.default_rng(0), policy.indptr.diff()
        rows, fresh = policy.rows(), policy.fresh()
        # Times that tie, and that float32 could not tell apart.
        times = [2**60 + time for row in rows for time in sorted(random.integers(1, 9, len(row)).tolist())]
        until = [[(2**60 + random.integers(0, 10, len(seeds))).tolist() for seeds in call] for call in calls]
        edge_ids = self.tensor(random.permutation(len(times)), torch.int64)
        graph = Adjacency(
            policy.indptr, policy.indices, int(degrees.max()), degrees + 1, edge_ids, self.tensor(times, torch.int64)
        )._replace(tickets=self.tickets(policy) if shared else None)
        weights, state = None if shared or fresh.all() else policy.weights, rng.stream_start(0)
        counters = Counters(self.tensor([state], torch.int64), self.tensor([7], torch.int64))
        windows = weights is None or lookback is not None
        routes = self._routes(len(rows), fanouts, graph.max_degree, windows) if routed is True else routed or None
        # Equally many in each call, so that a GPU replays them.
        hidden = [
            np.sort(random.permutation(len(times) * len(call))[: int(len(times) * len(call) * excluded_share)])
            for call in calls
        ]
        workspace: Workspace = {}
        results: list[Expansion] = []
        for call, limits, keys in zip(calls, until, hidden, strict=True):
            seeds, until_each = (self.tensor([*chain(*each)], torch.int64) for each in (call, limits))
            shape = tuple(map(len, call)), tuple(fanouts), static, disjoint
            excluded = self.tensor(keys, torch.int64) if excluded_share else None
            since = None if lookback is None else until_each - lookback
            request = Request(seeds, *shape, until_each if timed else None, excluded, routes, since)
            results += self.ops.expand(graph, weights, gamma, request, counters, workspace)
        batches = [*chain(*calls)]
        require_equal("the stream", counters.stream.item(), state + len(batches))
        require_equal("bad seeds", counters.bad_seeds.item(), 7 + sum(not -1 <= v < len(rows) for v in chain(*batches)))

        indptr, error = policy.indptr.tolist(), 0.0
        tickets = None if graph.tickets is None else array(graph.tickets)

        def choose(row: int, eligible: list[int], k: int, key: int) -> tuple[list[int], list[float]]:
            """The back end's next picks, once they are shown to be the reference's."""
            if tickets is not None:
                return reference.draw_shared(tickets[eligible].tolist(), k, key)
            positions = {arm: position for position, arm in enumerate(eligible)}
            picks = [
                positions.get(arm, -1) for arm in islice(arms, len(eligible) if k == -1 else min(k, len(eligible)))
            ]
            log_weights = rows[row][np.subtract(eligible, indptr[row])]
            return picks, _explain_picks(picks, log_weights, fresh[row], k, gamma, key).tolist()

        left_out = [
            set(keys - i * len(times)) for call, keys in zip(calls, hidden, strict=True) for i in range(len(call))
        ]
        node_starts, route_table = ([], []) if routes is None else (routes.node_starts.tolist(), routes.table.tolist())
        for number, (found, ids, limit) in enumerate(zip(results, batches, chain(*until), strict=True)):
            arms = iter(found.arms[found.arms >= 0].tolist())
            drawing = ids, fanouts, choose, state + number, static, disjoint
            eligibility = times, limit if timed else (), left_out[number], node_starts, route_table
            earliest = [] if lookback is None else [time - lookback for time in limit]
            expected = reference.expand(indptr, policy.indices.tolist(), *drawing, *eligibility, shared, earliest)
            for name, table, at, padding in (
                ("degrees", graph.degrees, "nodes", 0),
                ("edge_ids", edge_ids, "arms", -1),
            ):
                expected[name] = np.append(array(table), padding)[expected[at]].tolist()
            error = max(error, _expansion_error(found, expected, disjoint))
        return error

    def _routes(self, num_rows: int, fanouts: Sequence[int], max_degree: int, windows: bool) -> Routes:
        """Three types of node, of which one is empty. Each half of the rows serves either of the others."""
        half, everything = num_rows // 2, max(max_degree, 1)
        table = []
        for fanout in fanouts:
            k = everything if fanout == -1 else min(fanout, everything)
            fewer, window = k if fanout == -1 else k // 2, k + 1 if windows else everything
            first = [(0, k, window), (0, 0, 1), (num_rows - half, fewer, everything)]
            table.append([first, [(0, 0, 1)] * 3, [(-half, fewer, window), (0, k, everything), (0, 0, 1)]])
        widths = tuple(sum(k for _, k, _ in hop[0]) for hop in table)
        return Routes(self.tensor([0, half, half, num_rows], torch.int64), self.tensor(table, torch.int64), widths)


def _expansion_error(found: Expansion, expected: dict[str, list[Any]], disjoint: bool) -> float:
    floats = "probs", "degree_over_k"
    for name, value in found._asdict().items():
        if name == "groups" and not disjoint:
            require_equal("whether there are groups", value is not None, False)
        elif isinstance(value, list):
            require_equal(name, value, expected[name])
        elif name not in floats:
            require_equal(f"{name}'s layout", f"{value.dtype} {value.is_contiguous()}", f"{torch.int64} True")
            require_equal(name, array(value), expected[name])
    return max(relative_error(getattr(found, name), expected[name], TINY) for name in floats)


def _explain_picks(picks: list[int], log_weights: Array, fresh: bool, k: int, gamma: float, key: int) -> Array:
    """The probabilities of `picks`, if the reference draws them from `key`'s numbers or ones close by."""
    expected, expected_probs = reference.draw(log_weights, fresh, k, gamma, key)
    if picks == expected:
        return np.array(expected_probs)
    if not fresh and 0 < k < len(log_weights) and len(set(picks)) == k:
        for cap_from, by in product((CERTAIN, CERTAIN - CAP_BOUNDARY, CERTAIN + CAP_BOUNDARY), SHIFTS):
            probs, capped = reference.exp3m_probabilities(log_weights, k, gamma, cap_from)
            heaviest = np.argsort(-log_weights, kind="stable")[: capped.sum()].tolist()
            numbers = (float(shifted(rng.uniform(key, slot), by)) for slot in count())
            if picks == heaviest + reference.draw_strata(np.where(capped, 0, probs), numbers):
                return probs[picks]
    kind = "fresh" if fresh else "learned"
    raise Mismatch(f"a {kind} row of {len(log_weights)} arms drew {picks}, not {expected}")
