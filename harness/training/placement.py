"""Where a run's graph, model and features live."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from thanos_gnn.harness.datasets import Dataset
from thanos_gnn.harness.devices import free_bytes
from thanos_gnn.harness.errors import UserError, blaming_options
from thanos_gnn.harness.training.settings import Settings
from thanos_gnn.sampler import Features, Graph, Sampler
from thanos_gnn.sampler.free_memory import available_bytes

_USABLE = 0.85
"""The rest of a GPU is left for the batches and the blocks of exact inference."""


def place_graph(dataset: Dataset, settings: Settings, device: torch.device, group: dist.ProcessGroup | None) -> Graph:
    graph = dataset.graph
    with blaming_options():
        if settings.partition:
            if graph.store.folder is None:
                raise UserError(f"--partition needs a folder from `thanos-gnn convert`, which {dataset.label} is not")
            graph = Graph.open(graph.store.folder, group)
        graph.store.check_sources()
    return graph.to(device)


def place_model(build: Callable[[], nn.Module], device: torch.device) -> nn.Module:
    """A model whose weights, gradients and Adam's two moments cannot fit is refused before it is built.

    A host would promise the memory, and then kill the process for using it.
    """
    with torch.device("meta"):
        needed = 4 * sum(weight.nbytes for weight in build().parameters())
    if needed > (free := free_bytes(device) if device.type == "cuda" else available_bytes()):
        raise UserError(
            f"the model needs {needed / 1e9:,.1f} GB of memory and {free / 1e9:,.1f} GB is free; lower --hidden"
        )
    return build().to(device)


class Placement:
    """A run's two tables. They stay on the host if a GPU has no room for them beside all else that the run needs.

    A cache on the GPU then holds the rows that batches from the `trial_seeds` read most.
    """

    def __init__(
        self, x: Tensor, model: Any, sampler: Sampler, settings: Settings, trial_seeds: Iterable[Tensor]
    ) -> None:
        self._model, self._sampler, self._settings = model, sampler, settings
        graph, device = sampler.graph, sampler.graph.device
        x, cache = graph.store.held_rows(x), None
        if device.type != "cuda" or not (settings.host_features or self._crowds_out(x)):
            x = x.to(device)
        self.features = Features(x, device, 0, graph=graph, backend=sampler.backend, pin=False)
        """The nodes' own, which exact inference reads."""
        rows = self._aggregated() if settings.precomputes else x
        if device.type == "cuda":
            cache = max(free_bytes(device) - self._history_bytes(len(x)), 0) // 2
        self.inputs = Features(
            rows, device, cache, graph=graph, backend=sampler.backend, sampler=sampler, seed_batches=trial_seeds
        )
        """What the model takes for a batch: the features, or for an exact first layer their aggregates."""

    def follow_attention(self) -> None:
        """Aggregates depend on the sampler's attention. They change in place, for a captured step."""
        if self._settings.precomputes and self._sampler.attention is not None:
            self.inputs.x.copy_(self._aggregated())
            self.inputs.renew()

    def _aggregated(self) -> Tensor:
        """With history they are stored messages too, and so have 16 bits."""
        sampler, dtype = self._sampler, torch.bfloat16 if self._settings.history else None
        return self._model.precompute(self.features, sampler.graph, self._settings.backend, sampler.attention, dtype)

    def _crowds_out(self, x: Tensor) -> bool:
        """Whether `x` leaves too little of the GPU for exact inference, history and a copy of the policy."""
        sampler, (count, width) = self._sampler, x.shape
        outputs = getattr(self._model, "out_channels", 0)
        values = 2 * self._widest() + outputs
        if x.element_size() < 4:
            values += width
        if self._settings.precomputes:
            values += 2 * width
        if sampler.attention is not None:  # its beliefs
            values += outputs
        needed = x.nbytes + 4 * values * count + self._history_bytes(count)
        if sampler.learns or sampler.attention is not None:
            needed += 4 * sampler.graph.store.held.num_edges
        return needed > _USABLE * free_bytes(sampler.graph.device)

    def _history_bytes(self, num_nodes: int) -> int:
        s = self._settings
        return 4 * (len(s.fanouts) - 1) * self._widest() * num_nodes if s.history else 0

    def _widest(self) -> int:
        """The most values that the model projects a node to."""
        widths = [module.out_features for module in self._model.modules() if isinstance(module, nn.Linear)]
        return max([self._settings.hidden, *widths])


def widened(rows: Any) -> Any:
    """Tables may have 16 bits, and models take 32."""
    return rows.float() if isinstance(rows, Tensor) and rows.element_size() < 4 else rows
