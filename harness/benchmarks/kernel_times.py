"""`thanos-gnn bench-kernels`: the tuned back end beside the torch one, and beside a plain copy, on one device."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import cycle, product
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from thanos_gnn.harness.benchmarks.contenders import Loaders
from thanos_gnn.harness.benchmarks.epoch import Epochs
from thanos_gnn.harness.benchmarks.kernel_calls import Call, batch_calls, copy_call, graph_calls, seeded_policy
from thanos_gnn.harness.benchmarks.runner import LEAST_ROUNDS, TURN_BATCHES, Case, Schedule, check_budget
from thanos_gnn.harness.benchmarks.serve import OUT_OF_MEMORY
from thanos_gnn.harness.benchmarks.streams import UNCOUNTED, Job, Stream, Turn, Work, by_clock
from thanos_gnn.harness.benchmarks.trials import Trial, run_trials
from thanos_gnn.harness.benchmarks.workloads import (
    NEVER,
    POLICIES,
    WORKLOADS,
    draw_and_update,
    seed_batches,
    seeded_sampler,
    timed_backends,
)
from thanos_gnn.harness.devices import choose_device, keep_freed_memory
from thanos_gnn.harness.training import Settings, dataset_of, resolve
from thanos_gnn.harness.training.capture import WARM_UP_STEPS, CapturedStep
from thanos_gnn.kernels.backend import get_backend
from thanos_gnn.sampler import Graph, Sampler

QUEUED_CALLS, MOST_ROUNDS, EPOCHS = 5, 200, 5


def bench_kernels(given: dict[str, Any], budget: float, out: Path) -> bool:
    """Time each case alone, for about `budget` seconds. Returns whether none of them crashed."""
    check_budget(budget)
    device = choose_device(given.get("device", "auto"))
    settings = resolve(**given, backend=timed_backends(device)[0], restart_every=NEVER)
    if device.type == "cuda":
        torch.cuda.set_device(device)  # events are recorded on the current device
    keep_freed_memory()
    dataset = dataset_of(settings)
    warm_ups = WARM_UP_STEPS + 2 if device.type == "cuda" else 1  # enough to compile and to capture
    of_calls = Schedule(LEAST_ROUNDS, MOST_ROUNDS, budget, warm_ups=warm_ups)
    of_batches = of_calls._replace(turn_amount=TURN_BATCHES, turn_seconds=budget / LEAST_ROUNDS)

    def trial(part: str, backend: str, task: str, job: Job, schedule: Schedule) -> Trial:
        return Trial(part, [Case({"task": task, "form": backend, "device": str(device)}, job, python=None)], schedule)

    def trials() -> Iterator[Trial]:
        graph = dataset.graph.to(device)
        for part, backend, call in _calls(graph, dataset.train):
            yield trial(part, backend, call.operation, partial(_repeated, call, device), of_calls)
        loaders = cache(partial(Loaders, dataset, graph, settings.backend))  # made within a job, lest it not fit
        for part, policy in product(WORKLOADS, ("uniform", "learned")):
            job = partial(_loading, loaders, part, policy)
            yield trial(part, settings.backend, f"loader, {policy}", job, of_batches)
        del graph, call, loaders, job  # the epochs need the memory
        yield trial("paper", settings.backend, "Thanos GCN epoch", partial(_epochs, settings), Schedule(EPOCHS, EPOCHS))

    labels = {"dataset": dataset.label, "scale": settings.scale}
    return run_trials(trials(), labels, out / "kernels.csv") <= {OUT_OF_MEMORY}


def _calls(graph: Graph, train: Tensor) -> Iterator[tuple[str, str, Call]]:
    """Each after its part and its back end."""
    yield "all edges", "torch", copy_call(graph)
    for backend in timed_backends(graph.device):
        ops = get_backend(backend, graph.device)
        policy = seeded_policy(graph, ops)
        for call in graph_calls(policy):
            yield "all edges", backend, call
        for name, (batch_size, fanouts) in WORKLOADS.items():
            batches = seed_batches(train, batch_size).to(graph.device)
            for call in batch_calls(policy, batches[0], fanouts):
                yield name, backend, call
            for kind, captured in product(POLICIES, (False, True) if ops.CAPTURABLE else (False,)):
                yield name, backend, _batch_call(kind, seeded_sampler(graph, fanouts, kind, backend), batches, captured)


def _batch_call(kind: str, sampler: Sampler, batches: Tensor, captured: bool) -> Call:
    """Draw plus update, from fresh seeds at every call."""
    size, seeds = batches.shape[1], cycle(batches.unbind())
    edges, step = len(sampler.sample(batches[-1]).arms), draw_and_update(sampler, size, static=captured)
    run = CapturedStep(lambda ids: step(ids).nodes, size, batches.device) if captured else step
    return Call(f"batch, {kind}, captured" if captured else f"batch, {kind}", lambda: run(next(seeds)), edges)


def _repeated(call: Call, device: torch.device) -> Work:
    def stream() -> Stream:
        while True:
            call.run()
            yield UNCOUNTED, call.items, 1

    timer = _by_events if device.type == "cuda" else by_clock
    return Work(stream(), lambda: {"bytes_counted": call.bytes_counted or UNCOUNTED}, timer)


def _by_events(stream: Stream, device: torch.device, amount: int, seconds: float) -> list[Turn]:
    """Several calls are queued before the host waits, as in training. Time that the GPU waits for a launch counts."""
    pairs = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(QUEUED_CALLS)]
    for start, end in pairs:
        start.record()
        nodes, edges, _ = next(stream)  # the same at every call
        end.record()
    torch.cuda.synchronize(device)
    return [Turn(start.elapsed_time(end) / 1000, 1, nodes, edges) for start, end in pairs]


def _loading(loaders: Callable[[], Loaders], workload: str, policy: str) -> Stream:
    return loaders().stream(workload, policy)


def _epochs(settings: Settings) -> Work:
    epochs = Epochs(settings)
    return Work(epochs.stream(), lambda: {"cuda_graph": epochs.trainer.captured is not None})
