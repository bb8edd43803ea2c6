"""Ranges of nodes, one for each rank, and the traffic between their owners. Every method is collective."""

from collections import Counter
from collections.abc import Callable, Sequence

import torch
import torch.distributed as dist
from torch import Tensor

from thanos_gnn.kernels.torch_ops.rows import arange, offsets
from thanos_gnn.kernels.types import Drawn, Feedback, Hop
from thanos_gnn.sampler.exchange import paired, unpaired, wire_of


class Partition:
    """Rank r owns the nodes from `bounds[r]` up to the next. The ranges have about equally many edges."""

    def __init__(self, indptr: Tensor, group: dist.ProcessGroup) -> None:
        self.group, self.rank, self.size = group, dist.get_rank(group), dist.get_world_size(group)
        shares = torch.arange(1, self.size) * int(indptr[-1]) // self.size
        self.bounds: list[int] = [0, *torch.searchsorted(indptr, shares).tolist(), len(indptr) - 1]
        self.nodes = slice(*self.bounds[self.rank : self.rank + 2])
        """This rank's."""
        self.edges = slice(int(indptr[self.nodes.start]), int(indptr[self.nodes.stop]))
        self.bytes_sent: Counter[str] = Counter()
        """To other ranks so far, by what they were for."""
        self._inner_bounds = torch.tensor(self.bounds[1:-1], dtype=torch.int64)

    def __deepcopy__(self, memo: dict[int, object]) -> "Partition":
        return self

    def read(self, read_own: Callable[[Tensor], Tensor], nodes: Tensor) -> Tensor:
        """A row for each of `nodes`. Its owner finds it with `read_own`, by its place in the owner's range."""
        order, counts = self._by_owner(nodes)
        asked, theirs = self._send("features", nodes[order], counts)
        rows, _ = self._send("features", read_own(asked - self.nodes.start), theirs, counts)
        return torch.empty_like(rows).index_copy_(0, order, rows)

    def draw(self, draw_own: Callable[[Hop, Tensor], Drawn], hops: list[Hop], stream: Tensor) -> list[Drawn]:
        """One hop of several batches, in one exchange.

        Each row is drawn by its owner, with the stream of the asker's batch and at its position in that frontier.
        """
        questions = torch.cat([_questions(hop, stream + batch) for batch, hop in enumerate(hops)])
        order, counts = self._by_owner(questions[:, 1])
        sent = questions[order]
        asked, theirs = self._send("frontiers", sent, counts)
        answers = [self._answers(draw_own, hops[0], own) for own in asked.split(theirs)]
        expected = torch.stack([own.sum() for own in sent[:, 2].split(counts)]).tolist()
        found, _ = self._send("frontiers", torch.cat(answers), [*map(len, answers)], expected)
        rows, places = torch.repeat_interleave(order, sent[:, 2]).sort(stable=True)
        arms, sources, pairs = found[places].T.contiguous()
        sizes = [hop.num_edges for hop in hops]
        columns = (values.split(sizes) for values in (arms, sources, questions[rows, 0], *unpaired(pairs)))
        drawn = map(Drawn, *columns)
        return [own._replace(targets=own.targets + hop.first_target) for own, hop in zip(drawn, hops, strict=True)]

    def _answers(self, draw_own: Callable[[Hop, Tensor], Drawn], hop: Hop, questions: Tensor) -> Tensor:
        """To one rank. The rows of other owners are padding, so that each of this one's keeps its random numbers."""
        found = [questions.new_empty(0, 3)]
        for batch in questions.split(questions[:, 3].unique_consecutive(return_counts=True)[1].tolist()):
            positions, rows, slots, streams = batch.T
            if not (num_edges := int(slots.sum())):
                continue
            frontier = rows.new_full((int(positions[-1]) + 1,), -1).index_copy_(0, positions, rows - self.nodes.start)
            rowptr = rows.new_zeros(len(frontier) + 1).index_copy_(0, positions + 1, slots).cumsum_(0)
            asked = Hop(frontier, rowptr, num_edges, hop.fanout, hop.depth, 0, tickets=hop.tickets)
            drawn = draw_own(asked, streams[:1].clone())
            pairs = paired(drawn.probs, drawn.scale)
            found.append(torch.stack([drawn.arms + self.edges.start, drawn.sources, pairs], dim=1))
        return torch.cat(found)

    def deliver(self, feedback: Feedback) -> list[Feedback]:
        """Every rank's feedback on this one's rows, in rank order and in this one's own numbers."""
        rows = feedback.rows.repeat_interleave(feedback.rowptr.diff(), output_size=len(feedback.arms))
        edges = torch.stack([rows, feedback.arms, paired(feedback.rewards, feedback.probs)], dim=1)[rows >= 0]
        order, counts = self._by_owner(edges[:, 0])
        received, theirs = self._send("rewards", edges[order], counts)
        return [self._as_feedback(*own.T) for own in received.split(theirs)]

    def _as_feedback(self, rows: Tensor, arms: Tensor, pairs: Tensor) -> Feedback:
        rows, counts = rows.unique_consecutive(return_counts=True)
        return Feedback(rows - self.nodes.start, offsets(counts), arms - self.edges.start, *unpaired(pairs))

    def _by_owner(self, nodes: Tensor) -> tuple[Tensor, list[int]]:
        """The stable order that sorts `nodes` by owner, and how many each has."""
        owners = torch.bucketize(nodes.contiguous(), self._inner_bounds.to(nodes.device), right=True)
        return owners.to(torch.int32).argsort(stable=True), owners.bincount(minlength=self.size).tolist()

    def _send(
        self, purpose: str, rows: Tensor, counts: Sequence[int], theirs: Sequence[int] | None = None
    ) -> tuple[Tensor, list[int]]:
        """Rank r gets the next `counts[r]` of `rows`. Returns what came, and how much of it from each rank."""
        wire = wire_of(rows, self.group)
        if theirs is None:
            ones = [1] * self.size
            theirs = self._send(purpose, torch.tensor(counts, device=wire), ones, ones)[0].tolist()
        sent = rows.to(wire).contiguous()
        received = sent.new_empty(sum(theirs), *rows.shape[1:])
        dist.all_to_all_single(received, sent, list(theirs), list(counts), self.group)
        self.bytes_sent[purpose] += (len(rows) - counts[self.rank]) * rows[:1].nbytes
        return received.to(rows.device), list(theirs)


def _questions(hop: Hop, stream: Tensor) -> Tensor:
    """For each row of the frontier: its position, number, count of slots and stream."""
    return torch.stack([arange(hop.rows), hop.rows, hop.rowptr.diff(), stream.expand(len(hop.rows))], dim=1)
