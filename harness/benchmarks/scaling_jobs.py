"""The jobs of `bench-scaling`, which run in workers."""

import os
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist

from thanos_gnn.harness.benchmarks.epoch import Epochs
from thanos_gnn.harness.benchmarks.streams import Work
from thanos_gnn.harness.training import Settings, dataset_of, train
from thanos_gnn.harness.training.convert import convert
from thanos_gnn.sampler import Graph, StepSizeWarning


def write_parquet(settings: Settings, folder: Path) -> None:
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


def idle() -> None:
    time.sleep(0.1)


def converting(source: Path, out: Path) -> dict[str, float]:
    start = time.perf_counter()
    convert({"dataset": str(source)}, out)
    converted = time.perf_counter()
    Graph.open(out)
    return {"seconds": converted - start, "open_seconds": time.perf_counter() - converted}


def whole_run(settings: Settings, out: Path) -> None:
    """An epoch of `train`, with its exact inference, checkpoint and final scores."""
    warnings.simplefilter("ignore", StepSizeWarning)
    train(settings.as_dict() | {"epochs": 1}, out)


def epochs(settings: Settings, meeting: Path, rank: int, ranks: int) -> Work:
    """With the bytes that this process holds, and those that it sends a step. Several ranks have a thread each."""
    if ranks > 1 and not dist.is_initialized():
        os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
        torch.set_num_threads(1)
        dist.init_process_group("gloo", meeting.as_uri(), rank=rank, world_size=ranks)
    training = Epochs(settings, dist.group.WORLD if ranks > 1 else None)
    trainer, graph = training.trainer, training.trainer.graph
    held, sent = graph.store.held, graph.store.bytes_sent
    trainer.x.sum(), held.indices.max()  # meets every page of a mapped graph once
    sent.clear()

    def figures() -> dict[str, float]:
        tables = {graph.offsets, graph.padded_degrees, held.offsets, held.padded_degrees, held.indices}
        policy = sum(table.nbytes for table in trainer.sampler._policy.weights or ())
        return {
            "policy_bytes": policy,
            "held_bytes": policy + trainer.x.nbytes + sum(table.nbytes for table in tables),
            "gradients_bytes": sum(weight.nbytes for weight in trainer.model.parameters()),
            "feature_nodes": int(trainer.feature_nodes) / training.steps,
        } | {f"{purpose}_bytes": count / training.steps for purpose, count in sent.items()}

    return Work(training.stream(), figures)
