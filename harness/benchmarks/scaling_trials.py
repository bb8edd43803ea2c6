"""What `bench-scaling` runs in processes of their own. Each returns figures by name."""

import os
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from thanos_gnn.harness.benchmarks.policies import seeded_log_weights
from thanos_gnn.harness.devices import synchronize
from thanos_gnn.harness.training import Settings, Trainer, build_trainer, dataset_of, train
from thanos_gnn.harness.training.convert import convert
from thanos_gnn.sampler import Graph, LearningSampler, StepSizeWarning

Watch = Callable[[bool], None]
_WARM_UP_STEPS = 16


def write_parquet(settings: Settings, folder: Path, watch: Watch) -> dict[str, Any]:
    """A column for each feature, and each edge once, in a random order."""
    import pyarrow as pa
    from pyarrow import parquet

    dataset = dataset_of(settings)
    graph, parts = dataset.graph, np.zeros(len(dataset.y), np.int8)
    parts[dataset.val], parts[dataset.test] = 1, 2
    columns = {"id": np.arange(len(parts)), "label": dataset.y.numpy()}
    columns["split"] = pa.array(["train", "val", "test"]).take(parts)
    columns |= {f"x{place}": values for place, values in enumerate(dataset.x.numpy().T)}
    folder.mkdir()
    parquet.write_table(pa.table(columns), folder / "nodes.parquet")
    sources, targets = graph.indices.numpy(), np.arange(len(parts), dtype=np.int32).repeat(graph.degrees.numpy())
    listed = np.random.default_rng(0).permutation(np.flatnonzero(sources < targets))
    ends = {"source": sources[listed].astype(np.int64), "target": targets[listed].astype(np.int64)}
    parquet.write_table(pa.table(ends), folder / "edges.parquet")
    return {}


def idle(watch: Watch) -> dict[str, Any]:
    watch(True)
    time.sleep(0.1)
    return {}


def converting(source: Path, out: Path, watch: Watch) -> dict[str, Any]:
    watch(True)
    start = time.perf_counter()
    convert({"dataset": str(source)}, out)
    converted = time.perf_counter()
    Graph.open(out)
    return {"seconds": converted - start, "open_seconds": time.perf_counter() - converted}


def whole_run(settings: Settings, out: Path, watch: Watch) -> dict[str, Any]:
    """An epoch of `train`, with its exact inference, checkpoint and final scores."""
    warnings.simplefilter("ignore", StepSizeWarning)
    watch(True)
    start = time.perf_counter()
    train(settings.as_dict() | {"epochs": 1}, out)
    return {"seconds": time.perf_counter() - start}


def epochs(ways: dict[str, Settings], store: Path | None, rank: int, ranks: int, watch: Watch) -> dict[str, Any]:
    """For each way, `NAME_seconds` an epoch, `NAME_held_bytes` and `NAME_policy_bytes`. The ways take turns.

    With a `store` to meet at, this is one of `ranks` on one thread, and also gives the bytes that it sent a step.
    """
    warnings.simplefilter("ignore", StepSizeWarning)
    if store is not None:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
        torch.set_num_threads(1)
        dist.init_process_group("gloo", store.as_uri(), rank=rank, world_size=ranks)
    trainers = {name: _warm(settings, store and dist.group.WORLD) for name, settings in ways.items()}
    seconds: dict[str, list[float]] = {name: [] for name in ways}
    watch(True)
    steps = 0
    for epoch in range(1, 1 + min(settings.epochs for settings in ways.values())):
        for name, trainer in trainers.items():
            start = time.perf_counter()
            taken = sum(1 for _ in trainer.train_on(trainer.start_epoch(epoch)))
            synchronize(trainer.device)
            seconds[name].append(time.perf_counter() - start)
        steps += taken
    watch(False)
    found: dict[str, Any] = {}
    for name, trainer in trainers.items():
        found |= {f"{name}_seconds": median(seconds[name])} | {f"{name}_{key}": n for key, n in _held(trainer).items()}
        if partition := trainer.graph.partition:
            found |= {f"{purpose}_bytes": count / steps for purpose, count in partition.bytes_sent.items()}
            found["gradients_bytes"] = sum(weight.nbytes for weight in trainer.model.parameters())
            found["feature_nodes"] = int(trainer.feature_nodes) / steps
    return found


def _warm(settings: Settings, group: Any) -> Trainer:
    """With a policy that has learned everywhere, and with every page of a mapped graph met once."""
    trainer = build_trainer(dataset_of(settings), settings, group)
    assert isinstance(trainer.sampler, LearningSampler)
    graph, partition = trainer.graph, trainer.graph.partition
    weights = seeded_log_weights("learned", graph.num_edges, settings.seed)
    trainer.sampler.set_log_weights(weights if partition is None else weights[partition.edges])
    trainer.x.sum(), graph.own.indices.max()
    list(trainer.train_on(trainer.start_epoch(0)[:_WARM_UP_STEPS]))
    trainer.feature_nodes.zero_()
    if partition is not None:
        partition.bytes_sent.clear()
    return trainer


def _held(trainer: Trainer) -> dict[str, int]:
    graph, weights = trainer.graph, trainer.sampler._policy.weights or ()
    tables = {graph.offsets, graph.padded_degrees, graph.own.offsets, graph.own.padded_degrees, graph.own.indices}
    policy = sum(table.nbytes for table in weights)
    return {"policy_bytes": policy, "held_bytes": policy + trainer.x.nbytes + sum(table.nbytes for table in tables)}
