"""`ThanosLoader`: PyG's `NeighborLoader` with a sampler that learns."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import chain, islice, repeat, starmap
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils.data import BatchSampler, DataLoader
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader

from thanos_gnn.kernels import checks
from thanos_gnn.kernels.backend import MAX_BATCHES, Workspace
from thanos_gnn.sampler.base import Sampler
from thanos_gnn.sampler.fanouts import _as_list as as_fanouts
from thanos_gnn.sampler.fixed import WeightedSampler
from thanos_gnn.sampler.learning import ThanosSampler
from thanos_gnn.sampler.memory import outside_inference_mode
from thanos_gnn.sampler.overrides import is_stock
from thanos_gnn.sampler.pyg_data import Origin, graph_of, is_graph_of, subgraphs
from thanos_gnn.sampler.seeds import as_ids, on_device
from thanos_gnn.sampler.sharding import RankShard, Shard, from_all

_LEARNING_OPTIONS = ("gamma", "eta", "restart_every", "reward", "fused")
_SAMPLER_OPTIONS = (*_LEARNING_OPTIONS, "backend", "seed")
_WORKER_OPTIONS = (
    *("persistent_workers", "prefetch_factor", "timeout", "worker_init_fn", "multiprocessing_context", "in_order"),
    *("pin_memory_device", "collate_fn", "dataset"),  # PyG discards the last two as well
)


class ThanosLoader(NeighborLoader):
    """Yields the `Data` that `NeighborLoader` would, plus `edge_prob` and `edge_scale`; `update` learns from it.

    It samples in the main process, on the device of the edges of `data`. Further keywords are `DataLoader`'s,
    and `ThanosSampler`'s with the defaults `reward="normalized"` and `eta=0.1`, which suit features of any scale.
    `neighbor_sampler` is a sampler of this package to draw with, in place of a new one.

    It draws `lookahead` batches of an epoch at once, so the later ones do not see the updates of the earlier.
    Each still learns with the probabilities that it was drawn with. None takes the sampler's `default_lookahead`.

    With a `process_group`, every rank must build the loader. Each then gets its share of `input_nodes`, and
    empty batches until all have taken equally many steps.
    """

    def __init__(
        self,
        data: Data,
        num_neighbors: Sequence[int] | None = None,
        input_nodes: Any = None,
        input_time: Tensor | None = None,
        replace: bool = False,
        subgraph_type: Any = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        time_attr: str | None = None,
        weight_attr: str | None = None,
        transform: Callable[[Data], Any] | None = None,
        transform_sampler_output: Callable[[Any], Any] | None = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        neighbor_sampler: Sampler | None = None,
        directed: bool = True,
        *,
        input_id: Tensor | None = None,
        num_workers: int = 0,
        pin_memory: bool = False,
        process_group: dist.ProcessGroup | None = None,
        lookahead: int | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(data, Data):
            raise TypeError(
                f"data must be one homogeneous Data; got {type(data).__name__}. Heterogeneous graphs and remote "
                "stores are not supported: try data.to_homogeneous()"
            )
        timeless, as_drawn = "it has no temporal sampling", "a batch holds the drawn edges only"
        for name, given, reason in (
            ("time_attr", time_attr is not None, timeless),
            ("input_time", input_time is not None, timeless),
            ("temporal_strategy", temporal_strategy != "uniform", timeless),
            ("replace=True", replace, "it draws distinct neighbours"),
            ("disjoint=True", disjoint, "it expands each node once a batch"),
            ("this subgraph_type", getattr(subgraph_type, "value", subgraph_type) != "directional", as_drawn),
            ("directed=False", not directed, as_drawn),
            ("transform_sampler_output", transform_sampler_output is not None, "use transform"),
            ("custom_cls", options.pop("custom_cls", None) is not None, "it is for remote stores"),
        ):
            if given:
                raise ValueError(f"ThanosLoader does not support {name}: {reason}")
        if checks.whole_number("num_workers", num_workers, 0):
            warnings.warn("ThanosLoader ignores num_workers and samples in the main process", stacklevel=2)

        if lookahead is not None and checks.whole_number("lookahead", lookahead, 1) > MAX_BATCHES:
            raise ValueError(f"lookahead must be at most {MAX_BATCHES}; got {lookahead}")

        settings = {name: options.pop(name) for name in _SAMPLER_OPTIONS if name in options}
        if weight_attr is not None:
            settings["weight_attr"] = weight_attr
        if neighbor_sampler is None:
            sampler = _new_sampler(data, _fanouts(num_neighbors), process_group, settings)
        else:
            sampler = _given_sampler(neighbor_sampler, data, num_neighbors, process_group, settings)
            if process_group is None and not sampler.is_frozen:
                process_group = sampler.process_group

        self.data, self.node_sampler, self.transform, self.process_group = data, sampler, transform, process_group
        self.input_nodes, self.input_id, self.input_time = input_nodes, input_id, None
        self.filter_per_worker = True  # tells `NodeLoader.__call__` that `collate_fn` returns a finished batch
        self._seeds, self._input_ids = _inputs(input_nodes, input_id, sampler)
        self._epoch_ended = False
        self._expects_update = sampler.learns and any(fanout > 0 for fanout in sampler.fanouts)
        self._update_is_futile = weight_attr is not None

        positions: Any = range(len(self._seeds))
        # Not `NeighborLoader.__init__`, which needs pyg-lib and moves the seeds to the CPU.
        DataLoader.__init__(
            self,
            positions,
            collate_fn=self.collate_fn,
            pin_memory=pin_memory and torch.cuda.is_available() and not (data.is_cuda or self._seeds.is_cuda),
            **self._ordered({name: value for name, value in options.items() if name not in _WORKER_OPTIONS}),
        )
        del self.collate_fn  # the class has it; a cycle would leave CUDA graphs for the collector to free at any time
        self._workspace: Workspace = {}
        # A caller's own kind of `batch_sampler` may have batches of any size, or choose them from the last loss.
        size = self.batch_sampler.batch_size if type(self.batch_sampler) is BatchSampler else None
        self.lookahead = int(lookahead or (sampler.default_lookahead(size) if size else 1))
        self._steps = None if process_group is None else max(from_all(len(self._indices), process_group))

    def _ordered(self, options: dict[str, Any]) -> dict[str, Any]:
        """`options` with a `sampler` that leaves torch's global generator alone, unless the caller set the order."""
        generator, group = options.get("generator"), self.process_group
        chosen = options.get("sampler") is not None or options.get("batch_sampler") is not None
        if chosen or (generator is not None and group is None):
            return options
        shuffle = bool(options.get("shuffle"))
        if group is None:
            shard = Shard(len(self._seeds), shuffle, self.node_sampler.seed)
        else:
            seed = self.node_sampler.seed if generator is None else generator.initial_seed()
            shard = RankShard(self._seeds, shuffle, seed, group, even=bool(options.get("drop_last")))
        return options | {"sampler": shard, "shuffle": False}

    @property
    def _indices(self) -> Any:
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    def __len__(self) -> int:
        return len(self._indices) if self._steps is None else self._steps

    def __iter__(self) -> Iterator[Any]:
        if self._epoch_ended and self._expects_update:
            self._expects_update = False
            warnings.warn(
                "an epoch passed with no loader.update(batch), so this loader learns nothing; call it in each "
                "step, or evaluate with neighbor_sampler=train_loader.node_sampler.frozen()",
                stacklevel=2,
            )
        if is_stock(self.collate_fn, ThanosLoader.collate_fn):
            indices = self._padded(self._index_tensors())
            while ahead := list(islice(indices, self.lookahead)):
                yield from self._collate_many(ahead)
        else:
            yield from map(self.collate_fn, self._padded(self._indices))
        self._epoch_ended = True

    def _padded(self, indices: Iterable[Any]) -> Iterator[Any]:
        return iter(indices) if self._steps is None else islice(chain(indices, repeat([])), self._steps)

    def _positions(self, index: Any) -> Tensor:
        return on_device(checks.integers("index", index), self._seeds.device).flatten()

    def _index_tensors(self) -> Iterable[Any]:
        """`_indices` on the device, as slices of one tensor where the order is the loader's own."""
        batches = self.batch_sampler
        if type(batches) is not BatchSampler or type(batches.sampler) is not Shard:
            return (self._positions(index).clone() for index in self._indices)  # it may fill the same one again
        order, size = on_device(batches.sampler.next_order(), self._seeds.device), batches.batch_size
        return (order[first : first + size] for first in range(0, len(batches) * size, size))

    def set_epoch(self, epoch: int) -> None:
        """Shuffle the next pass as pass number `epoch`, from 0. Passes count themselves, so this is for resuming."""
        if not hasattr(self.sampler, "set_epoch"):
            raise ValueError("the order comes from your own generator, sampler or batch_sampler; restore that instead")
        self.sampler.set_epoch(checks.whole_number("epoch", epoch, 0))

    def collate_fn(self, index: Any) -> Any:
        """The batch whose seeds are at these positions of `input_nodes`."""
        return next(self._collate_many([index]))

    def _collate_many(self, indices: list[Any]) -> Iterator[Any]:
        with outside_inference_mode():  # the caller may leave it before the later batches have their turn
            indices = list(map(self._positions, indices))
            index, sizes = torch.cat(indices), [index.shape[0] for index in indices]
            batches = self.node_sampler.sample_many(self._seeds[index].split_with_sizes(sizes))
            input_ids = index if self._input_ids is None else self._input_ids[index]
            found = subgraphs(self.data, batches, input_ids.split_with_sizes(sizes), self._workspace)
        return starmap(self._finish, found)

    def _finish(self, out: Data, origin: Origin) -> Any:
        if self.pin_memory:
            out = out.pin_memory()
        if self.transform is not None:
            out = self.transform(out)
            if isinstance(out, Data):  # it may be a new one
                out._origin = origin
        return out

    def update(self, batch: Data, h: Tensor | None = None, edge_weight: Tensor | None = None) -> None:
        """Learn from the messages `edge_weight * h[source]` of `batch`; by default from `batch.x` alone.

        `h` has a row for each node and `edge_weight` a value for each edge, both as before any transform.
        """
        origin = self._receive(batch)
        if h is None:
            if (x := batch.x) is None and self.node_sampler.learns:
                raise ValueError("the batch has no x to learn from: call loader.update(batch, h)")
            h = torch.empty(0) if x is None else x.to_dense()
        weight = None if edge_weight is None else origin.as_drawn("edge_weight", edge_weight)
        self.node_sampler.update(origin.batch, h, weight)

    def update_rewards(self, batch: Data, rewards: Tensor) -> None:
        """Learn from the caller's own reward for each edge of `batch`."""
        origin = self._receive(batch)
        self.node_sampler.update_rewards(origin.batch, origin.as_drawn("rewards", rewards))

    def _receive(self, batch: Data) -> Origin:
        origin = getattr(batch, "_origin", None)
        if not isinstance(origin, Origin):
            raise ValueError(
                f"batch must be a Data from a ThanosLoader, or its copy; this {type(batch).__name__} is not"
            )
        if self._update_is_futile:
            warnings.warn("weight_attr fixes the probabilities, so update learns nothing", stacklevel=3)
        self._expects_update = self._update_is_futile = False
        return origin

    def enable_cpu_affinity(self, *_: Any, **__: Any) -> AbstractContextManager[None]:
        """Does nothing, as there are no workers."""
        return nullcontext()

    enable_multithreading = enable_cpu_affinity


def _new_sampler(data: Data, fanouts: list[int], group: dist.ProcessGroup | None, settings: dict[str, Any]) -> Sampler:
    if (name := settings.pop("weight_attr", None)) is None:
        defaults: dict[str, Any] = {"reward": "normalized", "eta": 0.1}
        return ThanosSampler(graph_of(data), fanouts, process_group=group, **defaults | settings)
    if learning := [option for option in _LEARNING_OPTIONS if option in settings]:
        raise ValueError(f"weight_attr fixes the probabilities, so it cannot go with {', '.join(learning)}")
    if name not in data:
        raise ValueError(f"weight_attr must name an attribute of data; got {name!r}")
    return WeightedSampler(graph_of(data), fanouts, data[name], process_group=group, **settings)


def _given_sampler(
    sampler: Any, data: Data, num_neighbors: Any, group: dist.ProcessGroup | None, settings: dict[str, Any]
) -> Sampler:
    if not isinstance(sampler, Sampler):
        raise TypeError(f"neighbor_sampler must be a sampler from thanos_gnn.sampler; got {type(sampler).__name__}")
    if settings:
        raise ValueError(f"neighbor_sampler is already set up, so it cannot go with {', '.join(settings)}")
    if num_neighbors is not None and (fanouts := _fanouts(num_neighbors)) != sampler.fanouts:
        raise ValueError(
            f"num_neighbors is {fanouts} but neighbor_sampler draws {sampler.fanouts}; "
            f"leave num_neighbors out, or evaluate with neighbor_sampler.frozen({fanouts})"
        )
    if sampler.learns and group is not None and group is not sampler.process_group:
        raise ValueError("neighbor_sampler must be built with the same process_group, or each rank would learn alone")
    if not is_graph_of(data, sampler.graph):
        raise ValueError(f"neighbor_sampler must have the nodes and edges of data, in order; it has {sampler.graph}")
    return sampler


def _fanouts(num_neighbors: Any) -> list[int]:
    if isinstance(num_neighbors, dict):
        raise TypeError("num_neighbors must be a list; a dict is for heterogeneous graphs, which are not supported")
    with _blaming("num_neighbors"):
        return as_fanouts(num_neighbors)


def _inputs(input_nodes: Any, input_id: Any, sampler: Sampler) -> tuple[Tensor, Tensor | None]:
    """The seeds, and what `input_id` calls each if not its position. For a mask, PyG takes the node's id."""
    graph = sampler.graph
    with _blaming("input_nodes"):
        given = torch.arange(graph.num_nodes, device=graph.device) if input_nodes is None else input_nodes
        given = checks.as_tensor("seeds", given)
        seeds = as_ids(given, graph)
    if input_id is not None:
        return seeds, checks.vector("input_id", input_id, len(seeds), graph.device, torch.int64)
    return seeds, seeds if given.dtype == torch.bool else None


@contextmanager
def _blaming(argument: str) -> Iterator[None]:
    """The sampler has other names for PyG's arguments."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise type(error)(f"{argument}: {error}") from None
