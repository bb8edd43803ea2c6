"""Each peer's adapters on a tiny graph, wherever that peer is installed."""

import os
import pickle
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.harness import peer_checks
from thanos_gnn.harness.benchmarks.lineup import Lineup
from thanos_gnn.harness.benchmarks.runner import Schedule, measure
from thanos_gnn.harness.benchmarks.serve import UNSUPPORTED
from thanos_gnn.harness.benchmarks.workloads import EPOCHS, MODES

ROOT = Path(__file__).parents[2]
PEERS = [ROOT / os.environ.get("THANOS_TEST_PEERS", ".peers"), ROOT / "build"]
NODES, DEGREE, SEEDS, CLASSES = 2000, 12, 32, 4
LOADER_MODES = ["nodes", *MODES]
CPU, CUDA = torch.device("cpu"), torch.device("cuda", 0)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A regular graph, in which every other edge is very light and a node's class is that of its neighbours."""
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("graph")
    y = np.arange(NODES) % CLASSES
    arrays = {
        "indptr": DEGREE * np.arange(NODES + 1),
        "indices": np.int32([CLASSES * rng.choice(NODES // CLASSES, DEGREE, replace=False) + c for c in y]).ravel(),
        "weights": np.resize(np.float32([1, 1e-4]), NODES * DEGREE),
        "x": np.float32(np.eye(CLASSES)[y] + rng.normal(0, 0.1, (NODES, CLASSES))),
        "y": y,
        "paper": rng.permutation(NODES)[: 20 * SEEDS].reshape(-1, SEEDS),
    }
    arrays["common"] = arrays["paper"]
    for name, array in arrays.items():
        np.save(path / name, array)
    return path


def theirs(device, peers, folder):
    lineup = Lineup({"lr": 0.05, "hidden": 16}, device, peers, folder, CLASSES, CLASSES)
    everyone = lineup.sampling("paper") + lineup.loading("paper")
    for part in EPOCHS:
        everyone += lineup.epoch(part)
    return [contender for contender in everyone if contender.packages]


def checking(case, process):
    job = partial(getattr(peer_checks, case.job.func.__name__), **case.job.keywords)
    return replace(case, process=process, job=job, turns=[], memory=[])


@pytest.mark.parametrize("device", [CPU, CUDA][: 1 + torch.cuda.is_available()], ids=str)
@pytest.mark.parametrize("home", ["pyg", "dgl", "wholegraph"])
def test_every_form_gives_a_true_batch(home, device, folder, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    peers = next((peers for peers in PEERS if (peers / home).is_dir()), folder)
    contenders = [c for c in theirs(device, peers, folder) if f"peer_{home}:" in c.job.keywords.get("adapter", "")]
    if home == "dgl":  # this form is timed only on a GPU, but runs anywhere
        contenders += [replace(c, job=partial(c.job, form="operators int32")) for c in contenders[:2]]
    checked = [checking(case, home) for case in contenders]
    measure(checked, Schedule(turn_amount=2, warm_ups=2))
    if not (present := [c for c in checked if c.status not in ("missing", UNSUPPORTED)]):
        pytest.skip(f"no {home} for {device.type}; `make peers` builds the environments")
    assert [(c.labels, c.status) for c in present if c.status != "ok"] == []
    for contender in present:
        ((_, batches, nodes, edges),) = contender.turns
        nodes, edges, shared = nodes / (2 * SEEDS), edges / (2 * SEEDS), contender.labels["policy"] == "shared"
        assert batches == 2
        if contender.job.keywords.get("model") == "sage":  # three hops reach most of the graph
            assert nodes > 0.6 * NODES / SEEDS and edges > 200
        else:  # fan-outs 3, 3 give a seed up to 13 nodes and 12 edges, and 3 more of each if it is expanded twice
            assert (8 if shared else 10) < nodes <= 16 and 10 < edges <= 15


@pytest.fixture(scope="module")
def loaders(folder):
    """Each mode's contenders after a turn. Workers are slow to start, so all modes share them."""
    if not (peers := next((peers for peers in PEERS if (peers / "pyg").is_dir()), None)):
        pytest.skip("no PyG with pyg-lib; `make peers` builds its environment")
    lineup = Lineup({}, CPU, peers, folder, CLASSES, CLASSES)
    loaders = {mode: [c for c in lineup.modes(mode) if c.labels["task"] == "loader, small"] for mode in LOADER_MODES}
    measure([c for contenders in loaders.values() for c in contenders], Schedule(turn_amount=4, warm_ups=2))
    return loaders


@pytest.mark.parametrize("mode", LOADER_MODES)
def test_pygs_loader_does_the_same_job_as_ours(mode, loaders):
    contenders = loaders[mode]
    assert [c.status for c in contenders] == ["ok"] * 4
    sizes = np.array([np.divide(c.turns[0][2:], c.turns[0].amount) for c in contenders])
    np.testing.assert_allclose(sizes / sizes[0], 1, rtol=0.1)


def test_a_peers_worker_imports_nothing_that_needs_our_torch(folder, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    case = next(case for case in theirs(CPU, folder, folder) if case.job.keywords.get("gather") == "reused")
    options = case.job.keywords | {"adapter": "tests.harness.peer_checks:first_neighbours"}
    job = partial(peer_checks.listing_modules, **options)
    measure([case := replace(case, job=job, python=Path(sys.executable), packages=("numpy",))], Schedule(turn_amount=3))
    assert (case.status, case.figures["nodes"], case.figures["edges"]) == ("ok", 2 * SEEDS, SEEDS)
    ours = {name.removeprefix("thanos_gnn.") for name in case.figures["modules"] if name.startswith("thanos_gnn.")}
    assert {name for name in ours if not name.startswith("harness")} == {"models", "models.dropout"}


def test_on_a_gpu_the_peers_without_a_cuda_sampler_are_marked(tmp_path):
    contenders = theirs(CUDA, tmp_path, tmp_path)
    marked = {c.labels["library"] for c in contenders if c.status == UNSUPPORTED}
    assert marked == {"pyg-lib", "torch-sparse", "PyG"}
    assert {c.labels["library"] for c in contenders} - marked == {"DGL", "GraphBolt", "WholeGraph"}
    assert {c.labels["device"] for c in contenders} == {"cuda:0"}


def test_peers_get_only_values_that_any_python_can_read(tmp_path):
    typed = [case for case in Lineup({}, CPU, tmp_path, tmp_path, 1, 1).modes("typed") if case.packages]
    assert b"pathlib" not in pickle.dumps([case.job for case in theirs(CPU, tmp_path, tmp_path) + typed])
