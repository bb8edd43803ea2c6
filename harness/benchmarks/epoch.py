"""Timing one model and sampler. This runs in a process of its own; see `workers.py`."""

import time
import warnings
from collections.abc import Callable
from itertools import cycle, islice
from typing import Any

import numpy as np
import torch

from thanos_gnn.harness.benchmarks.policies import seeded_log_weights
from thanos_gnn.harness.devices import synchronize
from thanos_gnn.harness.training.capture import WARM_UP_STEPS
from thanos_gnn.harness.training.presets import dataset_of
from thanos_gnn.harness.training.registry import build_trainer
from thanos_gnn.harness.training.settings import Settings
from thanos_gnn.harness.training.trainer import PHASES, Trainer
from thanos_gnn.sampler import LearningSampler, StepSizeWarning


def time_epochs(settings: Settings, budget: float, watch: Callable[[bool], None]) -> dict[str, Any]:
    """Time `settings.epochs` epochs, or `budget` seconds of them. `watch` is told when timing starts and ends."""
    warnings.simplefilter("ignore", StepSizeWarning)
    trainer = build_trainer(dataset_of(settings), settings)
    sampler, device = trainer.sampler, trainer.device
    if isinstance(sampler, LearningSampler):
        sampler.set_log_weights(seeded_log_weights("learned", trainer.graph.num_edges, settings.seed))
    warm_up = WARM_UP_STEPS + 2 if trainer.captured else 2 * trainer.lookahead
    list(trainer.train_on(list(islice(cycle(trainer.start_epoch(0)), warm_up))))
    synchronize(device)
    trainer.feature_nodes.zero_()
    history = trainer.history
    stored_rows = 0 if history is None else int(history.reads)
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    phases = _time_phases(trainer) if device.type == "cpu" else {}

    watch(True)
    whole, steps = [], 0
    began = time.perf_counter()
    for epoch in range(1, settings.epochs + 1):
        start = time.perf_counter()
        batches = trainer.start_epoch(epoch)
        trainer.phase_ended("")
        done = 0
        while done < len(batches) and (steps == 0 or time.perf_counter() - began < budget):
            taken = sum(1 for _ in trainer.train_on(batches[done : done + trainer.lookahead]))
            done, steps = done + taken, steps + taken
        synchronize(device)
        seconds = time.perf_counter() - start
        if done < len(batches):
            break
        whole.append(seconds)
    watch(False)

    share = sum(map(len, batches[:done])) / len(trainer.task.train)
    low, median, high = np.quantile(whole or [seconds / share], [0, 0.5, 1])
    spent = sum(phases.get(phase, 0) for phase in PHASES)
    return {
        "backend": sampler.backend,
        "device": str(device),
        "feature_nodes": int(trainer.feature_nodes) / steps,
        "stored_rows": None if history is None else (int(history.reads) - stored_rows) / steps,
        "gpu_peak_gb": torch.cuda.max_memory_reserved(device) / 1e9 if device.type == "cuda" else None,
        "epoch_seconds": median,
        "estimated": not whole,
        "epoch_seconds_min": low if whole else None,
        "epoch_seconds_max": high if whole else None,
        "timed_steps": steps,
        **{f"{phase}_seconds": median * phases[phase] / spent for phase in PHASES if spent},
        "learned_row_share": sampler.stats().get("learned_row_share"),
        "cuda_graph": trainer.captured is not None,
    }


def _time_phases(trainer: Trainer) -> dict[str, float]:
    """Seconds by phase, added up as the trainer steps. On a GPU this would need waits that slow the step."""
    seconds = dict.fromkeys(("", *PHASES), 0.0)
    last = time.perf_counter()

    def phase_ended(phase: str) -> None:
        nonlocal last
        now = time.perf_counter()
        seconds[phase] += now - last
        last = now

    trainer.phase_ended = phase_ended
    return seconds
