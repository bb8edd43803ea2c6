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


def place_features(x: Tensor, model: nn.Module, sampler: Sampler, settings: Settings) -> Tensor:
    """They stay on the host if a GPU has no room for them beside all else that the run needs."""
    device = sampler.graph.device
    if device.type == "cuda" and (
        settings.host_features or bytes_needed(x, model, sampler, settings) > _USABLE * free_bytes(device)
    ):
        return x
    return x.to(device)


def bytes_needed(x: Tensor, model: nn.Module, sampler: Sampler, settings: Settings) -> int:
    """For `x`, exact inference, history and a copy of the policy. The model and the policy are already in place."""
    (count, width), outputs = x.shape, getattr(model, "out_channels", 0)
    values = 2 * _widest(model, settings) + outputs
    if x.element_size() < 4:
        values += width
    if settings.precomputes:
        values += 2 * width
    if sampler.attention is not None:  # its beliefs
        values += outputs
    needed = x.nbytes + 4 * values * count + _history_bytes(count, model, settings)
    if sampler.learns or sampler.attention is not None:
        needed += 4 * sampler.graph.store.held.num_edges
    return needed


def with_cache(
    rows: Tensor, model: nn.Module, sampler: Sampler, settings: Settings, trial_seeds: Iterable[Tensor]
) -> Features:
    """If `rows` are on the host, a GPU keeps those that batches from the `trial_seeds` read most."""
    graph, cache = sampler.graph, None
    if graph.device.type == "cuda":
        cache = max(free_bytes(graph.device) - _history_bytes(len(rows), model, settings), 0) // 2
    return Features(
        rows, graph.device, cache, graph=graph, backend=sampler.backend, sampler=sampler, seed_batches=trial_seeds
    )


def _history_bytes(num_nodes: int, model: nn.Module, settings: Settings) -> int:
    return 4 * (settings.depth - settings.precomputes) * _widest(model, settings) * num_nodes if settings.history else 0


def _widest(model: nn.Module, settings: Settings) -> int:
    """The most values that the model projects a node to."""
    return max([settings.hidden, *(module.out_features for module in model.modules() if isinstance(module, nn.Linear))])


def widened(rows: Any) -> Any:
    """Tables may have 16 bits, and models take 32."""
    return rows.float() if isinstance(rows, Tensor) and rows.element_size() < 4 else rows
