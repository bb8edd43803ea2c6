"""The one table with a row for each node, and reading it wherever it is kept."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from thanos_gnn.kernels import checks
from thanos_gnn.kernels.backend import get_backend
from thanos_gnn.kernels.types import Transient
from thanos_gnn.sampler import support
from thanos_gnn.sampler.base import Sampler
from thanos_gnn.sampler.free_memory import available_bytes
from thanos_gnn.sampler.graph import Graph
from thanos_gnn.sampler.memory import outside_inference_mode, runs_of, versions
from thanos_gnn.sampler.seeds import on_device
from thanos_gnn.sampler.store.hotness import hotness, trial_reads
from thanos_gnn.sampler.store.read_only import ReadOnly, as_tensor
from thanos_gnn.sampler.types import NodeType


class Features:
    """Rows of `x` on `device`. `x` is a tensor or an array: on that device, in host memory or mapped from disk.

    For a GPU, host rows are copied once into pinned memory, where a kernel reads them with no wait. If the host has
    too little, or `pin` is False, each read gathers them on the CPU and waits. `cache_bytes` of the rows are also
    kept on the GPU, by default half of what it has free. Given a `sampler` and an epoch's `seed_batches`, as from its
    `split`, those are the rows that a few trial batches show to be read most; the sampler's own draws do not change.
    Otherwise they are those of the highest degree in `graph`, or without one the first.

    On a partitioned graph, `x` has the rows of all nodes, of which only this rank's are touched, or just those. They
    are cached by degree, and all ranks must `read` together.

    With a `node_type` of `graph`, `x` has a row for each node of that type, and ids count within it.
    """

    @outside_inference_mode()
    def __init__(
        self,
        x: Any,
        device: torch.device | str,
        cache_bytes: int | None = None,
        *,
        graph: Graph | None = None,
        node_type: NodeType = None,
        backend: str = "auto",
        pin: bool = True,
        sampler: Sampler | None = None,
        seed_batches: Iterable[Any] | None = None,
    ) -> None:
        x = as_tensor(x) if isinstance(x, np.ndarray) else x
        if not (hasattr(x, "index_select") and len(x.shape)):
            raise TypeError(f"x must be a tensor or an array with a row for each node; got {type(x).__name__}")
        if cache_bytes is not None:
            cache_bytes = checks.whole_number("cache_bytes", cache_bytes, 0)
        if sampler is not None or seed_batches is not None:
            graph = _graph_of_trials(sampler, seed_batches, graph)
        self.device = torch.empty(0, device=device).device
        self.graph, self.node_type = graph, node_type
        self.x = x if graph is None else graph.store.held_rows(x, node_type)
        self.shape = torch.Size([x.shape[0] if graph is None else graph.store.count(node_type), *x.shape[1:]])
        self._holders = None if graph is None or graph.store.group is None else graph.store
        """The store to ask, if other ranks hold some of the rows."""
        self._ops, self._workspace = get_backend(backend, self.device), Transient()
        self._cache: tuple[Tensor, Tensor] | None = None
        self._is_dense = type(self._x) is Tensor and self._x.layout == torch.strided
        on_host = self._is_dense and self._x.is_cpu and not self._x.requires_grad and self._x.numel()
        if on_host and self.device.type == "cuda":
            if pin and _can_pin(self._x):
                self.x = self._x.contiguous().pin_memory()
            # After this copy, torch reuses the pinned block only once the stream is done with it, kernels included.
            self._x[:1].to(self.device, non_blocking=True)
            budget = torch.cuda.mem_get_info(self.device)[0] // 2 if cache_bytes is None else cache_bytes
            self._fill_cache(budget, sampler, () if seed_batches is None else seed_batches)

    @property
    def x(self) -> Any:
        """The rows. Those of a read-only array refuse to be changed."""
        return self._shown

    @x.setter
    def x(self, values: Any) -> None:
        self._shown = values
        self._cached_version: list[int] | None = None

    @property
    def _x(self) -> Any:
        """Without the guard, which slows reads."""
        return self._shown.as_subclass(Tensor) if isinstance(self._shown, ReadOnly) else self._shown

    def _fill_cache(self, budget: int, sampler: Sampler | None = None, seed_batches: Iterable[Any] = ()) -> None:
        """`budget` includes 4 bytes for each node's place in the cache."""
        count = min(max(budget - 4 * len(self._x), 0) // self._x[:1].nbytes, len(self._x))
        chosen = torch.arange(count)
        if 0 < count < len(self._x) and self.graph is not None:
            ranking = self.graph.node_degrees
            if sampler is not None and self._holders is None:  # whose draws all ranks would have to join
                ranking = hotness(ranking.cpu(), trial_reads(sampler, seed_batches).cpu())
            if self.node_type is not None:
                nodes = self.graph.layout.nodes[self.node_type]
                ranking = ranking[nodes.start : nodes.stop]
            ranking = self.graph.store.held_rows(ranking, self.node_type)
            chosen = ranking.topk(count, sorted=False).indices.sort().values.cpu()
        places = torch.full((len(self._x) if count else 0,), -1, dtype=torch.int32)
        places[chosen] = torch.arange(count, dtype=torch.int32)
        self._cache = self._x.new_empty(count, *self.shape[1:], device=self.device), places.to(self.device)
        self.renew()

    def renew(self) -> None:
        """Bring the cache up to date with the attribute `x`. A captured step stays attached.

        `read` does this by itself after a change that torch has counted, which one through NumPy is not.
        """
        if self._cache is not None:
            rows, chosen = self._cache[0], (self._cache[1] >= 0).nonzero().flatten().cpu()
            for run in runs_of(rows):
                rows[run] = self._x[chosen[run]].to(self.device)
            self._cached_version = versions(self._x)

    @property
    def dtype(self) -> torch.dtype:
        return self._x.dtype

    @property
    def capturable(self) -> bool:
        """Whether `read` never waits for the host, so that a CUDA graph can record it."""
        return self._holders is None and (self._x.device == self.device or self._reads_host)

    @property
    def direct(self) -> Tensor | None:
        """All nodes' rows, if they lie on `device`, where a kernel may index them by id."""
        return self.x if self._holders is None and self._x.device == self.device else None

    @property
    def _reads_host(self) -> bool:
        return self._cache is not None and self._ops.READS_HOST and self._x.is_pinned() and self._x.is_contiguous()

    def __len__(self) -> int:
        return self.shape[0]

    def read(self, nodes: Any) -> Tensor:
        """The rows of the ids `nodes`, in the type of `x`. Clamp the -1 of a static batch to 0.

        A read of pinned rows cannot raise without a wait, so there an id that is out of range gives zeros.
        """
        nodes = on_device(checks.integers("nodes", nodes), self.device).contiguous()
        if nodes.dim() != 1:
            raise ValueError(f"nodes must be a vector of ids; got shape {list(nodes.shape)}")
        if self._holders is None:
            return self._read_held(nodes)
        if self._x.requires_grad and torch.is_grad_enabled():
            support.check(support.LEARNABLE_FEATURES, self._holders.part)
        return self._holders.read(self._read_held, nodes, self.node_type)

    def read_many(self, list_of_nodes: Sequence[Tensor]) -> Iterable[Tensor]:
        """`read` of each: when it is wanted, or if ranks must be asked, all at once in one exchange."""
        if self._holders is None:
            return map(self.read, list_of_nodes)
        rows = self.read(torch.cat(list(list_of_nodes)) if list_of_nodes else [])
        return rows.unsafe_split_with_sizes([*map(len, list_of_nodes)])  # so that each may be changed in place

    def collect(self, nodes: Tensor | None = None) -> Tensor:
        """The rows of `nodes`, which may be too many for memory. All ranks ask for the same.

        Without `nodes`, it is `x`; if ranks share that, all of it goes to the host of the first, and none to the rest.
        """
        if self.graph is None or not self.graph.store.spills:
            return self.x if nodes is None else self.read(nodes)
        device, receives = self.device, True
        if nodes is None:
            if self._holders is None:
                return self.x
            nodes, device, receives = torch.arange(len(self)), torch.device("cpu"), self._holders.rank == 0
        rows = self.graph.store.zeros(len(nodes) if receives else 0, *self.shape[1:], dtype=self.dtype, device=device)
        for run in runs_of(self._x.new_empty(self.shape[1:]).expand(len(nodes), *self.shape[1:])):
            rows[run] = self.read(nodes[run] if receives else nodes[:0])
        return rows

    def _read_held(self, ids: Tensor) -> Tensor:
        x = self._x
        if self._cache is None and x.device != self.device:
            return x.index_select(0, ids.to(x.device)).to(self.device)
        if self._cache is None:
            return self._ops.gather(x, ids, self._workspace) if self._is_dense else x.index_select(0, ids)
        if versions(x) != self._cached_version:
            self.renew()
        ops = self._ops if self._reads_host else get_backend("torch", self.device)
        return ops.read_rows(x, *self._cache, ids)

    def __repr__(self) -> str:
        return f"Features({list(self.shape)}, {self.dtype}, on {self._x.device}, read to {self.device})"


def _graph_of_trials(sampler: Any, seed_batches: Any, graph: Graph | None) -> Graph:
    if not isinstance(sampler, Sampler):
        raise TypeError(f"seed_batches needs sampler=, one from thanos_gnn.sampler; got {type(sampler).__name__}")
    if not isinstance(seed_batches, Iterable) or getattr(seed_batches, "ndim", 2) != 2:
        raise TypeError("sampler needs seed_batches=, with the seeds of each batch, as from sampler.split(seeds, 256)")
    if graph is not None and graph.num_nodes != sampler.graph.num_nodes:
        raise ValueError(f"graph has {graph.num_nodes} nodes, and the sampler's {sampler.graph.num_nodes}")
    return sampler.graph if graph is None else graph


def _can_pin(x: Tensor) -> bool:
    """torch rounds pinned memory up to a power of two. A machine's ranks all ask at once, and each pins its own."""
    copies = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return (x.is_pinned() and x.is_contiguous()) or copies * 2 ** (x.nbytes - 1).bit_length() < 0.8 * available_bytes()
