"""This package's contenders, as jobs for the runner. `given` holds the settings that the user gave."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import cycle, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from thanos_gnn.harness.benchmarks.epoch import seeded_trainer
from thanos_gnn.harness.benchmarks.peers import Files
from thanos_gnn.harness.benchmarks.streams import UNCOUNTED, Stream
from thanos_gnn.harness.benchmarks.workloads import (
    NEVER,
    WORKLOADS,
    draw_and_update,
    seeded_sampler,
    updater,
)
from thanos_gnn.harness.datasets import Dataset
from thanos_gnn.harness.devices import choose_device
from thanos_gnn.harness.training import Settings, dataset_of, resolve
from thanos_gnn.kernels.backend import get_backend
from thanos_gnn.sampler import Batch, Graph, Sampler
from thanos_gnn.sampler.policy import Policy

HUB_DEGREE = 1_000_000
PAPER = WORKLOADS["paper"]
LOADER_DEFAULTS: dict[str, Any] = {"reward": "normalized", "eta": 0.1}


def sampling(seeds: Tensor, given: dict[str, Any], workload: str, policy: str) -> Stream:
    """`sample` and `update_rewards`."""
    settings = resolve(**given)
    sampler = _sampler(_graph(settings), WORKLOADS[workload].fanouts, policy, settings.backend)
    return _one_at_a_time(draw_and_update(sampler, seeds.shape[1]), seeds)


def sampling_many(seeds: Tensor, given: dict[str, Any], workload: str, policy: str) -> Stream:
    """`sample_many` at the default lookahead, and `update_rewards` for each of its batches."""
    settings, rows = resolve(**given), list(seeds)
    sampler = _sampler(_graph(settings), WORKLOADS[workload].fanouts, policy, settings.backend)
    lookahead, update = sampler.default_lookahead(seeds.shape[1]), updater(sampler, seeds.shape[1])

    def one_pass() -> Iterator[tuple[int, int]]:
        for first in range(0, len(rows), lookahead):
            for batch in sampler.sample_many(rows[first : first + lookahead]):
                yield _sizes(update(batch))

    return _passes(one_pass, lookahead)


def loading(seeds: Tensor, given: dict[str, Any], workload: str, policy: str) -> Stream:
    """The loader shuffles the training nodes for itself, so it has no use for `seeds`."""
    return _loaders(resolve(**given)).stream(workload, policy)


class Loaders:
    """Makes `ThanosLoader`s that share one `Data`, with features and labels, on the device of `graph`."""

    def __init__(self, dataset: Dataset, graph: Graph, backend: str) -> None:
        from torch_geometric.data import Data  # here, so that PyG is not in the RSS of an epoch

        self._graph, self._backend, self._train = graph, backend, dataset.train.to(graph.device)
        self._data = Data(x=dataset.x.to(graph.device), y=dataset.y.to(graph.device), edge_index=graph.edge_index())

    def stream(self, workload: str, policy: str) -> Stream:
        sampler = seeded_sampler(self._graph, WORKLOADS[workload].fanouts, policy, self._backend, **LOADER_DEFAULTS)
        return _loop(self._data, sampler, "nodes", self._train, WORKLOADS[workload].batch_size)


def loading_mode(
    seeds: Tensor,
    given: dict[str, Any],
    folder: str,
    mode: str,
    batch_size: int,
    fanouts: list[int],
    policy: str,
    **more: Any,
) -> Stream:
    """On the same `Data` as PyG's loader. `more` holds options that PyG's lacks."""
    data, graph = _data_and_graph(Files(folder, seeds.device), mode)
    sampler = seeded_sampler(graph, fanouts, policy, resolve(**given).backend, **LOADER_DEFAULTS)
    return _loop(data, sampler, mode, seeds.unique(), batch_size, **more)


def _loop(data: Any, sampler: Sampler, mode: str, train: Tensor, batch_size: int, **more: Any) -> Stream:
    """A user's loop, epoch after epoch. A sampler that learns does so from each batch's features."""
    from thanos_gnn.harness.benchmarks import modes
    from thanos_gnn.sampler.loader import ThanosLinkLoader, ThanosLoader

    as_pyg: dict[str, Any] = {"exclude": None} if mode == "links" else {}  # its batches hold their links
    arguments = modes.arguments_of(data, mode, train, batch_size) | as_pyg | more
    loader = (ThanosLinkLoader if mode == "links" else ThanosLoader)(data, neighbor_sampler=sampler, **arguments)
    return _passes(partial(modes.epoch, loader, sampler.learns), loader.lookahead)


def restarting(seeds: Tensor, given: dict[str, Any], draw: bool) -> Stream:
    """Every update restarts. Without `draw` its batch is empty, so that the restart is all that it does."""
    settings = resolve(**given)
    graph = _graph(settings)
    sampler = seeded_sampler(graph, PAPER.fanouts, "learned", settings.backend, restart_every=1)
    empty = sampler.sample(graph.offsets[:0])

    def restart(seeds: Tensor) -> Batch:
        sampler.update_rewards(empty, empty.probs)
        return empty

    return _one_at_a_time(draw_and_update(sampler, PAPER.batch_size) if draw else restart, seeds)


def hub(seeds: Tensor, given: dict[str, Any], policy: str, present: bool) -> Stream:
    """On the graph with one more node, of `HUB_DEGREE` neighbours. If `present`, it replaces each first seed."""
    settings = resolve(**given)
    graph = _with_hub(_graph(settings))
    if present:
        seeds = seeds.clone()
        seeds[:, 0] = graph.num_nodes - 1
    sampler = _sampler(graph, PAPER.fanouts, policy, settings.backend)
    return _one_at_a_time(draw_and_update(sampler, PAPER.batch_size), seeds)


def training(
    seeds: Tensor, given: dict[str, Any], policy: str, model: str = "gcn", workload: str = "paper", lookahead: int = 0
) -> Stream:
    """The steps of `thanos-gnn train` on the peers' seeds. Unless `policy` is uniform or shared, it is Thanos's."""
    sampler = {"uniform": "graphsage", "shared": "shared"}.get(policy, "thanos")
    options = {"model": model, "sampler": sampler, "lookahead": lookahead, **WORKLOADS[workload]._asdict()}
    trainer = seeded_trainer(_dataset(resolve(**given)), resolve(**given, **options, restart_every=NEVER), policy)
    trainer.captured = None  # the peers are not captured, and a padded batch would count its padding
    rows = list(seeds)

    def one_pass() -> Iterator[tuple[int, int]]:
        for _ in trainer.train_on(rows):
            assert trainer.batch is not None
            yield _sizes(trainer.batch)

    return _passes(one_pass, trainer.lookahead)


def policy_state(given: dict[str, Any]) -> dict[str, float]:
    """What a policy holds for the nodes alone, and what the edges add to that."""

    def held(graph: Graph) -> int:
        policy = Policy(graph, get_backend("torch", graph.device), gamma=0.4)
        return sum(value.nbytes for value in (*vars(policy).values(), *policy.weights) if isinstance(value, Tensor))

    graph = dataset_of(resolve(**given)).graph
    bare = held(Graph.from_csc(torch.zeros_like(graph.indptr), graph.indices[:0]))
    an_edge = (held(graph) - bare) / max(graph.num_edges, 1)
    return {"seconds": UNCOUNTED, "bytes_an_edge": an_edge, "bytes_a_node": bare / graph.num_nodes}


def _one_at_a_time(step: Callable[[Tensor], Batch], seeds: Tensor) -> Stream:
    for row in cycle(seeds.unbind()):
        batch = step(row)  # held while the next is drawn
        yield *_sizes(batch), 1


def _passes(one_pass: Callable[[], Iterator[tuple[int, int]]], lookahead: int) -> Stream:
    """Repeat a pass over batches, a step for each group of `lookahead` that it draws together."""
    while True:
        sizes = one_pass()
        while group := list(islice(sizes, lookahead)):
            nodes, edges = zip(*group, strict=True)
            yield sum(nodes), sum(edges), len(group)


def _sizes(batch: Batch) -> tuple[int, int]:
    return batch.nodes.shape[0], batch.arms.shape[0]


_dataset = cache(dataset_of)


@cache
def _graph(settings: Settings) -> Graph:
    return dataset_of(settings).graph.to(choose_device(settings.device))


@cache
def _loaders(settings: Settings) -> Loaders:
    dataset = dataset_of(settings)
    return Loaders(dataset, dataset.graph.to(choose_device(settings.device)), settings.backend)


@cache
def _data_and_graph(files: Files, mode: str) -> tuple[Any, Graph]:
    from thanos_gnn.harness.benchmarks.modes import data_of
    from thanos_gnn.sampler.pyg.stores import graph_of

    return (data := data_of(files, mode)), graph_of(data, "edge_time" if mode == "temporal" else None)


@cache
def _with_hub(graph: Graph) -> Graph:
    indptr, indices = graph.offsets.cpu().numpy(), graph.indices.cpu().numpy()
    neighbours = np.resize(np.random.default_rng(0).permutation(graph.num_nodes), HUB_DEGREE).astype(indices.dtype)
    return Graph.from_csc(np.append(indptr, indptr[-1] + HUB_DEGREE), np.append(indices, neighbours)).to(graph.device)


@cache
def _sampler(graph: Graph, fanouts: tuple[int, ...], policy: str, backend: str) -> Sampler:
    return seeded_sampler(graph, fanouts, policy, backend)
