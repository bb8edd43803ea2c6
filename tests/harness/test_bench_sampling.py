import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import torch

from tests.graphs import random_edges
from thanos_gnn.harness.benchmarks import contenders, sampling
from thanos_gnn.harness.benchmarks.lineup import DRAW, DRAW_MANY, GATHER, LOADER, REUSE, Lineup
from thanos_gnn.harness.benchmarks.peers import Files
from thanos_gnn.harness.benchmarks.rounds import Contender, lined_up
from thanos_gnn.harness.benchmarks.sampling_report import cpu_targets, gpu_targets, report
from thanos_gnn.harness.benchmarks.serve import UNSUPPORTED
from thanos_gnn.harness.benchmarks.streams import Turn, take_turn
from thanos_gnn.harness.benchmarks.workloads import EPOCHS, MODES, draw_and_update, seed_batches, seeded_sampler
from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.reporting.results import read_csv
from thanos_gnn.sampler import Graph, Sampler
from thanos_gnn.sampler.policy import Policy

CPU = torch.device("cpu")
FACTORIES = """
import os
from itertools import cycle

from thanos_gnn.harness.benchmarks.serve import Unsupported

def echo(seeds):
    print("a library that prints")
    return ((int(row[0]), len(row), False) for row in cycle(seeds))

def broken(seeds):
    raise RuntimeError("no such\\noperator")

def unfit(seeds):
    raise Unsupported

def fatal(seeds):
    return (os._exit(3) if row[0] == 36 else (0, 0, False) for row in seeds)
"""


def test_contenders_get_the_same_seeds_and_fail_alone(tmp_path, monkeypatch):
    (tmp_path / "factories.py").write_text(FACTORIES)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    np.save(tmp_path / "seeds.npy", np.arange(40).reshape(20, 2))

    def contender(factory, process="shared", python=sys.executable, packages=()):
        seeds = tmp_path / "seeds.npy"
        return Contender({"device": "cpu"}, Path(python), process, f"factories:{factory}", {}, seeds, packages)

    one, other = contender("echo"), contender("echo")
    rest = [
        contender("broken"),
        contender("fatal", process="own"),
        contender("unfit"),
        contender("echo", packages=("no_such_peer",)),
        contender("echo", python=tmp_path / "python"),
    ]
    before = set(psutil.Process().children())
    with lined_up([one, *rest, other]) as field:
        field.round(3, watch=True)
        field.round(3, seconds=0)
    # The warm-up took the first 16 batches.
    assert [t[1:] for t in one.turns] == [t[1:] for t in other.turns] == [(3, 32 + 34 + 36, 6), (1, 38, 2)]
    assert one.rss > 0 and one.threads == torch.get_num_threads()
    failures = ["failed: RuntimeError: no such operator", "failed with exit code 3"]
    assert [c.status for c in rest] == [*failures, UNSUPPORTED, "missing", "missing"]
    assert set(psutil.Process().children()) == before


def test_a_run_without_peers_lists_them_as_missing(tmp_path):
    given = {"scale": 0.001, "data_root": str(tmp_path)}
    assert sampling.bench_sampling(
        given, tmp_path / "peers", ["paper", "paper-loader", "links", "state"], 0.01, tmp_path
    )
    table = read_csv(tmp_path / "sampling.csv")
    ours = table[(table.library == "thanos-gnn") & (table.part != "state")]
    assert set(table[table.status == "missing"].library) == {"pyg-lib", "torch-sparse", "PyG", "DGL", "GraphBolt"}
    assert list(ours.form) == ["numba"] * 3 + ["torch"] * 3 + ["numba"] * 12
    assert list(ours.task[:12]) == [DRAW] * 6 + [DRAW_MANY] * 3 + [LOADER] * 3
    assert (ours.nodes > 196).all() and (ours.timings >= 3).all()
    targets = read_csv(tmp_path / "targets.csv").set_index("name")
    assert (targets.holds[targets.index.str.endswith("speed-up")] == "not measured").all()
    assert targets.reached["state: bytes an edge"] == pytest.approx(4.5, abs=0.01)
    assert "synthetic" in (tmp_path / "targets.md").read_text() and (tmp_path / "sampling.png").is_file()
    assert json.loads((tmp_path / "environment.json").read_text())["peers"]["DGL"] == {}


@pytest.mark.slow
def test_compiling_is_timed_with_an_empty_cache(tmp_path, capfd):
    assert sampling.bench_sampling({"scale": 0.001, "data_root": str(tmp_path)}, tmp_path, ["compile"], 1, tmp_path)
    first_batch, first_update = read_csv(tmp_path / "sampling.csv").median_ms
    assert 0 < first_batch < first_update and "compiling kernels with Numba" in capfd.readouterr().err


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
    targets = cpu_targets(
        table.assign(part="paper", task=DRAW, device="cpu", edges=1000).reindex(columns=sampling.COLUMNS)
    )
    assert [(t.reached, t.holds) for t in targets[:3]] == [(4, "yes"), (0.75, "no"), (2.5, "no")]
    assert targets[0].against == "GraphBolt (int32), 1,000 edges a batch to our 1,000, without pyg-lib"
    assert {t.holds for t in targets[3:]} == {"not measured"}


def made_up(rows, device):
    table = pd.DataFrame(rows, columns=["part", "task", "library", "policy", "median_ms"])
    return table.assign(form="best", status="ok", device=device, edges=10).reindex(columns=sampling.COLUMNS)


LOADERS = [
    ("paper-loader", LOADER, "thanos-gnn", "uniform", 1.0),
    ("paper-loader", LOADER, "thanos-gnn", "learned", 2.0),
    ("paper-loader", LOADER, "PyG", "uniform", 9.0),
    ("paper-loader", GATHER, "DGL", "uniform", 3.0),
    ("paper-loader", GATHER, "DGL", "weighted", 0.1),
]


def test_each_target_compares_like_with_like():
    rows = [
        *LOADERS,
        ("paper-loader", REUSE, "DGL", "uniform", 1.5),
        ("paper-loader", REUSE, "GraphBolt", "shared", 0.1),
        ("common-loader", LOADER, "thanos-gnn", "uniform", 6.0),
        ("common-loader", LOADER, "thanos-gnn", "shared", 4.0),
        ("common", DRAW, "thanos-gnn", "learned", 8.0),
        ("common", DRAW_MANY, "thanos-gnn", "learned", 2.0),
        ("common", DRAW, "DGL", "uniform", 4.0),
        ("links", "loader, small", "thanos-gnn", "uniform", 2.0),
        ("links", "loader, small, excluding", "thanos-gnn", "uniform", 1.0),
        ("links", "loader, small", "PyG", "uniform", 9.0),
        ("links", "loader, small", "PyG", "uniform", 5.0),
        ("links", "loader, large", "PyG", "uniform", 1.0),
        ("epoch", "epoch", "thanos-gnn", "learned", 100.0),
        ("epoch", "epoch", "DGL", "uniform", 130.0),
        ("epoch", "epoch", "DGL", "uniform", 105.0),
        ("epoch", "epoch", "GraphBolt", "uniform", 120.0),
        ("sage-epoch", "epoch", "DGL", "uniform", 1.0),
        ("typed", "loader, large", "thanos-gnn", "uniform", 2.0),
        ("typed", "loader, large", "PyG", "uniform", 3.0),
    ]
    table = made_up(rows, "cpu")
    table["nodes"] = np.where(table.policy == "shared", 60, 100)
    targets = [t for t in cpu_targets(table) if t.holds != "not measured"]
    assert {t.name.removesuffix(", speed-up"): (t.reached, t.holds) for t in targets} == {
        "common: learned over the fastest uniform peer": (0.5, "no"),
        "common: learned by sample_many over the fastest uniform peer": (2, "yes"),
        "paper-loader: uniform over the fastest uniform peer": (3, "yes"),
        "paper-loader: uniform over the fastest uniform peer that reuses its buffer": (1.5, "yes"),
        "paper-loader: learned over the fastest uniform peer": (1.5, "yes"),
        "paper-loader: learned over the fastest uniform peer that reuses its buffer": (0.75, "no"),
        "links, small: uniform over PyG's loader on the CPU": (2.5, "yes"),
        "typed, large: uniform over PyG's loader on the CPU": (1.5, "yes"),
        "common-loader: shared to our uniform, ratio of nodes": (0.6, "no"),
        "common-loader: shared over our uniform": (1.5, "yes"),
        "epoch: Thanos over the fastest uniform peer": (1.05, "no"),
    }


def test_only_a_peer_on_the_gpu_counts_there():
    table = made_up(LOADERS, "cuda:0")
    targets = gpu_targets(table)
    assert [t.holds for t in targets] == ["no"] * 2 + ["not measured"] * 8
    assert [t.reached for t in targets[:2]] == [1.5, 2000]
    table.loc[table.library == "DGL", "device"] = "cpu"
    assert gpu_targets(table)[0].reached == 4.5


def test_a_table_of_the_first_release_is_still_drawn(tmp_path):
    shutil.copy(Path(__file__).parent / "format_1" / "sampling.csv", tmp_path)
    report(tmp_path)
    targets = read_csv(tmp_path / "targets.csv")
    new = targets.name.str.contains("loader|sample_many|compiling")
    assert new.sum() == 20 and (new == (targets.holds == "not measured")).all()
    assert "3,776 edges a batch to our 3,020" in (tmp_path / "targets.md").read_text()
    assert "extrapolated" not in (tmp_path / "sampling.md").read_text()
    assert (tmp_path / "sampling.png").is_file()


@pytest.mark.parametrize(("count", "seconds", "batches"), [(5, 9e9, [8, 6, 6]), (99, 0, [4, 4, 2])])
def test_a_turn_ends_only_with_a_group(count, seconds, batches):
    stream = contenders._passes(lambda: [(2, 3)] * 10, length=10, lookahead=4)
    assert [take_turn(stream, CPU, count, seconds)[1:] for _ in batches] == [(n, 2 * n, 3 * n) for n in batches]


def test_an_epoch_is_timed_over_all_of_its_turns():
    turns = [Turn(seconds, 4, 40, 80) for seconds in (1, 9, 2, 2, 3, 3)]
    row = sampling._row(Contender({}, Path(), "", "", {}, Path(), status="ok", turns=turns), steps=8)
    assert (row["timings"], row["median_ms"], row["nodes"], row["edges"]) == (3, 6000, 10, 20)
    assert not row["extrapolated"]


def test_an_epoch_that_the_budget_cuts_short_is_extrapolated_and_marked(tmp_path):
    labels = {"task": "epoch", "library": "thanos-gnn", "form": "numba", "policy": "shared", "device": "cpu"}
    turns = [Turn(seconds, 2, 40, 80) for seconds in (1, 9, 2)]
    row = sampling._row(Contender(labels, Path(), "", "", {}, Path(), status="ok", turns=turns), steps=100)
    assert (row["timings"], row["median_ms"]) == (3, 100_000)
    sampling._store([row | {"dataset": "made up", "scale": 1, "part": "sage-epoch"}], tmp_path)
    report(tmp_path)
    assert "epoch, extrapolated" in (tmp_path / "sampling.md").read_text()


def test_the_sage_epoch_has_three_layers_and_large_batches(tmp_path, monkeypatch):
    built, build = [], contenders.build_trainer
    monkeypatch.setattr(contenders, "build_trainer", lambda *given: built.append(build(*given)) or built[-1])
    lineup = Lineup({"scale": 0.001, "data_root": str(tmp_path), "device": "cpu"}, CPU, tmp_path, tmp_path)
    everyone = lineup.epoch(EPOCHS["sage-epoch"], 100, 47)
    for contender in everyone[:3]:
        next(contenders.training(torch.arange(8).view(1, -1), **contender.arguments))
    assert [(t.sampler.learns, getattr(t.sampler, "shared", None)) for t in built] == [(0, 0), (0, 1), (1, None)]
    assert {(t.settings.model, t.sizes, t.settings.fanouts) for t in built} == {
        ("sage", (100, 256, 3, 47), (15, 10, 5))
    }
    assert {c.seeds.name for c in everyone} == {"common.npy"}
    assert {(*c.arguments["sizes"], c.arguments["fanouts"]) for c in everyone[3:]} == {(100, 256, 256, 47, (15, 10, 5))}


@pytest.mark.parametrize("factory", ["sampling_many", "loading", "training"])
def test_a_turn_draws_and_updates_just_the_batches_that_it_counts(factory, tmp_path_factory, monkeypatch):
    given = {"scale": 0.01, "data_root": str(tmp_path_factory.getbasetemp()), "device": "cpu", "backend": "numba"}
    groups, updates, sample_many = [], [], Sampler.sample_many
    monkeypatch.setattr(Sampler, "sample_many", lambda s, seeds: groups.append(len(seeds)) or sample_many(s, seeds))
    for update in (Policy.learn, Policy.learn_from):
        monkeypatch.setattr(Policy, update.__name__, lambda *a, own=update, **k: updates.append(own(*a, **k)))
    monkeypatch.setattr("thanos_gnn.harness.training.trainer._LEAST_DRAWS", 1)  # so that a short epoch draws ahead
    options = {} if factory == "training" else {"workload": "paper"}
    stream = getattr(contenders, factory)(torch.arange(20 * 256).view(20, -1), given, policy="learned", **options)
    counted = sum(take_turn(stream, CPU, 1, 0).batches for _ in range(3))
    assert len(groups) == 3 and sum(groups) == len(updates) == counted > 3


@pytest.mark.parametrize("mode", MODES)
def test_each_mode_is_the_job_that_it_is_named_for(mode, tmp_path):
    graph = Graph.from_edge_index(random_edges(90, 3000), 90)
    sampling._save(tmp_path, indptr=graph.offsets, indices=graph.indices, x=torch.ones(90, 2), y=torch.zeros(90))
    data, built = contenders._data_and_graph(Files(str(tmp_path), CPU), mode)
    assert built.edge_order is None, "PyG is told that the edges are sorted"
    assert sorted(built.edge_index().T.tolist()) == sorted(graph.edge_index().T.tolist())
    assert (len(data.edge_stores), built.times is not None) == (9 if mode == "typed" else 1, mode == "temporal")
    stream = contenders.loading_mode(torch.arange(20), {"device": "cpu"}, str(tmp_path), mode, 1, [2], "learned")
    edges = [next(stream)[1] for _ in range(20)]
    assert max(edges) == {"links": 8, "typed": 6, "temporal": 2}[mode]


def test_a_peer_that_loses_nodes_is_not_ranked():
    field = [
        Contender({"policy": policy}, Path(), "", "", {}, Path(), ("peer",), "ok", [Turn(1, 1, nodes, 0)])
        for policy, nodes in (("uniform", 100), ("shared", 45), ("uniform", 90), ("uniform", 45), ("shared", 44))
    ]
    sampling._disqualify_short_batches(field)
    assert [c.status.partition(":")[0] for c in field] == ["ok", "ok", "ok", "failed", "ok"]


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
        next(contenders.hub(torch.arange(16).view(1, -1), given, "learned", present))
    assert largest[0] == 1_000_000 > largest[1]
