"""What the node loader and the link loader share: the way from an epoch to its batches, and back to the policy."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from operator import length_hint
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils.data import BatchSampler, DataLoader
from torch_geometric.data import Data, HeteroData

from thanos_gnn.kernels import checks
from thanos_gnn.kernels.types import MAX_BATCHES, Transient
from thanos_gnn.sampler.base import Sampler
from thanos_gnn.sampler.memory import outside_inference_mode
from thanos_gnn.sampler.pyg.filtering import cut
from thanos_gnn.sampler.pyg.order import Group, groups, padded
from thanos_gnn.sampler.pyg.origin import Origin, origin_of, set_origin
from thanos_gnn.sampler.pyg.samplers import OPTIONS
from thanos_gnn.sampler.pyg.source import Source
from thanos_gnn.sampler.pyg.subgraph import Output, Subgraph
from thanos_gnn.sampler.sharding import from_all

_WORKER_OPTIONS = (
    *("persistent_workers", "prefetch_factor", "timeout", "worker_init_fn", "multiprocessing_context", "in_order"),
    *("pin_memory_device", "collate_fn", "dataset"),  # PyG discards the last two as well
)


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
        DataLoader.__init__(self, source, collate_fn=self.collate_fn, **source.ordered(options))  # type: ignore[arg-type]
        del self.collate_fn  # the class has it; a cycle would leave CUDA graphs for the collector to free at any time

        # A caller's own kind of `batch_sampler` may have batches of any size, or choose them from the last loss.
        size = self.batch_sampler.batch_size if type(self.batch_sampler) is BatchSampler else None
        if lookahead is None:
            lookahead = source.sampler.default_lookahead(source.inputs.most_seeds(size)) if size else 1
        self.lookahead = min(source.sampler.graph.store.from_holders(int(lookahead)))  # their draws must pair up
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
        return self.dataset.watch(self._epoch(), self._steps or length_hint(self._indices))

    def _epoch(self) -> Iterator[Any]:
        if self._overrides("collate_fn"):
            for index in padded(self._indices, self._steps):
                out = self.collate_fn(index)
                yield out if self.filter_per_worker else self.filter_fn(out)
        else:
            for group in groups(self._indices, self._steps, self.lookahead):
                yield from self._batches(self._draw(group))

    @outside_inference_mode()  # the caller may leave it before the later batches have their turn
    def _draw(self, group: Group) -> list[Subgraph]:
        index = group.index.clone() if group.index.is_inference() else group.index  # it becomes their `input_id`
        return self.input_data.draw(self._drawing, index, group.sizes, self._workspace)

    @outside_inference_mode()
    def _batches(self, subs: list[Subgraph]) -> Iterator[Any]:
        """Each in its turn, with its rows of `data`. Only a caller's hook needs PyG's form of a sampler's output."""
        if self.transform_sampler_output is None and not self._overrides("filter_fn"):
            return self._read(subs)
        return map(self._through_filter_fn, subs)

    def _read(self, subs: list[Subgraph]) -> Iterator[Any]:
        batches = cut(self.data, subs, self.input_data.fields, self.custom_cls, self._drawing.backend, self._workspace)
        return map(self._transformed, batches)

    def _transformed(self, batch: Any) -> Any:
        if self.pin_memory:
            batch = batch.pin_memory()
        if self.transform is not None:
            origin, batch = batch._origin, self.transform(batch)
            if isinstance(batch, Data | HeteroData):  # it may be a new one
                set_origin(batch, origin)
        return batch

    def collate_fn(self, index: Any) -> Any:
        """The batch whose inputs are at these positions, or without `filter_per_worker` what `filter_fn` takes."""
        subs = self._draw(Group.of([index]))
        return next(self._batches(subs)) if self.filter_per_worker else subs[0].as_linked_output()

    def filter_fn(self, out: Output) -> Any:
        """The batch of a sampler's output, with both transforms applied."""
        sub = getattr(out, "_subgraph", None) or Subgraph(None, {}, {})
        if self.transform_sampler_output is not None:
            out = self.transform_sampler_output(out)
        return next(self._read([sub.with_output(out)]))

    def _through_filter_fn(self, sub: Subgraph) -> Any:
        batch = self.filter_fn(sub.as_linked_output())
        if isinstance(batch, Data | HeteroData) and getattr(batch, "_origin", None) is None:
            set_origin(batch, Origin.of(sub))
        return batch

    def _overrides(self, hook: str) -> bool:
        """Whether a subclass or the caller has replaced this method of PyG's, which must then see every batch."""
        return getattr(getattr(self, hook), "__func__", None) is not getattr(Loading, hook)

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
        origin = origin_of(batch)
        self.dataset.before_update(self._order)
        origin.update(self._drawing, batch, h, edge_weight)

    def update_rewards(self, batch: Data | HeteroData, rewards: Any) -> None:
        """Learn from the caller's own reward for each edge of `batch`; on a typed graph, a dict by edge type."""
        origin = origin_of(batch)
        self.dataset.before_update(self._order)
        self._drawing.update_rewards(origin.batch, origin.as_drawn("rewards", rewards))

    def observe(self, logits: Tensor, nodes: Any = None) -> None:
        """Tell `policy="agreement"` the model's logits for `nodes`, which are ids as in `n_id`; by default for all."""
        if self._drawing.attention is not None and nodes is not None:  # all nodes' logits need no other rank's
            self.dataset.ranks.before_teaching(self._drawing, self._order)
        self._drawing.observe(logits, nodes)

    def enable_cpu_affinity(self, *_: Any, **__: Any) -> AbstractContextManager[None]:
        """Does nothing, as there are no workers."""
        return nullcontext()

    enable_multithreading = enable_memory_log = enable_cpu_affinity
