import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import torch

from thanos_gnn.harness.benchmarks import contenders, sampling
from thanos_gnn.harness.benchmarks.rounds import Contender, lined_up
from thanos_gnn.harness.benchmarks.sampling_report import cpu_targets
from thanos_gnn.harness.benchmarks.workloads import draw_and_update, seed_batches, seeded_sampler
from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.results import read_csv
from thanos_gnn.sampler import Graph

FACTORIES = """
import os

def echo():
    print("a library that prints")
    return lambda seeds: (int(seeds[0]), len(seeds))

def broken():
    raise RuntimeError("no such\\noperator")

def fatal():
    return lambda seeds: os._exit(3) if seeds[0] == 4 else (0, 0)
"""


def test_contenders_get_the_same_seeds_and_fail_alone(tmp_path, monkeypatch):
    (tmp_path / "factories.py").write_text(FACTORIES)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    np.save(tmp_path / "seeds.npy", np.arange(40).reshape(20, 2))

    def contender(factory, process="shared", python=sys.executable, packages=()):
        return Contender({}, Path(python), process, f"factories:{factory}", {}, tmp_path / "seeds.npy", packages)

    one, other = contender("echo"), contender("echo")
    rest = [
        contender("broken"),
        contender("fatal", process="own"),
        contender("echo", packages=("no_such_peer",)),
        contender("echo", python=tmp_path / "python"),
    ]
    before = set(psutil.Process().children())
    with lined_up([one, *rest, other]) as field:
        field.round(0, 3, watch=True)
        field.round(5, 3, seconds=0)
    assert [row[1] for row in one.samples] == [row[1] for row in other.samples] == [0, 2, 4, 10]
    assert one.rss > 0 and one.threads == torch.get_num_threads()
    failures = ["failed: RuntimeError: no such operator", "failed with exit code 3"]
    assert [c.status for c in rest] == [*failures, "missing", "missing"]
    assert set(psutil.Process().children()) == before


def test_a_run_without_peers_lists_them_as_missing(tmp_path):
    given = {"scale": 0.001, "data_root": str(tmp_path)}
    assert sampling.bench_sampling(given, tmp_path / "peers", ["paper", "state"], 0.01, tmp_path)
    table = read_csv(tmp_path / "sampling.csv")
    ours = table[(table.library == "thanos-gnn") & (table.part == "paper")]
    assert set(table[table.status == "missing"].library) == {"pyg-lib", "torch-sparse", "DGL", "GraphBolt"}
    assert list(ours.form) == ["numba"] * 3 + ["torch"] * 3
    assert (ours.nodes > 196).all() and (ours.timings >= 3).all()
    targets = read_csv(tmp_path / "targets.csv").set_index("name")
    assert (targets.holds[targets.index.str.endswith("speed-up")] == "not measured").all()
    assert targets.reached["state: bytes an edge"] == pytest.approx(4.5, abs=0.01)
    assert "synthetic" in (tmp_path / "targets.md").read_text() and (tmp_path / "sampling.png").is_file()
    assert json.loads((tmp_path / "environment.json").read_text())["peers"]["DGL"] == {}


@pytest.mark.parametrize(("parts", "budget", "cause"), [(["papr"], 1, "no part 'papr'"), (["hub"], 0, "--budget")])
def test_bad_options_are_named(tmp_path, parts, budget, cause):
    with pytest.raises(UserError, match=cause):
        sampling.bench_sampling({}, tmp_path, parts, budget, tmp_path)


def test_targets_take_the_fastest_peer_and_our_tuned_back_end():
    rows = [
        ("thanos-gnn", "numba", "learned", 2.0, "ok"),
        ("thanos-gnn", "numba", "sharp", 5.0, "ok"),
        ("thanos-gnn", "torch", "learned", 1.0, "ok"),
        ("DGL", "int64", "weighted", 20.0, "ok"),
        ("GraphBolt", "int32", "weighted", 8.0, "ok"),
        ("pyg-lib", "int32", "weighted", None, "missing"),
        ("DGL", "int64", "uniform", 1.5, "ok"),
    ]
    table = pd.DataFrame(rows, columns=["library", "form", "policy", "median_ms", "status"])
    targets = cpu_targets(table.assign(part="paper", device="cpu").reindex(columns=sampling.COLUMNS))
    assert [(t.reached, t.holds) for t in targets[:3]] == [(4, "yes"), (0.75, "no"), (2.5, "no")]
    assert targets[0].against == "GraphBolt (int32), without pyg-lib"
    assert {t.holds for t in targets[3:]} == {"not measured"}


def test_a_peer_that_loses_nodes_is_not_ranked():
    field = [Contender({}, Path(), "", "", {}, Path(), ("peer",), "ok", [[1, nodes, 0]]) for nodes in (100, 90, 20)]
    sampling._disqualify_short_batches(field)
    assert [c.status.partition(":")[0] for c in field] == ["ok", "ok", "failed"]


def test_an_epoch_of_batches_repeats_no_seed():
    batches = seed_batches(torch.arange(100, 200), 32, epochs=2)
    assert batches.shape == (6, 32) and len(batches[:3].unique()) == 96 and not batches[0].equal(batches[3])


@pytest.mark.parametrize("static", [False, True])
def test_the_timed_step_moves_every_uncapped_edge_a_little(static):
    graph = Graph.from_edge_index(torch.randint(200, (2, 4000), generator=torch.Generator().manual_seed(0)))
    sampler = seeded_sampler(graph, (3, 3), "learned", "numba")
    before = sampler.log_weights()
    batch = draw_and_update(sampler, 8, static)(torch.arange(8))
    moved = sampler.log_weights() - before
    assert set(moved.nonzero().flatten().tolist()) == set(batch.edge_ids[batch.probs < 1].tolist())
    assert 0 < moved.max() < 0.01


def test_the_hub_is_a_seed_only_when_present(tmp_path, monkeypatch):
    largest = []

    def watched(sampler, batch_size):
        def step(seeds):
            largest.append(int((batch := sampler.sample(seeds)).degrees.max()))
            return batch

        return step

    monkeypatch.setattr(contenders, "draw_and_update", watched)
    given = {"scale": 0.001, "data_root": str(tmp_path), "device": "cpu"}
    for present in (True, False):
        contenders.hub(given, "learned", present)(torch.arange(16))
    assert largest[0] == 1_000_000 > largest[1]
