"""`thanos-gnn bench-sampling`: this package's samplers beside those of PyG and DGL, in one run."""

import sys
import tempfile
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from thanos_gnn.harness.benchmarks.policies import seeded_log_weights
from thanos_gnn.harness.benchmarks.rounds import Contender, lined_up, within
from thanos_gnn.harness.benchmarks.sampling_report import report
from thanos_gnn.harness.benchmarks.workloads import (
    POLICIES,
    WORKLOADS,
    check_budget,
    seed_batches,
    spread,
    timed_backends,
)
from thanos_gnn.harness.console import say
from thanos_gnn.harness.devices import choose_device
from thanos_gnn.harness.environment import environment
from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.presets import dataset_of, resolve
from thanos_gnn.harness.results import write_csv, write_json
from thanos_gnn.kernels.backend import get_backend
from thanos_gnn.sampler import Graph
from thanos_gnn.sampler.policy import Policy

PARTS = {"paper": 0.1, "common": 0.4, "epoch": 0.4, "growth": 0.06, "hub": 0.04, "state": 0.0}
"""Each part's share of the time budget."""

SAMPLING_PEERS = {
    # name: environment, package, factory, forms, whether it takes weights
    "pyg-lib": ("pyg", "pyg_lib", "peer_pyg:pyg_lib", ("int32", "int64"), True),
    "torch-sparse": ("pyg", "torch_sparse", "peer_pyg:torch_sparse", ("int64",), False),
    "DGL": ("dgl", "dgl", "peer_dgl:neighbor_sampler", ("fused int64", "unfused int32"), True),
    "GraphBolt": ("dgl", "dgl", "peer_dgl:graphbolt", ("int32",), True),
}
TRAINING_PEERS = {
    "PyG": ("pyg", ("torch_geometric", "pyg_lib"), "peer_pyg:training", ("trim_to_layer", "aggregate first")),
    "DGL": ("dgl", ("dgl",), "peer_dgl:training", ("GraphConv", "aggregate first", "GraphBolt")),
}
COLUMNS = (
    *("dataset", "scale", "part", "task", "library", "form", "policy", "device", "threads", "status"),
    *("median_ms", "q10_ms", "q25_ms", "q75_ms", "q90_ms", "timings", "nodes", "edges"),
    *("rss_peak_gb", "bytes_an_edge", "bytes_a_node"),
)
TURN_BATCHES, TURN_SECONDS, EPOCH_TURNS = 64, 0.3, 8
LEAST_ROUNDS, MOST_ROUNDS, MOST_EPOCHS = 3, 40, 9


@dataclass(frozen=True)
class Lineup:
    """Makes the contenders of each part, on the graph whose files are in `folder`."""

    given: dict[str, Any]
    device: torch.device
    peers: Path
    folder: Path

    def sampling(self, workload: str) -> list[Contender]:
        contenders = [
            self._ours("draw", "sampling", policy, backend, workload=workload)
            for backend in timed_backends(self.device)
            for policy in POLICIES
        ]
        for name, (home, package, factory, forms, takes_weights) in SAMPLING_PEERS.items():
            for form in forms:
                for policy in ("uniform", "weighted")[: 1 + takes_weights]:
                    labels = {"task": "draw", "library": name, "form": form, "policy": policy}
                    contenders.append(
                        self._peer(labels, home, (package,), factory, workload, weighted=policy != "uniform")
                    )
        return contenders

    def epoch(self, sizes: list[int]) -> list[Contender]:
        settings = resolve(**self.given)
        contenders = [replace(self._ours("epoch", "training", p), process=p) for p in ("uniform", "learned")]
        for name, (home, packages, factory, forms) in TRAINING_PEERS.items():
            for form in forms:
                labels = {"task": "epoch", "library": name, "form": form, "policy": "uniform"}
                model = {"sizes": sizes, "dropout": settings.dropout, "lr": settings.lr}
                contender = self._peer(labels, home, packages, factory, "paper", **model)
                # GraphBolt holds a graph of its own, which must not count in the RSS of DGL's other forms.
                contenders.append(replace(contender, process=form) if form == "GraphBolt" else contender)
        return contenders

    def growth(self) -> list[Contender]:
        return [
            self._ours("draw", "sampling", "learned", workload="paper"),
            self._ours("training step", "training", "learned"),
            self._ours("restart", "restarting", draw=False),
            self._ours("draw after a restart", "restarting", draw=True),
        ]

    def hub(self) -> list[Contender]:
        return [
            self._ours(task, "hub", policy, present=present)
            for policy in POLICIES
            for task, present in (("without the hub", False), ("with the hub", True))
        ]

    def _ours(self, task: str, factory: str, policy: str = "", backend: str = "", **arguments: Any) -> Contender:
        backend = backend or timed_backends(self.device)[0]
        labels = {"scale": resolve(**self.given).scale, "task": task, "library": "thanos-gnn", "form": backend}
        arguments |= {"given": self.given | {"backend": backend}} | ({"policy": policy} if policy else {})
        return Contender(
            labels | {"policy": policy, "device": str(self.device)},
            Path(sys.executable),
            "ours",
            f"thanos_gnn.harness.benchmarks.contenders:{factory}",
            arguments,
            self.folder / f"{arguments.get('workload', 'paper')}.npy",
        )

    def _peer(
        self, labels: dict[str, Any], home: str, packages: tuple[str, ...], factory: str, workload: str, **more: Any
    ) -> Contender:
        arguments = {"folder": self.folder, "fanouts": WORKLOADS[workload].fanouts, "form": labels["form"], **more}
        python, seeds = self.peers / home / "bin" / "python", self.folder / f"{workload}.npy"
        return Contender(labels | {"device": "cpu"}, python, labels["library"], factory, arguments, seeds, packages)


def bench_sampling(given: dict[str, Any], peers: Path, parts: list[str], budget: float, out: Path) -> bool:
    """Measure `parts`, then store and show them. Returns whether no contender failed; a missing one is fine."""
    if unknown := [part for part in parts if part not in PARTS]:
        raise UserError(f"there is no part {unknown[0]!r}; choose from {', '.join(PARTS)}")
    check_budget(budget)
    given = {"device": "cpu"} | given
    settings = resolve(**given)
    device, dataset = choose_device(settings.device), dataset_of(settings)
    out.mkdir(parents=True, exist_ok=True)
    common = {"dataset": dataset.label, "scale": settings.scale}
    sizes = [dataset.x.shape[1], settings.hidden, dataset.num_classes]
    steps = max(len(dataset.train) // WORKLOADS["paper"].batch_size, 1)
    rows = [common | _state(dataset.graph)] if "state" in parts else []
    versions: dict[str, dict[str, str]] = {}
    if "growth" in parts and not dataset.synthetic:
        say("growth is left out: it needs a generated graph")
        parts = [part for part in parts if part != "growth"]

    with tempfile.TemporaryDirectory() as scratch:
        lineup = Lineup(given, device, peers.absolute(), Path(scratch))
        _save_seeds(dataset.train, lineup.folder)
        if peers.is_dir() and {*WORKLOADS, "epoch"} & set(parts):
            graph = dataset.graph
            weights = seeded_log_weights("learned", graph.num_edges).exp_()
            _save(lineup.folder, indptr=graph.offsets, indices=graph.indices, weights=weights, x=dataset.x, y=dataset.y)
            del graph, weights
        del dataset  # the workers need the memory
        if "growth" in parts:
            smaller = given | {"scale": float(f"{settings.scale / 10:.6g}")}
            tenth = replace(lineup, given=smaller, folder=lineup.folder / "tenth")
            _save_seeds(dataset_of(resolve(**smaller)).train, tenth.folder)

        for part in (part for part in parts if part != "state"):
            say(f"{part} on {common['dataset']}")
            seconds = budget * PARTS[part] / sum(PARTS[name] for name in parts)
            if part == "epoch":
                contenders = _time_epochs(lineup.epoch(sizes), steps, seconds)
            elif part == "growth":
                contenders = _time_batches(tenth.growth() + lineup.growth(), seconds)
            else:
                contenders = _time_batches(lineup.hub() if part == "hub" else lineup.sampling(part), seconds)
            _disqualify_short_batches(contenders)
            rows += [common | {"part": part} | _row(c, steps if part == "epoch" else 1) for c in contenders]
            for contender in filter(lambda c: c.packages, contenders):
                versions.setdefault(contender.labels["library"], {}).update(contender.versions)
            _store(rows, out)
    _store(rows, out)
    write_json(environment(device) | {"peers": versions}, out / "environment.json")
    report(out)
    return all(row["status"] in ("ok", "missing") for row in rows)


def _time_batches(contenders: list[Contender], seconds: float) -> list[Contender]:
    with lined_up(contenders) as field:
        for number in within(seconds, LEAST_ROUNDS, MOST_ROUNDS):
            field.round(number * TURN_BATCHES, TURN_BATCHES, TURN_SECONDS)
    return contenders


def _time_epochs(contenders: list[Contender], steps: int, seconds: float) -> list[Contender]:
    """Whole epochs, each cut into turns."""
    cuts = sorted({steps * turn // EPOCH_TURNS for turn in range(EPOCH_TURNS + 1)})
    with lined_up(contenders) as field:
        for epoch in within(seconds, 1, MOST_EPOCHS):
            for first, end in pairwise(cuts):
                field.round(epoch * steps + first, end - first, watch=True)
    return contenders


def _disqualify_short_batches(contenders: list[Contender]) -> None:
    """A peer that returns under half the nodes of the first contender, which is ours, did other work."""
    nodes = [np.mean([sample[1] for sample in c.samples]) if c.status == "ok" else np.nan for c in contenders]
    for contender, count in zip(contenders, nodes, strict=True):
        if contender.packages and count < nodes[0] / 2:
            contender.status = f"failed: {count:.0f} nodes a batch, where about {nodes[0]:.0f} are due"


def _row(contender: Contender, steps: int) -> dict[str, Any]:
    """A timing is the sum of `steps` batches."""
    row = contender.labels | {"threads": contender.threads, "status": contender.status}
    if contender.status != "ok":
        return row
    seconds, nodes, edges = np.transpose(contender.samples)
    sizes = {"nodes": nodes.mean(), "edges": edges.mean(), "rss_peak_gb": contender.rss / 1e9 or None}
    return row | spread(seconds.reshape(-1, steps).sum(1)) | sizes


def _state(graph: Graph) -> dict[str, Any]:
    """What a policy holds for the nodes alone, and what the edges add to that."""
    bare = _policy_bytes(Graph.from_csc(torch.zeros_like(graph.indptr), graph.indices[:0]))
    return {
        **{"part": "state", "task": "policy state", "library": "thanos-gnn", "device": "cpu", "status": "ok"},
        "bytes_an_edge": (_policy_bytes(graph) - bare) / max(graph.num_edges, 1),
        "bytes_a_node": bare / graph.num_nodes,
    }


def _policy_bytes(graph: Graph) -> int:
    policy = Policy(graph, get_backend("torch", graph.device), gamma=0.4)
    return sum(value.nbytes for value in (*vars(policy).values(), *policy.weights) if isinstance(value, Tensor))


def _save_seeds(train: Tensor, folder: Path) -> None:
    _save(folder, **{name: seed_batches(train, workload.batch_size) for name, workload in WORKLOADS.items()})


def _save(folder: Path, **tensors: Tensor) -> None:
    folder.mkdir(exist_ok=True)
    for name, tensor in tensors.items():
        np.save(folder / name, tensor.numpy())


def _store(rows: list[dict[str, Any]], out: Path) -> None:
    if not rows:
        raise UserError("growth needs a generated graph; choose other --parts, or --dataset products-shaped")
    write_csv([{column: row.get(column) for column in COLUMNS} for row in rows], out / "sampling.csv")
