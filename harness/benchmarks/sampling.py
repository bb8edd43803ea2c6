"""`thanos-gnn bench-sampling`: this package's samplers and loader beside their peers, in one run."""

import math
import tempfile
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
from torch import Tensor

from thanos_gnn.harness.benchmarks import PARTS
from thanos_gnn.harness.benchmarks.compiling import FIRST_BATCH, FIRST_UPDATE, cold_start
from thanos_gnn.harness.benchmarks.lineup import OURS, Lineup
from thanos_gnn.harness.benchmarks.policies import seeded_log_weights
from thanos_gnn.harness.benchmarks.rounds import Contender, lined_up, within
from thanos_gnn.harness.benchmarks.sampling_report import report
from thanos_gnn.harness.benchmarks.serve import UNSUPPORTED
from thanos_gnn.harness.benchmarks.streams import TURN_BATCHES, TURN_SECONDS, Turn
from thanos_gnn.harness.benchmarks.workers import measure_alone
from thanos_gnn.harness.benchmarks.workloads import EPOCHS, MODES, WORKLOADS, check_budget, seed_batches, spread
from thanos_gnn.harness.devices import choose_device
from thanos_gnn.harness.errors import UserError, look_up
from thanos_gnn.harness.reporting.console import say
from thanos_gnn.harness.reporting.environment import environment
from thanos_gnn.harness.reporting.results import write_csv, write_json
from thanos_gnn.harness.training.presets import dataset_of, resolve
from thanos_gnn.kernels.backend import get_backend
from thanos_gnn.sampler import Graph
from thanos_gnn.sampler.policy import Policy

COLUMNS = (
    *("dataset", "scale", "part", "task", "library", "form", "policy", "device", "threads", "status"),
    *("median_ms", "q10_ms", "q25_ms", "q75_ms", "q90_ms", "timings", "nodes", "edges"),
    *("rss_peak_gb", "bytes_an_edge", "bytes_a_node", "extrapolated"),
)
LEAST_ROUNDS, MOST_ROUNDS, LEAST_EPOCHS, MOST_EPOCHS, EPOCH_TURNS = 3, 40, 3, 9, 8
EPOCH_TURN_SECONDS = 2


def bench_sampling(given: dict[str, Any], peers: Path, parts: list[str], budget: float, out: Path) -> bool:
    """Measure `parts`, then store and show them. Returns whether no contender failed; an absent one is fine."""
    shares = {part: look_up("part", part, PARTS).share for part in parts}
    check_budget(budget)
    given = {"device": "cpu"} | given
    settings = resolve(**given)
    device, dataset = choose_device(settings.device), dataset_of(settings)
    out.mkdir(parents=True, exist_ok=True)
    common = {"dataset": dataset.label, "scale": settings.scale}
    widths, num_train = (dataset.x.shape[1], dataset.num_classes), len(dataset.train)
    rows = [common | _state(dataset.graph)] if "state" in parts else []
    rows += [common | row for row in _compiling()] if "compile" in parts else []
    versions: dict[str, dict[str, str]] = {}
    if "growth" in parts and not dataset.synthetic:
        say("growth is left out: it needs a generated graph")
        parts = [part for part in parts if part != "growth"]

    with tempfile.TemporaryDirectory() as scratch:
        lineup = Lineup(given, device, peers.absolute(), Path(scratch))
        _save_seeds(dataset.train, lineup.folder)
        if set(parts) & set(MODES) or (lineup.has_peers and set(parts) - {"growth", "hub", "state", "compile"}):
            graph = dataset.graph
            weights = seeded_log_weights("learned", graph.num_edges).exp_()
            _save(lineup.folder, indptr=graph.offsets, indices=graph.indices, weights=weights, x=dataset.x, y=dataset.y)
            del graph, weights
        del dataset  # the workers need the memory
        if "growth" in parts:
            smaller = given | {"scale": float(f"{settings.scale / 10:.6g}")}
            tenth = replace(lineup, given=smaller, folder=lineup.folder / "tenth")
            _save_seeds(dataset_of(resolve(**smaller)).train, tenth.folder)

        for part in (part for part in parts if shares[part]):
            say(f"{part} on {common['dataset']}")
            seconds, steps = budget * shares[part] / sum(shares[name] for name in parts), 1
            if epoch := EPOCHS.get(part):
                steps = max(num_train // WORKLOADS[epoch.workload].batch_size, 1)
                contenders = _time_epochs(lineup.epoch(epoch, *widths), steps, seconds, watch=epoch.apart)
            elif part == "growth":
                contenders = _time_batches(tenth.growth() + lineup.growth(), seconds)
            else:
                listed = resolve_name(f"{__package__}.{PARTS[part].contenders}")
                contenders = _time_batches(listed(lineup, *PARTS[part].arguments), seconds)
            _disqualify_short_batches(contenders)
            rows += [common | {"part": part} | _row(contender, steps) for contender in contenders]
            for contender in filter(lambda c: c.packages, contenders):
                versions.setdefault(contender.labels["library"], {}).update(contender.versions)
            _store(rows, out)
    _store(rows, out)
    write_json(environment(device) | {"peers": versions}, out / "environment.json")
    report(out)
    return all(row["status"] in ("ok", "missing", UNSUPPORTED) for row in rows)


def _time_batches(contenders: list[Contender], seconds: float) -> list[Contender]:
    with lined_up(contenders) as field:
        for _ in within(seconds, LEAST_ROUNDS, MOST_ROUNDS):
            field.round(TURN_BATCHES, TURN_SECONDS)
    return contenders


def _time_epochs(contenders: list[Contender], steps: int, seconds: float, watch: bool) -> list[Contender]:
    """Epochs of so many `steps`, cut into turns, or as much of one as there is time for."""
    turns = min(EPOCH_TURNS, steps)
    with lined_up(contenders) as field:
        for _ in within(seconds, LEAST_ROUNDS, MOST_EPOCHS * turns):
            field.round(math.ceil(steps / turns), EPOCH_TURN_SECONDS, watch)
    return contenders


def _disqualify_short_batches(contenders: list[Contender]) -> None:
    """A peer that returns under half the nodes of the first contender that shares draws as it does did other work."""
    firsts: dict[bool, float] = {}
    for contender in contenders:
        count = _mean_sizes(contender)["nodes"] if contender.status == "ok" else np.nan
        due = firsts.setdefault(contender.labels.get("policy") == "shared", count)
        if contender.packages and count < due / 2:
            contender.status = f"failed: {count:.0f} nodes a batch, where about {due:.0f} are due"


def _row(contender: Contender, steps: int) -> dict[str, Any]:
    """A timing is the time of `steps` batches, at their mean over consecutive turns that have as many.

    If there are too few of those, one is *extrapolated* from each turn.
    """
    row = contender.labels | {"threads": contender.threads, "status": contender.status}
    if contender.status != "ok":
        return row
    whole = _joined(contender.turns, steps)
    extrapolated = len(whole) < min(LEAST_EPOCHS, len(contender.turns))
    seconds, batches, *_ = np.transpose(contender.turns if extrapolated else whole)
    sizes = _mean_sizes(contender) | {"rss_peak_gb": contender.rss / 1e9 or None}
    return row | spread(steps * seconds / batches) | sizes | {"extrapolated": extrapolated}


def _joined(turns: list[Turn], steps: int) -> list[Turn]:
    """The totals of consecutive turns, with at least `steps` batches each."""
    whole, first = [], 0
    for last in range(1, len(turns) + 1):
        if (total := Turn(*np.sum(turns[first:last], 0))).batches >= steps:
            whole.append(total)
            first = last
    return whole


def _mean_sizes(contender: Contender) -> dict[str, float]:
    _, batches, nodes, edges = np.sum(contender.turns, 0)
    return {"nodes": nodes / batches, "edges": edges / batches}


def _compiling() -> list[dict[str, Any]]:
    """Its timings are CPU time."""
    with tempfile.TemporaryDirectory() as cache:
        found = measure_alone(cold_start, cache)
    labels = {"part": "compile", "library": OURS, "form": "numba", "device": "cpu", "status": found["status"]}
    tasks = FIRST_BATCH, FIRST_UPDATE
    return [labels | {"task": task} | (spread([found[task]]) if task in found else {}) for task in tasks]


def _state(graph: Graph) -> dict[str, Any]:
    """What a policy holds for the nodes alone, and what the edges add to that."""
    bare = _policy_bytes(Graph.from_csc(torch.zeros_like(graph.indptr), graph.indices[:0]))
    return {
        **{"part": "state", "task": "policy state", "library": OURS, "device": "cpu", "status": "ok"},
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
