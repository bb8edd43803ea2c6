"""Growing the fields of a batch of nodes, all at once."""

import torch
from torch import Tensor

from thanos_gnn.kernels.rng import stream_start
from thanos_gnn.kernels.torch_ops.rng import row_key, uniform
from thanos_gnn.models.grarf.actions import Actions, Options
from thanos_gnn.models.grarf.agreement import Agreement
from thanos_gnn.models.grarf.constructor import Scorer


def grow(
    actions: Actions, centres: Tensor, size: int, scorer: Scorer | Agreement | None, seed: int, exploration: float = 0.0
) -> tuple[Tensor, Tensor]:
    """The [B, 1 + size] fields, and the [B, size] members through which each node joined; -1 pads both.

    A choice is uniform with probability `exploration`, and always without a `scorer`. Random numbers are
    keyed by the centre, so that a field does not depend on the rest of its batch.
    """
    fields = centres.new_full((len(centres), 1 + size), -1)
    members = centres.new_full((len(centres), size), -1)
    fields[:, 0] = centres
    stream = centres.new_tensor([stream_start(seed)])
    numbers = uniform(row_key(stream, 0, centres).unsqueeze(1), torch.arange(4 * size, device=centres.device))

    def choose(options: Options, values: Tensor, coin: Tensor, share: Tensor) -> Tensor:
        return torch.where(coin < exploration, options.at(share), options.best(values))

    for step in range(size):
        growing = (fields[:, step] >= 0).nonzero().squeeze(1)
        if not len(growing):
            break
        current = fields[growing, : step + 1]
        coin1, share1, coin2, share2 = numbers[growing, 4 * step : 4 * step + 4].unbind(1)
        options = actions.members(current)
        if scorer is None:
            member = options.at(share1)
            added = actions.candidates(current, member).at(share2)
        else:
            state = scorer.state(current)
            member = choose(options, scorer.q1(state, options), coin1, share1)
            options = actions.candidates(current, member)
            added = choose(options, scorer.q2(state, member, options), coin2, share2)
        members[growing, step], fields[growing, step + 1] = member, added
    return fields, members
