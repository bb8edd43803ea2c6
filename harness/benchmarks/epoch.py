"""Training as a stream: the epochs of `thanos-gnn train`, from a policy that has learned everywhere."""

import time
import warnings
from fractions import Fraction
from itertools import count, cycle, islice
from typing import Any

import torch

from thanos_gnn.harness.benchmarks.streams import UNCOUNTED, Stream, Work
from thanos_gnn.harness.benchmarks.workloads import seeded_log_weights
from thanos_gnn.harness.datasets import Dataset
from thanos_gnn.harness.devices import synchronize
from thanos_gnn.harness.training import Settings, Trainer, build_trainer, dataset_of
from thanos_gnn.harness.training.capture import WARM_UP_STEPS
from thanos_gnn.harness.training.trainer import PHASES
from thanos_gnn.sampler import LearningSampler, StepSizeWarning


def seeded_trainer(dataset: Dataset, settings: Settings, policy: str = "learned", group: Any = None) -> Trainer:
    warnings.simplefilter("ignore", StepSizeWarning)
    trainer = build_trainer(dataset, settings, group)
    if isinstance(trainer.sampler, LearningSampler):
        weights = seeded_log_weights(policy, trainer.graph.num_edges, settings.seed)
        trainer.sampler.set_log_weights(weights[trainer.graph.store.arms])
    return trainer


class Epochs:
    """A trainer that is past its warm-up steps, and the count of those that it has taken since."""

    def __init__(self, settings: Settings, group: Any = None) -> None:
        self.trainer = trainer = seeded_trainer(dataset_of(settings), settings, group=group)
        warm_up = WARM_UP_STEPS + 2 if trainer.captured else 2 * trainer.lookahead
        list(trainer.train_on(list(islice(cycle(trainer.start_epoch(0)), warm_up))))
        synchronize(trainer.device)
        trainer.feature_nodes.zero_()
        self.steps = 0

    def stream(self) -> Stream:
        """A step's share of its epoch is that of its examples. A rank with none takes part too, and counts one."""
        trainer, lookahead = self.trainer, self.trainer.lookahead
        for epoch in count(1):
            batches = trainer.start_epoch(epoch)
            sizes = [max(batch.shape[0], 1) for batch in batches]
            total = sum(sizes)
            trainer.phase_ended("")
            for first in range(0, len(batches), lookahead):
                group = slice(first, first + lookahead)
                self.steps += sum(1 for _ in trainer.train_on(batches[group]))
                yield UNCOUNTED, UNCOUNTED, Fraction(sum(sizes[group]), total)


def efficiency_of(settings: Settings) -> Work:
    """Its figures are those of the efficiency table, but that each phase has its share of the time."""
    epochs = Epochs(settings)
    trainer, history, device = epochs.trainer, epochs.trainer.history, epochs.trainer.device
    stored_rows = 0 if history is None else int(history.reads)
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    phases = _time_phases(trainer) if device.type == "cpu" else {}

    def figures() -> dict[str, Any]:
        spent = sum(phases.get(phase, 0) for phase in PHASES)
        return {
            "backend": trainer.sampler.backend,
            "feature_nodes": int(trainer.feature_nodes) / epochs.steps,
            "stored_rows": None if history is None else (int(history.reads) - stored_rows) / epochs.steps,
            "gpu_peak_gb": torch.cuda.max_memory_reserved(device) / 1e9 if device.type == "cuda" else None,
            "timed_steps": epochs.steps,
            "phases": {phase: phases[phase] / spent for phase in PHASES if spent},
            "learned_row_share": trainer.sampler.stats().get("learned_row_share"),
            "cuda_graph": trainer.captured is not None,
        }

    return Work(epochs.stream(), figures)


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
