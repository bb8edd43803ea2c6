"""`thanos-gnn bench-kernels`: the tuned back end beside the torch one, and beside a plain copy, on one device."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from itertools import cycle, product
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from thanos_gnn.harness.benchmarks.contenders import Loaders
from thanos_gnn.harness.benchmarks.epoch import time_epochs
from thanos_gnn.harness.benchmarks.kernel_calls import Call, batch_calls, copy_call, graph_calls, seeded_policy
from thanos_gnn.harness.benchmarks.kernel_report import report
from thanos_gnn.harness.benchmarks.rounds import within
from thanos_gnn.harness.benchmarks.streams import TURN_BATCHES, Stream, take_turn
from thanos_gnn.harness.benchmarks.workloads import (
    NEVER,
    POLICIES,
    WORKLOADS,
    check_budget,
    draw_and_update,
    seed_batches,
    seeded_sampler,
    spread,
    timed_backends,
)
from thanos_gnn.harness.devices import choose_device, keep_freed_memory, synchronize
from thanos_gnn.harness.reporting.console import say
from thanos_gnn.harness.reporting.environment import environment
from thanos_gnn.harness.reporting.results import write_csv, write_json
from thanos_gnn.harness.training.capture import WARM_UP_STEPS, CapturedStep
from thanos_gnn.harness.training.presets import dataset_of, resolve
from thanos_gnn.kernels.backend import get_backend
from thanos_gnn.sampler import Graph, Sampler

COLUMNS = (
    *("dataset", "scale", "device", "backend", "workload", "operation", "status", "cuda_graph"),
    *("median_ms", "q10_ms", "q25_ms", "q75_ms", "q90_ms", "timings", "items", "bytes_counted"),
)
QUEUED_CALLS, LEAST_GROUPS, MOST_GROUPS, EPOCHS = 5, 3, 200, 5


def bench_kernels(given: dict[str, Any], budget: float, out: Path) -> None:
    """Time each row for about `budget` seconds, then store and show them all."""
    check_budget(budget)
    device = choose_device(given.get("device", "auto"))
    settings = resolve(**given, backend=timed_backends(device)[0], epochs=EPOCHS, restart_every=NEVER)
    if device.type == "cuda":
        torch.cuda.set_device(device)  # events are recorded on the current device
    keep_freed_memory()
    dataset = dataset_of(settings)
    out.mkdir(parents=True, exist_ok=True)
    common = {"dataset": dataset.label, "scale": settings.scale, "device": str(device), "status": "ok"}
    rows = []

    def store(row: dict[str, Any]) -> None:
        rows.append({column: (common | row).get(column) for column in COLUMNS})
        write_csv(rows, out / "kernels.csv")

    @contextmanager
    def measuring(row: dict[str, Any]) -> Iterator[dict[str, Any]]:
        say("{backend}: {operation}, {workload}".format(**row))
        try:
            yield row
        except torch.OutOfMemoryError:
            row["status"] = "out of memory"
        store(row)

    graph = dataset.graph.to(device)
    for labels, call in _calls(graph, dataset.train):
        with measuring(labels | {"operation": call.operation}) as row:
            row |= {"items": call.items, "bytes_counted": call.bytes_counted}
            row |= spread(time_call(call, device, budget))
    loaders = cache(partial(Loaders, dataset, graph, settings.backend))  # made within the first row, lest it not fit
    for workload, policy in product(WORKLOADS, ("uniform", "learned")):
        with measuring({"backend": settings.backend, "workload": workload, "operation": f"loader, {policy}"}) as row:
            row |= time_stream(loaders().stream(workload, policy), device, budget)
    del graph, loaders  # the epochs need the memory
    say("Thanos GCN epochs")
    epoch = time_epochs(settings, float("inf"), lambda watching: None)
    labels = {"backend": epoch["backend"], "workload": "paper", "cuda_graph": epoch["cuda_graph"]}
    store(labels | {"operation": "Thanos GCN epoch", "median_ms": 1000 * epoch["epoch_seconds"], "timings": EPOCHS})
    write_json(environment(device), out / "environment.json")
    report(out)


def _calls(graph: Graph, train: Tensor) -> Iterator[tuple[dict[str, Any], Call]]:
    yield {"backend": "torch", "workload": "all edges"}, copy_call(graph)
    for backend in timed_backends(graph.device):
        ops = get_backend(backend, graph.device)
        policy = seeded_policy(graph, ops, "learned")
        for call in graph_calls(policy):
            yield {"backend": backend, "workload": "all edges"}, call
        for name, (batch_size, fanouts) in WORKLOADS.items():
            labels, batches = {"backend": backend, "workload": name}, seed_batches(train, batch_size).to(graph.device)
            for call in batch_calls(policy, batches[0], fanouts):
                yield labels, call
            for kind, captured in product(POLICIES, (False, True) if ops.CAPTURABLE else (False,)):
                sampler = seeded_sampler(graph, fanouts, kind, backend)
                yield labels | {"cuda_graph": captured}, _batch_call(kind, sampler, batches, captured)


def _batch_call(kind: str, sampler: Sampler, batches: Tensor, captured: bool) -> Call:
    """Draw plus update, from fresh seeds at every call."""
    size, seeds = batches.shape[1], cycle(batches.unbind())
    edges, step = len(sampler.sample(batches[-1]).arms), draw_and_update(sampler, size, static=captured)
    run = CapturedStep(lambda ids: step(ids).nodes, size, batches.device) if captured else step
    return Call(f"batch, {kind}", lambda: run(next(seeds)), edges)


def time_stream(stream: Stream, device: torch.device, budget: float) -> dict[str, float]:
    """The columns of a batch's time and edges. Each timing is the mean of a turn, by the host's clock."""
    for _ in range(_warm_ups(device)):
        take_turn(stream, device, 1, 0)
    seconds = budget / LEAST_GROUPS
    turns = [take_turn(stream, device, TURN_BATCHES, seconds) for _ in within(budget, LEAST_GROUPS, MOST_GROUPS)]
    edges = sum(turn.edges for turn in turns) // sum(turn.batches for turn in turns)
    return spread([turn.seconds / turn.batches for turn in turns]) | {"items": edges}


def _warm_ups(device: torch.device) -> int:
    """Enough calls to cover compiling and capturing."""
    return WARM_UP_STEPS + 2 if device.type == "cuda" else 1


def time_call(call: Call, device: torch.device, budget: float) -> list[float]:
    """The seconds of each call after warm-up."""
    for _ in range(_warm_ups(device)):
        call.run()
    synchronize(device)
    timer = _by_events if device.type == "cuda" else _by_clock
    return [seconds for _ in within(budget, LEAST_GROUPS, MOST_GROUPS) for seconds in timer(call, device)]


def _by_clock(call: Call, device: torch.device) -> list[float]:
    synchronize(device)
    start = time.perf_counter()
    call.run()
    synchronize(device)
    return [time.perf_counter() - start]


def _by_events(call: Call, device: torch.device) -> list[float]:
    """Several calls are queued before the host waits, as in training. Time that the GPU waits for a launch counts."""
    pairs = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(QUEUED_CALLS)]
    for start, end in pairs:
        start.record()
        call.run()
        end.record()
    synchronize(device)
    return [start.elapsed_time(end) / 1000 for start, end in pairs]
