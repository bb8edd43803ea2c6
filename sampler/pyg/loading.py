"""What the node loader and the link loader share: an epoch's order, lookahead, ranks and updates."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import chain, islice, repeat, starmap
from operator import length_hint
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils.data import BatchSampler, DataLoader
from torch_geometric.data import Data, HeteroData

from thanos_gnn.kernels import checks
from thanos_gnn.kernels.backend import get_backend
from thanos_gnn.kernels.types import MAX_BATCHES, Transient
from thanos_gnn.sampler.base import Sampler
from thanos_gnn.sampler.memory import outside_inference_mode
from thanos_gnn.sampler.overrides import is_stock
from thanos_gnn.sampler.pyg.added_edges import check_subgraph_type
from thanos_gnn.sampler.pyg.filtering import cut
from thanos_gnn.sampler.pyg.links import LinkInputs
from thanos_gnn.sampler.pyg.nodes import NodeInputs
from thanos_gnn.sampler.pyg.origin import Origin, origin_of, set_origin
from thanos_gnn.sampler.pyg.ranks import Ranks, share_policy, sharing_group
from thanos_gnn.sampler.pyg.samplers import OPTIONS
from thanos_gnn.sampler.pyg.subgraph import Output, Subgraph
from thanos_gnn.sampler.sharding import Membership, RankShard, Shard, from_all

_WORKER_OPTIONS = (
    *("persistent_workers", "prefetch_factor", "timeout", "worker_init_fn", "multiprocessing_context", "in_order"),
    *("pin_memory_device", "collate_fn", "dataset"),  # PyG discards the last two as well
)


class Source(Sequence[int]):
    """A loader's `dataset`: the positions of its inputs, and all that its batches come from.

    A trainer such as Lightning's builds a loader again to change its order, and passes this on. So the loader that
    runs and the one that the user holds have one policy.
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
        alone = sampler.is_frozen and sampler.graph.partition is None
        self.membership = Membership(sampler.process_group if group is None and not alone else group)
        self.shard: Shard | None = None
        self.ranks, self.epoch_ended = Ranks(), False
        self.expects_update = policy is not None and sampler.learns and any(fanout > 0 for fanout in sampler.fanouts)
        self.update_is_futile = weight_attr is not None and policy != "uniform"

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, position: Any) -> Any:
        return self.positions[position]

    def begin_epoch(self) -> None:
        if self.epoch_ended and self.expects_update and self.sampler.learns:
            self.expects_update = False
            warnings.warn(
                "an epoch passed with no loader.update(batch), so the policy that was asked for learns nothing; call "
                "it in each step, or leave policy out",
                stacklevel=3,
            )

    def join(self, order: Any) -> None:
        """If `order` shares the inputs out, the ranks must shuffle them alike, and learn together."""
        if self.membership.group is not None or (group := sharing_group(order)) is None:
            return
        if self.shard is not None:
            self.shard.seed, self.shard.epoch = from_all((self.shard.seed, self.shard.epoch), group)[0]
        if self.sampler.process_group is None:
            share_policy(self.sampler, group)


def sampler_options(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name in OPTIONS}


class Loading(DataLoader):
    """It samples in the main process, and on the device: PyG's own `__init__` would move the inputs to the CPU."""

    data: Any
    dataset: Source  # type: ignore[assignment]

    def _set_up(
        self,
        build: Callable[[], Source],
        transform: Callable[[Any], Any] | None,
        transform_sampler_output: Callable[[Any], Any] | None,
        lookahead: int | None,
        options: dict[str, Any],
    ) -> None:
        if checks.whole_number("num_workers", options.pop("num_workers", 0), 0):
            warnings.warn(f"{type(self).__name__} ignores num_workers and samples in the main process", stacklevel=3)
        if lookahead is not None and checks.whole_number("lookahead", lookahead, 1) > MAX_BATCHES:
            raise ValueError(f"lookahead must be at most {MAX_BATCHES}; got {lookahead}")
        if isinstance(source := options.get("dataset"), Source):
            source.join(getattr(options.get("batch_sampler"), "sampler", options.get("sampler")))
        else:
            with outside_inference_mode():
                source = build()
        # Within its hooks, Lightning notes a loader's arguments, and passes on those alone.
        getattr(self, "__pl_saved_kwargs", {})["dataset"] = source

        self.transform, self.transform_sampler_output = transform, transform_sampler_output
        self.custom_cls = options.pop("custom_cls", None)
        self.filter_per_worker = True  # PyG's name for whether `collate_fn` finishes a batch; `ZipLoader` sets it
        self._workspace = Transient()
        on_gpu = source.sampler.graph.device.type == "cuda" or getattr(self.data, "is_cuda", False)
        options = {name: value for name, value in options.items() if name not in (*_WORKER_OPTIONS, *OPTIONS)}
        options["pin_memory"] = options.get("pin_memory", False) and torch.cuda.is_available() and not on_gpu
        DataLoader.__init__(self, source, collate_fn=self.collate_fn, **_ordered(source, options))  # type: ignore[arg-type]
        del self.collate_fn  # the class has it; a cycle would leave CUDA graphs for the collector to free at any time

        # A caller's own kind of `batch_sampler` may have batches of any size, or choose them from the last loss.
        size = self.batch_sampler.batch_size if type(self.batch_sampler) is BatchSampler else None
        self.lookahead = int(
            lookahead or (source.sampler.default_lookahead(source.inputs.most_seeds(size)) if size else 1)
        )
        if (partition := source.sampler.graph.partition) is not None:  # draws and reads must pair up across ranks
            self.lookahead = min(from_all(self.lookahead, partition.group))
        self._steps = None if self.process_group is None else max(from_all(len(self._indices), self.process_group))

    @property
    def _drawing(self) -> Sampler:
        return self.dataset.sampler

    @_drawing.setter
    def _drawing(self, sampler: Sampler) -> None:
        self.dataset.sampler = sampler

    @property
    def input_data(self) -> Any:
        return self.dataset.inputs

    @property
    def process_group(self) -> dist.ProcessGroup | None:
        return self.dataset.membership.group

    @property
    def _indices(self) -> Any:
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    @property
    def _order(self) -> Any:
        return getattr(self.batch_sampler, "sampler", self.sampler)

    def __len__(self) -> int:
        return len(self._indices) if self._steps is None else self._steps

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        source = self.dataset
        source.begin_epoch()
        if is_stock(self.collate_fn, Loading.collate_fn):
            batches: Iterable[Any] = chain.from_iterable(starmap(self._load, self._groups()))
        else:
            batches = map(self.collate_fn, self._padded(self._indices))
            batches = batches if self.filter_per_worker else map(self.filter_fn, batches)
        last = self._steps or length_hint(self._indices)
        for number, batch in enumerate(batches, 1):
            if number == last and last > 1:  # a trainer that knows the length does not ask for more
                source.epoch_ended = True
            yield batch
        source.epoch_ended = True

    def _groups(self) -> Iterator[tuple[Tensor, list[int]]]:
        """For every `lookahead` batches of an epoch, the positions of their inputs end to end, and their sizes."""
        batches, shard = self.batch_sampler, self.dataset.shard
        if type(batches) is BatchSampler and shard is not None and batches.sampler is shard:
            size, steps = batches.batch_size, range(len(self))
            order = shard.next_order()[: len(batches) * size]
            for first in steps[:: self.lookahead]:
                index, count = order[first * size :][: self.lookahead * size], len(steps[first:][: self.lookahead])
                yield index.clone(), [min(max(len(index) - i * size, 0), size) for i in range(count)]
        else:
            indices = map(_positions, self._padded(self._indices))
            while group := list(islice(indices, self.lookahead)):
                yield torch.cat([own.to(group[0].device) for own in group]), [len(own) for own in group]

    def _padded(self, indices: Iterable[Any]) -> Iterable[Any]:
        """With empty batches, until this rank has as many as any other."""
        return indices if self._steps is None else islice(chain(indices, repeat([])), self._steps)

    @outside_inference_mode()  # the caller may leave it before the later batches have their turn
    def _load(self, index: Tensor, sizes: list[int]) -> Iterator[Any]:
        """Draw a group at once, and give its batches in turn."""
        subs = self._draw(index, sizes)
        if self.transform_sampler_output is not None or not is_stock(self.filter_fn, Loading.filter_fn):
            return map(self._through_filter_fn, subs)
        return self._with_attributes(subs)

    @outside_inference_mode()
    def _draw(self, index: Tensor, sizes: list[int]) -> list[Subgraph]:
        index = index.clone() if index.is_inference() else index  # it becomes the batches' `input_id`
        return self.input_data.draw(self._drawing, index, sizes, self._workspace)

    def _with_attributes(self, subs: list[Subgraph]) -> Iterator[Any]:
        ops = get_backend(self._drawing.backend, self._drawing.graph.device)
        batches = cut(self.data, subs, self.input_data.fields, self.custom_cls, ops, self._workspace)
        return map(self._transformed, batches)

    def _transformed(self, out: Any) -> Any:
        if self.pin_memory:
            out = out.pin_memory()
        if self.transform is not None:
            origin, out = out._origin, self.transform(out)
            if isinstance(out, Data | HeteroData):  # it may be a new one
                set_origin(out, origin)
        return out

    def collate_fn(self, index: Any) -> Any:
        """The batch whose inputs are at these positions, or without `filter_per_worker` what `filter_fn` takes."""
        index = _positions(index)
        if self.filter_per_worker:
            return next(self._load(index, [len(index)]))
        return self._draw(index, [len(index)])[0].as_linked_output()

    def filter_fn(self, out: Output) -> Any:
        """The batch of a sampler's output, with both transforms applied."""
        sub = getattr(out, "_subgraph", None) or Subgraph(None, {}, {})
        if self.transform_sampler_output is not None:
            out = self.transform_sampler_output(out)
        return next(self._with_attributes([sub.with_output(out)]))

    def _through_filter_fn(self, sub: Subgraph) -> Any:
        batch = self.filter_fn(sub.as_linked_output())
        if isinstance(batch, Data | HeteroData) and getattr(batch, "_origin", None) is None:
            set_origin(batch, Origin.of(sub))
        return batch

    def set_epoch(self, epoch: int) -> None:
        """Shuffle the next pass as pass number `epoch`, from 0. Passes count themselves, so this is for resuming."""
        if not hasattr(self.sampler, "set_epoch"):
            raise ValueError("the order comes from your own generator, sampler or batch_sampler; restore that instead")
        self.sampler.set_epoch(checks.whole_number("epoch", epoch, 0))

    def update(self, batch: Data | HeteroData, h: Any = None, edge_weight: Any = None) -> None:
        """Learn from the messages `edge_weight * h[source]` of `batch`; by default from its `x`, if not integers.

        `h` has a row for each node and `edge_weight` a value for each edge, both as before any transform. On a typed
        graph they are dicts by type, and edges teach only if their sources' type is in `h`.
        """
        self._receive(batch).update(self._drawing, batch, h, edge_weight)

    def update_rewards(self, batch: Data | HeteroData, rewards: Any) -> None:
        """Learn from the caller's own reward for each edge of `batch`; on a typed graph, a dict by edge type."""
        origin = self._receive(batch)
        self._drawing.update_rewards(origin.batch, origin.as_drawn("rewards", rewards))

    def observe(self, logits: Tensor, nodes: Any = None) -> None:
        """Tell `policy="agreement"` the model's logits for `nodes`, which are ids as in `n_id`; by default for all."""
        if self._drawing.attention is not None and nodes is not None:  # all nodes' logits need no other rank's
            self.dataset.ranks.before_teaching(self._drawing, self._order)
        self._drawing.observe(logits, nodes)

    def _receive(self, batch: Any) -> Origin:
        origin, source = origin_of(batch), self.dataset
        if source.sampler.learns:
            source.ranks.before_teaching(source.sampler, self._order)
        if source.update_is_futile:
            warnings.warn("weight_attr fixes the probabilities, so update learns nothing", stacklevel=3)
        source.expects_update = source.update_is_futile = False
        return origin

    def enable_cpu_affinity(self, *_: Any, **__: Any) -> AbstractContextManager[None]:
        """Does nothing, as there are no workers."""
        return nullcontext()

    enable_multithreading = enable_memory_log = enable_cpu_affinity


def _positions(index: Any) -> Tensor:
    """A copy, as a caller may fill the same `index` again."""
    return checks.integers("index", index).flatten().to(torch.int64, copy=True)


def _ordered(source: Source, options: dict[str, Any]) -> dict[str, Any]:
    """`options` with a `sampler` that leaves torch's global generator alone, unless the caller set the order."""
    generator, group = options.get("generator"), source.membership.group
    chosen = options.get("sampler") is not None or options.get("batch_sampler") is not None
    if chosen or (generator is not None and group is None):
        return options
    shuffle, seed = bool(options.get("shuffle")), source.sampler.seed if generator is None else generator.initial_seed()
    if group is None:
        source.shard = Shard(len(source), shuffle, seed)
    else:
        source.shard = RankShard(source.inputs.keys, shuffle, seed, group, even=bool(options.get("drop_last")))
    return options | {"sampler": source.shard, "shuffle": False}
