"""What a loader shares with the copies that a trainer such as Lightning's makes of it."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch.distributed as dist

from thanos_gnn.sampler.base import Sampler
from thanos_gnn.sampler.pyg.added_edges import check_subgraph_type
from thanos_gnn.sampler.pyg.links import LinkInputs
from thanos_gnn.sampler.pyg.nodes import NodeInputs
from thanos_gnn.sampler.pyg.ranks import Ranks, share_policy, sharing_group
from thanos_gnn.sampler.sharding import Membership, RankShard, Shard, from_all


class Source(Sequence[int]):
    """A loader's `dataset`: the positions of its inputs, and all that its batches come from.

    A trainer builds a loader again to change its order, and passes this on. So the loader that runs and the one that
    the user holds have one policy.
    """

    def __init__(
        self,
        sampler: Sampler,
        inputs: NodeInputs | LinkInputs,
        group: dist.ProcessGroup | None,
        policy: str | None,
        weight_attr: str | None,
    ) -> None:
        check_subgraph_type(sampler)
        self.sampler, self.inputs, self.positions = sampler, inputs, range(len(inputs.keys))
        if group is None:  # a view for evaluation involves only the ranks that it cannot draw without
            group = sampler.graph.store.group if sampler.is_frozen else sampler.process_group
        self.membership = Membership(group)
        self.shard: Shard | None = None
        self.ranks, self.epoch_ended = Ranks(), False
        self.expects_update = policy is not None and sampler.learns and any(fanout > 0 for fanout in sampler.fanouts)
        self.update_is_futile = weight_attr is not None and policy != "uniform"

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, position: Any) -> Any:
        return self.positions[position]

    def ordered(self, options: dict[str, Any]) -> dict[str, Any]:
        """`options` with a `sampler` that leaves torch's global generator alone, unless the caller set the order."""
        generator, group = options.get("generator"), self.membership.group
        chosen = options.get("sampler") is not None or options.get("batch_sampler") is not None
        if chosen or (generator is not None and group is None):
            return options
        shuffle = bool(options.get("shuffle"))
        seed = self.sampler.seed if generator is None else generator.initial_seed()
        if group is None:
            self.shard = Shard(len(self), shuffle, seed)
        else:
            self.shard = RankShard(self.inputs.keys, shuffle, seed, group, even=bool(options.get("drop_last")))
        return options | {"sampler": self.shard, "shuffle": False}

    def join(self, order: Any) -> None:
        """If `order` shares the inputs out, the ranks must shuffle them alike, and learn together."""
        if self.membership.group is not None or (group := sharing_group(order)) is None:
            return
        if self.shard is not None:
            self.shard.seed, self.shard.epoch = from_all((self.shard.seed, self.shard.epoch), group)[0]
        if self.sampler.process_group is None:
            share_policy(self.sampler, group)

    def watch(self, batches: Iterable[Any], length: int) -> Iterator[Any]:
        """An epoch's `batches`, after a warning if the last epoch brought no update that was expected."""
        if self.epoch_ended and self.expects_update and self.sampler.learns:
            self.expects_update = False
            warnings.warn(
                "an epoch passed with no loader.update(batch), so the policy that was asked for learns nothing; call "
                "it in each step, or leave policy out",
                stacklevel=2,
            )
        for number, batch in enumerate(batches, 1):
            if number == length and length > 1:  # a trainer that knows the length does not ask for more
                self.epoch_ended = True
            yield batch
        self.epoch_ended = True

    def before_update(self, order: Any) -> None:
        if self.sampler.learns:
            self.ranks.before_teaching(self.sampler, order)
        if self.update_is_futile:
            warnings.warn("weight_attr fixes the probabilities, so update learns nothing", stacklevel=3)
        self.expects_update = self.update_is_futile = False
