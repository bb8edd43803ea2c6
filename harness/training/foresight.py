"""A second lesson for a model of dated labels: what a node's next events will hold.

Labels are few, and a log has many events. Each training label is paired with one of those, from before every held-out
label, and the network predicts its features at one of its ends from some while earlier.
"""

import torch
from torch import Tensor

from thanos_gnn.harness.datasets.events import Events

# Validation chose these: see results/events/README.md.
_WEIGHT = 0.5
_LONGEST_LEAD = 0.2
"""As a share of the time that the events span."""
_LARGEST = 5
"""In standard deviations, so that a few huge amounts do not drown the labels."""


class Foresight:
    """It learns from the first `known` of the `events`."""

    def __init__(self, events: Events, known: int) -> None:
        self.events, self.known = events, known
        assert events.graph.times is not None
        self._arms = (events.graph.times < 2 * known).nonzero().flatten()

    def start_epoch(self, key: int) -> None:
        """Draw an end of an event, and a time, for each label."""
        events, graph, generator = self.events, self.events.graph, torch.Generator().manual_seed(key)
        assert graph.times is not None
        picks, shares = torch.rand(2, len(events.asked_at), dtype=torch.float64, generator=generator).to(graph.device)
        arms = self._arms[(picks * len(self._arms)).long()]
        self.nodes, self._numbers = torch.searchsorted(graph.offsets[:-1], arms, right=True) - 1, graph.times[arms]
        then, longest = (
            events.times[self._numbers // 2],
            _LONGEST_LEAD * (events.times[self.known - 1] - events.times[0]),
        )
        self.times = then - shares * (then - events.first_times[self.nodes]).minimum(longest)

    def losses(self, outputs: Tensor, examples: Tensor) -> Tensor:
        """`outputs` has the features that each node expects of an edge that it sends, and then of one it receives."""
        numbers = self._numbers[examples]
        sent, received = outputs.chunk(2, 1)
        expected = torch.where(numbers.unsqueeze(1) % 2 == 0, sent, received)
        return _WEIGHT * (expected - self.events.x[numbers // 2].clamp(-_LARGEST, _LARGEST)).square().mean(1)
