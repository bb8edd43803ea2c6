"""The runner, and the isolation of its workers. These import this file for its jobs."""

import os
import signal
import sys
import time
import warnings
from contextlib import closing
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

from thanos_gnn.harness.benchmarks.runner import Case, Schedule, measure
from thanos_gnn.harness.benchmarks.serve import UNSUPPORTED, Unsupported
from thanos_gnn.harness.benchmarks.streams import Turn, Work, once
from thanos_gnn.harness.benchmarks.workers import Worker
from thanos_gnn.harness.errors import UserError

CPU = {"device": "cpu"}


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)


def echo(seeds):
    print("a library that prints")
    warnings.warn("a slower back end", stacklevel=1)
    return ((int(row[0]), len(row), 1) for row in cycle(seeds))


def raising(error, seeds=None):
    raise error


def fatal(seeds):
    return (os._exit(3) if row[0] == 36 else (0, 0, 1) for row in seeds)


def killed(seeds):
    os.kill(os.getpid(), signal.SIGKILL)


def greedy(seeds):
    torch.empty(2**50)


def test_cases_get_the_same_seeds_and_fail_alone(tmp_path, capfd):
    np.save(tmp_path / "seeds.npy", np.arange(40).reshape(20, 2))
    case = partial(Case, CPU, seeds=tmp_path / "seeds.npy")
    one, other = case(echo), case(echo)
    rest = {
        case(partial(raising, RuntimeError("no such\noperator"))): "failed: RuntimeError: no such operator",
        case(fatal, process="fatal"): "failed with exit code 3",
        case(killed, process="killed"): "out of memory",
        case(greedy): "out of memory",
        case(partial(raising, Unsupported())): UNSUPPORTED,
        case(echo, packages=("no_such_peer",)): "missing",
        case(echo, python=tmp_path / "python"): "missing",
    }
    before = set(psutil.Process().children())
    measure([one, *rest, other], Schedule(2, 9, budget=0, turn_amount=3, warm_ups=2, memory="rss"))
    # The warm-up took the first 16 batches.
    assert [t[1:] for t in one.turns] == [t[1:] for t in other.turns] == [(3, 32 + 34 + 36, 6), (3, 38 + 0 + 2, 6)]
    assert one.figures["rss_peak_gb"] > 0 and one.threads == torch.get_num_threads()
    assert [case.status for case in rest] == list(rest.values())
    assert set(psutil.Process().children()) == before and "a slower back end" in capfd.readouterr().err


def hold_memory():
    def hold():
        time.sleep(0.2)
        held = np.ones(25 * 10**6)
        time.sleep(0.3)
        return {"size": held.nbytes}

    np.ones(10**8).sum()  # 0.8 GB, before the turn begins
    return once(hold)


def test_memory_is_sampled_only_during_turns():
    measure([case := Case(CPU, hold_memory)], Schedule(memory="rss"))
    assert 0.02 < case.figures["rss_peak_gb"] - case.figures["rss_mean_gb"] < case.figures["size"] / 1e9


def test_a_worker_that_was_stopped_for_memory_goes_on_saying_so(monkeypatch):
    monkeypatch.setattr("thanos_gnn.harness.benchmarks.workers._RESERVE", 1e18)
    with closing(Worker(sys.executable)) as worker:
        assert [worker.call(dict), worker.call(dict)] == [{"status": "out of memory"}] * 2


def meet(path, rank):
    """The ranks wait for each other in the first turn, and rank 1 fails in the second."""
    torch.distributed.init_process_group("gloo", path.as_uri(), rank=rank, world_size=2)
    torch.distributed.barrier()
    yield 0, 0, 1
    if rank == 1:
        raise RuntimeError("one rank alone")
    torch.distributed.barrier()


def test_ranks_take_their_turns_together_and_none_waits_for_one_that_failed(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    ranks = [Case(CPU, partial(meet, tmp_path / "meeting", rank), f"rank {rank}", team="both") for rank in (1, 0)]
    measure(ranks, Schedule(2, 2))
    assert [(len(case.turns), case.status) for case in ranks] == [(1, "failed: RuntimeError: one rank alone")] * 2


def test_a_users_mistake_ends_the_run():
    with pytest.raises(UserError, match="lower --hidden"):
        measure([Case(CPU, partial(raising, UserError("lower --hidden")), python=None)], Schedule())


def made_up(turns, labels=CPU, **options):
    turns = iter(turns)
    return Case(labels, lambda: Work(iter(()), timer=lambda *_: [next(turns)]), python=None, **options)


def test_the_order_of_turns_changes_from_round_to_round():
    order = []
    cases = [made_up(order.append(name) or Turn(1, 1, 0, 0) for name in cycle(name)) for name in "abc"]
    measure(cases, Schedule(6, 6))
    rounds = ["".join(order[first : first + 3]) for first in range(0, 18, 3)]
    assert {"".join(sorted(names)) for names in rounds} == {"abc"} and len(set(rounds)) > 1


def test_an_epoch_is_timed_over_all_of_its_turns():
    measure([case := made_up(Turn(n, 4, 40, 80) for n in (1, 9, 2, 2, 3, 3))], Schedule(3, 6, timed_amount=8))
    assert (case.timings, case.extrapolated) == ([10, 4, 6], False)
    assert case.figures == {"seconds": 6, "nodes": 10, "edges": 20}


def test_an_epoch_that_the_budget_cuts_short_is_extrapolated():
    measure([case := made_up(Turn(n, 2, 40, 80) for n in (1, 9, 2))], Schedule(3, 99, budget=0, timed_amount=100))
    assert (case.timings, case.extrapolated) == ([50, 450, 100], True)


def test_a_peer_that_loses_nodes_is_not_ranked(monkeypatch):
    cases = [
        made_up([Turn(1, 1, nodes, 0)], CPU | {"policy": policy}, packages=("numpy",))
        for policy, nodes in (("uniform", 100), ("shared", 45), ("uniform", 90), ("uniform", 45), ("shared", 44))
    ]
    monkeypatch.setattr("thanos_gnn.harness.benchmarks.streams.mount", lambda package: None)
    measure(cases, Schedule())
    assert [case.status.partition(":")[0] for case in cases] == ["ok", "ok", "ok", "failed", "ok"]
