"""A store whose rows are shared out among ranks. Each asks the owners for what it does not hold."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from thanos_gnn.kernels import checks
from thanos_gnn.kernels.torch_ops.expand import in_time
from thanos_gnn.kernels.torch_ops.rows import offsets
from thanos_gnn.kernels.types import Adjacency, Askers, Drawn, Expansion, Feedback, Hop, Request
from thanos_gnn.sampler import support
from thanos_gnn.sampler.policy import Distribution
from thanos_gnn.sampler.rows import BY_ARM, Rows, spans
from thanos_gnn.sampler.sharding import from_all
from thanos_gnn.sampler.store.exchange import paired, unpaired, wire_of
from thanos_gnn.sampler.store.folder import Folder
from thanos_gnn.sampler.store.local import Mapped, Store
from thanos_gnn.sampler.store.together import expand_together
from thanos_gnn.sampler.stream import Stream
from thanos_gnn.sampler.types import NodeType


class Counts(NamedTuple):
    """How much goes to each rank, and how much comes from each."""

    sent: list[int]
    received: list[int]

    def back(self) -> "Counts":
        return Counts(self.received, self.sent)


class Sharded(Mapped):
    """Each rank holds a range of the rows, with about equally many edges, and on a plain graph those rows' nodes.

    A typed graph's nodes are split evenly. Every rank has all offsets, and maps the rest of the `whole` on the host,
    where no draw reads it.
    """

    part = support.PARTITIONED
    group: dist.ProcessGroup
    _staying = BY_ARM

    def __init__(self, folder: Folder, group: dist.ProcessGroup) -> None:
        super().__init__(folder)
        self.group, self.rank, self.size = group, dist.get_rank(group), dist.get_world_size(group)
        whole, shares = self.whole, torch.arange(self.size + 1)
        inner = torch.searchsorted(whole.offsets, shares[1:-1] * whole.num_edges // self.size)
        self._row_bounds = torch.tensor([0, *inner.tolist(), whole.num_rows])
        self._node_bounds: dict[NodeType, Tensor] = {None: self._row_bounds}
        if whole.types is not None:
            self._node_bounds = {key: shares * self.count(key) // self.size for key in (None, *whole.types.nodes)}
        self._ranges = {key: self._range(bounds) for key, bounds in self._node_bounds.items()}
        self.rows = self._range(self._row_bounds)
        self._hold(whole)
        self._is_compared = False

    def _range(self, bounds: Tensor) -> slice:
        return slice(*bounds[self.rank : self.rank + 2].tolist())

    def _hold(self, whole: Rows) -> None:
        device = whole.device
        self._row_bounds = self._row_bounds.to(device)
        self._arm_bounds = whole.offsets[self._row_bounds]
        self._node_bounds = {key: bounds.to(device) for key, bounds in self._node_bounds.items()}
        self.whole, self.arms = whole, self._range(self._arm_bounds)
        fields = {name: values[self.arms].to(device) for name in BY_ARM if (values := getattr(whole, name)) is not None}
        self.held = Rows(whole.offsets[self.rows.start : self.rows.stop + 1] - self.arms.start, **fields)
        vars(self).pop("numbered", None)

    def keeping(self, mask: Tensor) -> Store:
        return self._with(self._kept(mask))

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a partitioned graph belongs to its process group, and cannot be pickled")

    def from_holders(self, value: Any) -> list[Any]:
        return from_all(value, self.group)

    def largest(self, values: Tensor) -> Tensor:
        found = values.to(wire_of(values, self.group), copy=True)
        dist.all_reduce(found, dist.ReduceOp.MAX, self.group)
        return found.to(values.device)

    @cached_property
    def numbered(self) -> Rows:
        order = self.held.edge_order
        return Rows(self.held.indptr, self.held.indices, None if order is None else order.argsort().argsort())

    def _fewer_runs(self, budget: int) -> int:
        count = sum(1 for _ in self.held.runs(budget))
        return max(self.from_holders(count)) - count

    def nodes_of(self, node_type: NodeType) -> slice:
        self.count(node_type)
        return self._ranges[node_type]

    def read(self, read_held: Callable[[Tensor], Tensor], nodes: Tensor, node_type: NodeType = None) -> Tensor:
        checks.check_ids("nodes", nodes, self.count(node_type))
        owners, first = _owners(nodes, self._node_bounds[node_type]), self._ranges[node_type].start
        return self._ask("features", owners, nodes, lambda asked: read_held(asked - first))

    def expand(
        self, distribution: Distribution, adjacency: Adjacency, request: Request, stream: Stream
    ) -> list[Expansion]:
        draw = partial(self._draw, distribution, stream.counters.stream)
        return expand_together(draw, self._in_time, adjacency, request, stream.counters)

    def _in_time(self, rows: Tensor, *limits: Tensor) -> tuple[Tensor, Tensor]:
        """Where the arms within each row's `limits` start and stop. Only the owners read times."""

        def answer(asked: Tensor) -> Tensor:
            held, (rows, *limits) = self.held, asked.T
            ends = in_time(held.offsets, held.times, self.whole.max_degree, rows - self.rows.start, *limits)
            return torch.stack(ends, dim=1) + self.arms.start

        # Padding goes to rank 0, whose rows and arms start at 0, and so stays padding.
        ends = self._ask("frontiers", _owners(rows, self._row_bounds), torch.stack([rows, *limits], dim=1), answer)
        return ends[:, 0], ends[:, 1]

    def _draw(self, distribution: Distribution, stream: Tensor, hop: Hop) -> tuple[Drawn, Tensor]:
        """One hop of all batches and ranks, in one exchange, and the caller's number for each edge."""
        records, owners = self._records(hop)
        slots = records[:, 1].clamp(min=0)
        order, (counts, edges, exclusions) = self._route("frontiers", owners, slots, records[:, 1] < 0)
        asked = self._send("frontiers", records.index_select(0, order), counts)
        held_hop = self._hop_of(asked, sum(edges.received), sum(exclusions.received), hop)
        answers = self._send("frontiers", self._answers(distribution.draw(held_hop, stream)), edges.back())

        first_slots = offsets(slots)[order]
        places, _ = spans(first_slots, slots[order], hop.num_edges)
        arms, sources, pairs, *ids = torch.empty_like(answers).index_copy_(0, places, answers).T.contiguous()
        targets = torch.repeat_interleave(hop.rowptr.diff(), output_size=hop.num_edges) + hop.first_target
        return Drawn(arms, sources, targets, *unpaired(pairs)), ids[0] if ids else arms

    def _records(self, hop: Hop) -> tuple[Tensor, Tensor]:
        """What the owners need of a hop, and the owner of each record. A row that draws nothing has none.

        A row's record is its number, slots, batch, stream, position and any range. An exclusion's is its arm, -1 and
        its batch. Batches are numbered across the ranks.
        """
        assert hop.askers is not None
        slots, (streams, positions, batches) = hop.rowptr.diff(), hop.askers
        records = torch.stack([hop.rows, slots, batches, streams, positions, *(hop.ranges or ())], dim=1)
        owners = _owners(hop.rows, self._row_bounds).masked_fill_(slots == 0, self.size)
        if hop.excluded is not None:
            exclusions = records.new_full((len(hop.excluded), records.shape[1]), -1)
            exclusions[:, 0], exclusions[:, 2] = (
                hop.excluded % self.whole.num_edges,
                hop.excluded // self.whole.num_edges,
            )
            records = torch.cat([records, exclusions])
            owners = torch.cat([owners, _owners(exclusions[:, 0], self._arm_bounds)])
        records[:, 2].mul_(self.size).add_(self.rank)
        return records, owners

    def _hop_of(self, records: Tensor, num_edges: int, num_excluded: int, like: Hop) -> Hop:
        """The hop over the held rows that all ranks' `_records` ask for."""
        excluded = None
        if num_excluded:
            exclusions, records = records[(records[:, 1] >= 0).argsort(stable=True)].tensor_split([num_excluded])
            excluded = (exclusions[:, 2] * self.held.num_edges + exclusions[:, 0] - self.arms.start).sort().values
        rows, slots, batches, streams, positions, *ends = records.T.contiguous()
        return like._replace(
            rows=rows - self.rows.start,
            rowptr=offsets(slots),
            num_edges=num_edges,
            ranges=(ends[0] - self.arms.start, ends[1] - self.arms.start) if ends else None,
            excluded=excluded,
            askers=Askers(streams, positions, batches),
        )

    def _answers(self, drawn: Drawn) -> Tensor:
        columns = [drawn.arms + self.arms.start, drawn.sources, paired(drawn.probs, drawn.degree_over_k)]
        if self.held.edge_order is not None:
            columns.append(self.held.edge_order[drawn.arms])
        return torch.stack(columns, dim=1)

    def deliver(self, feedback: Feedback, group: dist.ProcessGroup | None) -> list[Feedback]:
        rows = feedback.rows.repeat_interleave(feedback.rowptr.diff(), output_size=len(feedback.arms))
        edges = torch.stack([rows, feedback.arms, paired(feedback.rewards, feedback.probs)], dim=1)
        order, (counts,) = self._route("rewards", _owners(rows, self._row_bounds).masked_fill_(rows < 0, self.size))
        received = self._send("rewards", edges.index_select(0, order), counts)
        return [self._as_feedback(*share.T) for share in received.split(counts.received)]

    def _as_feedback(self, rows: Tensor, arms: Tensor, pairs: Tensor) -> Feedback:
        rows, counts = rows.unique_consecutive(return_counts=True)
        return Feedback(rows - self.rows.start, offsets(counts), arms - self.arms.start, *unpaired(pairs))

    def _ask(self, purpose: str, owners: Tensor, questions: Tensor, answer: Callable[[Tensor], Tensor]) -> Tensor:
        """For each of `questions`, the row that `answer` gives at its owner."""
        order, (counts,) = self._route(purpose, owners)
        answers = self._send(
            purpose, answer(self._send(purpose, questions.index_select(0, order), counts)), counts.back()
        )
        return torch.empty_like(answers).index_copy_(0, order, answers)

    def _route(self, purpose: str, owners: Tensor, *amounts: Tensor) -> tuple[Tensor, Sequence[Counts]]:
        """The stable order of records by their `owners`, less those of owner `size`; and the ranks' counts of
        records, and sums of each of `amounts`. It is one exchange and one wait."""
        self._compare_folders()
        owners, order = owners.sort(stable=True)
        cuts = torch.searchsorted(owners, torch.arange(self.size + 1, dtype=owners.dtype, device=owners.device))
        sums = torch.stack([cuts, *(offsets(amount[order].long())[cuts] for amount in amounts)], dim=1).diff(dim=0)
        theirs = self._send(purpose, sums, Counts([1] * self.size, [1] * self.size))
        counts = [Counts(*pair) for pair in torch.stack([sums.T, theirs.T], dim=1).tolist()]
        return order[: sum(counts[0].sent)], counts

    def _compare_folders(self) -> None:
        """Once, before the first exchange, since opening a folder involves no other rank."""
        if not self._is_compared and any(other != self._identity for other in self.from_holders(self._identity)):
            raise ValueError(f"{self.folder} holds another graph than on another rank; give all ranks the same folder")
        self._is_compared = True

    def _send(self, purpose: str, rows: Tensor, counts: Counts) -> Tensor:
        """Rank r gets the next `counts.sent[r]` of `rows`. Returns what came, in rank order."""
        sent = rows.to(wire_of(rows, self.group)).contiguous()
        received = sent.new_empty(sum(counts.received), *rows.shape[1:])
        dist.all_to_all_single(received, sent, counts.received, counts.sent, self.group)
        self.bytes_sent[purpose] += (len(rows) - counts.sent[self.rank]) * rows[:1].nbytes
        return received.to(rows.device)


def _owners(ids: Tensor, bounds: Tensor) -> Tensor:
    """Rank r owns the ids from `bounds[r]` up to the next."""
    return torch.bucketize(ids.contiguous(), bounds[1:-1].to(ids.device), out_int32=True, right=True)
