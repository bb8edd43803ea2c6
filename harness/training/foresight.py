"""A second lesson for a model of dated labels: what will happen to a node next.

Labels are few, and a log has many events. Each training label is paired with a random node at a random time, and the
network says which kinds of event that node will have in the while that follows. All of it precedes the held-out labels.
"""

import torch
from torch import Tensor, nn

from thanos_gnn.harness.datasets.events import Events
from thanos_gnn.sampler.rows import spans

_HORIZON = 0.2
"""The while is as long as this last share of the known events took. Validation chose it: see results/events."""
_MOST_EVENTS = 64
"""A node's while ends after so many. In more, every kind would occur, and reading them would take most of a step."""


def questions(events: Events) -> int:
    """Of the edges that a node sends, and of those it receives: is there any, and is any high or low in a feature?"""
    return 2 * (1 + 2 * events.x.shape[1])


class Foresight:
    """It learns from the events before `end`. It is false if those are too few to have a past and a future."""

    def __init__(self, events: Events, end: Tensor) -> None:
        known = events.times[: int(torch.searchsorted(events.times, end))]
        self.events, self.end = events, end
        self._latest = known[int((1 - _HORIZON) * len(known))] if len(known) else end
        self._nodes = (events.first_times < self._latest).nonzero().flatten()
        if self:  # from the time before, since with whole months all of that share may have one time
            self._horizon = known[-1] - known[torch.searchsorted(known, self._latest) - 1]

    def __bool__(self) -> bool:
        return len(self._nodes) > 0

    def start_epoch(self, key: int) -> None:
        """Draw a node for each label, and a time soon after one of its events.

        Nodes count alike. By their events, a few busy ones would be learned by heart.
        """
        events, generator = self.events, torch.Generator().manual_seed(key)
        numbers = torch.rand(3, len(events.asked_at), dtype=torch.float64, generator=generator)
        which, event, wait = numbers.to(events.graph.device)
        self.nodes = self._nodes[(which * len(self._nodes)).long()]
        counts = events.counts(self.nodes, events.until(self._latest.expand(len(self.nodes))))
        then = events.time_of(self.nodes, (event * counts).long())
        self.times = then + (1 - wait) * (self._latest - then).minimum(self._horizon)

    def answers(self, examples: Tensor) -> Tensor:
        """To the `questions`. High is a standard deviation above the mean, or a category that the event has."""
        events, nodes, times = self.events, self.nodes[examples], self.times[examples]
        assert events.graph.times is not None
        past, soon = (
            events.counts(nodes, events.until(at)) for at in (times, (times + self._horizon).minimum(self.end))
        )
        sizes = (soon - past).clamp_(max=_MOST_EVENTS)
        numbers = events.graph.times[spans(events.graph.offsets[nodes] + past, sizes)[0]]
        x, rows = events.x[numbers // 2], 2 * torch.repeat_interleave(sizes) + numbers % 2
        kinds = torch.cat([x.new_ones(len(x), 1), x >= 1, x <= -1], 1)
        counts = kinds.new_zeros(2 * len(nodes), kinds.shape[1]).index_add_(0, rows, kinds)
        return counts.clamp_(max=1).view(len(nodes), questions(events))

    def losses(self, outputs: Tensor, examples: Tensor) -> Tensor:
        return nn.functional.binary_cross_entropy_with_logits(outputs, self.answers(examples), reduction="none").mean(1)
