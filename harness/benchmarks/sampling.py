"""`thanos-gnn bench-sampling`: this package's samplers and loader beside their peers, in one run."""

import math
import tempfile
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from thanos_gnn.harness.benchmarks import PARTS
from thanos_gnn.harness.benchmarks.lineup import Lineup
from thanos_gnn.harness.benchmarks.runner import LEAST_ROUNDS, TURN_BATCHES, Schedule, check_budget
from thanos_gnn.harness.benchmarks.trials import Trial, run_trials
from thanos_gnn.harness.benchmarks.workloads import EPOCHS, MODES, WORKLOADS
from thanos_gnn.harness.devices import choose_device
from thanos_gnn.harness.errors import UserError, look_up
from thanos_gnn.harness.reporting.console import say
from thanos_gnn.harness.training import dataset_of, resolve

WARM_UPS = 2
"""The first may do no more than compile."""
MOST_ROUNDS, TURN_SECONDS = 40, 0.3
MOST_EPOCHS, EPOCH_TURNS, EPOCH_TURN_SECONDS = 9, 8, 2


def bench_sampling(given: dict[str, Any], peers: Path, parts: list[str], budget: float, out: Path) -> bool:
    """Measure `parts`, then store and show them. Returns whether no case failed; an absent peer is fine."""
    shares = {part: look_up("part", part, PARTS).share for part in parts}
    check_budget(budget)
    given = {"device": "cpu"} | given
    settings = resolve(**given)
    device, dataset = choose_device(settings.device), dataset_of(settings)
    if "growth" in shares and not dataset.synthetic:
        del shares["growth"]
        if not shares:
            raise UserError("growth needs a generated graph; choose other --parts, or --dataset products-shaped")
        say("growth is left out: it needs a generated graph")
    labels, num_train = {"dataset": dataset.label, "scale": settings.scale}, len(dataset.train)
    widths = dataset.x.shape[1], dataset.num_classes

    def trial(part: str) -> Trial:
        cases = resolve_name(f"{__package__}.{PARTS[part].cases}")(lineup, *PARTS[part].arguments)
        if not shares[part]:
            return Trial(part, cases)
        return Trial(part, cases, _schedule(part, budget * shares[part] / sum(shares.values()), num_train))

    with tempfile.TemporaryDirectory() as scratch:
        lineup = Lineup(given, device, peers.absolute(), Path(scratch, "graph"), *widths)
        with_peers = lineup.has_peers and any(part not in ("growth", "hub", "state", "compile") for part in shares)
        lineup.save(dataset, with_graph=with_peers or any(mode in shares for mode in MODES))
        del dataset  # the workers need the memory
        return not run_trials(map(trial, shares), labels, out / "sampling.csv")


def _schedule(part: str, budget: float, num_train: int) -> Schedule:
    """Of batches; or of epochs that are cut into turns, or as much of one as there is time for."""
    rounds = Schedule(LEAST_ROUNDS, MOST_ROUNDS, budget, warm_ups=WARM_UPS)
    if not (epoch := EPOCHS.get(part)):
        return rounds._replace(turn_amount=TURN_BATCHES, turn_seconds=TURN_SECONDS)
    steps = max(num_train // WORKLOADS[epoch.workload].batch_size, 1)
    turns = min(EPOCH_TURNS, steps)
    return rounds._replace(
        most=MOST_EPOCHS * turns,
        turn_amount=math.ceil(steps / turns),
        turn_seconds=EPOCH_TURN_SECONDS,
        timed_amount=steps,
        memory="rss" if epoch.apart else "",
    )
