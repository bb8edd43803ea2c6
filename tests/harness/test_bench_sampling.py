import json

import pytest
import torch

from tests.graphs import random_edges
from thanos_gnn.harness.benchmarks import contenders, sampling
from thanos_gnn.harness.benchmarks.lineup import DRAW, DRAW_MANY, LOADER, Lineup
from thanos_gnn.harness.benchmarks.peers import Files
from thanos_gnn.harness.benchmarks.streams import by_clock
from thanos_gnn.harness.benchmarks.table import read_cases
from thanos_gnn.harness.benchmarks.workloads import MODES, draw_and_update, seed_batches, seeded_sampler
from thanos_gnn.harness.datasets import Dataset
from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.reporting.results import read_csv
from thanos_gnn.sampler import Graph, Sampler
from thanos_gnn.sampler.policy import Policy

CPU = torch.device("cpu")


def test_a_run_without_peers_lists_them_as_missing(tmp_path):
    given = {"scale": 0.001, "data_root": str(tmp_path)}
    assert sampling.bench_sampling(
        given, tmp_path / "peers", ["paper", "paper-loader", "links", "state"], 0.01, tmp_path
    )
    table = read_cases(tmp_path / "sampling.csv")
    ours = table[(table.library == "thanos-gnn") & (table.part != "state")]
    assert set(table[table.status == "missing"].library) == {"pyg-lib", "torch-sparse", "PyG", "DGL", "GraphBolt"}
    assert list(ours.form) == ["numba"] * 3 + ["torch"] * 3 + ["numba"] * 12
    assert list(ours.task[:12]) == [DRAW] * 6 + [DRAW_MANY] * 3 + [LOADER] * 3
    assert (ours.nodes > 196).all() and (read_csv(tmp_path / "sampling.csv").timings.dropna() >= 3).all()
    targets = read_csv(tmp_path / "targets.csv").set_index("name")
    assert (targets.holds[targets.index.str.endswith("speed-up")] == "not measured").all()
    assert targets.reached["state: bytes an edge"] == pytest.approx(4.5, abs=0.01)
    assert "synthetic" in (tmp_path / "targets.md").read_text() and (tmp_path / "sampling.png").is_file()
    assert json.loads((tmp_path / "environment.json").read_text())["peers"]["DGL"] == {}


@pytest.mark.slow
def test_compiling_is_timed_with_an_empty_cache(tmp_path, capfd):
    assert sampling.bench_sampling({"scale": 0.001, "data_root": str(tmp_path)}, tmp_path, ["compile"], 1, tmp_path)
    first_batch, first_update = read_cases(tmp_path / "sampling.csv").seconds
    assert 0 < first_batch < first_update and "compiling kernels with Numba" in capfd.readouterr().err


@pytest.mark.parametrize(("parts", "budget", "cause"), [(["papr"], 1, "no part 'papr'"), (["hub"], 0, "--budget")])
def test_bad_options_are_named(tmp_path, parts, budget, cause):
    with pytest.raises(UserError, match=cause):
        sampling.bench_sampling({}, tmp_path, parts, budget, tmp_path)


def test_growth_needs_a_generated_graph(small_graph, tmp_path):
    with pytest.raises(UserError, match="needs a generated graph"):
        sampling.bench_sampling({"dataset": str(small_graph)}, tmp_path, ["growth"], 1, tmp_path)


def test_the_targets_of_growth_and_of_an_epoch_find_their_cases(no_workers, tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "TURN_BATCHES", 2)
    given = {"scale": 0.002, "data_root": str(tmp_path)}
    assert sampling.bench_sampling(given, tmp_path / "peers", ["growth", "epoch"], 1e-6, tmp_path)
    targets = read_csv(tmp_path / "targets.csv").dropna(subset="reached")
    assert [name.partition(":")[0] for name in targets.name] == ["epoch"] * 2 + ["growth"] * 4


@pytest.mark.parametrize(("count", "seconds", "batches"), [(5, 9e9, [8, 6, 6]), (99, 0, [4, 4, 2])])
def test_a_turn_ends_only_with_a_group(count, seconds, batches):
    stream = contenders._passes(lambda: iter([(2, 3)] * 10), lookahead=4)
    assert [by_clock(stream, CPU, count, seconds)[0][1:] for _ in batches] == [(n, 2 * n, 3 * n) for n in batches]


def test_the_sage_epoch_has_three_layers_and_large_batches(tmp_path, monkeypatch):
    built, build = [], contenders.seeded_trainer
    monkeypatch.setattr(contenders, "seeded_trainer", lambda *given: built.append(build(*given)) or built[-1])
    lineup = Lineup({"scale": 0.001, "data_root": str(tmp_path), "device": "cpu"}, CPU, tmp_path, tmp_path, 100, 47)
    everyone = lineup.epoch("sage-epoch")
    for case in everyone[:3]:
        next(case.job(torch.arange(8).view(1, -1)))
    assert [(t.sampler.learns, getattr(t.sampler, "shared", None)) for t in built] == [(0, 0), (0, 1), (1, None)]
    sizes = {(t.model.in_channels, t.model.hidden_channels, t.model.num_layers, t.model.out_channels) for t in built}
    assert sizes == {(100, 256, 3, 47)}
    assert {(t.settings.model, t.settings.fanouts) for t in built} == {("sage", (15, 10, 5))}
    assert {c.seeds.name for c in everyone} == {"common.npy"}
    assert {(*c.job.keywords["sizes"], c.job.keywords["fanouts"]) for c in everyone[3:]} == {
        (100, 256, 256, 47, (15, 10, 5))
    }


@pytest.mark.parametrize("factory", ["sampling_many", "loading", "training"])
def test_a_turn_draws_and_updates_just_the_batches_that_it_counts(factory, tmp_path_factory, monkeypatch):
    given = {"scale": 0.01, "data_root": str(tmp_path_factory.getbasetemp()), "device": "cpu", "backend": "numba"}
    groups, updates, many = [], [], Sampler.sample_many
    monkeypatch.setattr(Sampler, "sample_many", lambda s, seeds, **k: groups.append(len(seeds)) or many(s, seeds, **k))
    for update in (Policy.learn, Policy.learn_from):
        monkeypatch.setattr(Policy, update.__name__, lambda *a, real=update, **k: updates.append(real(*a, **k)))
    monkeypatch.setattr("thanos_gnn.harness.training.trainer._LEAST_DRAWS", 1)  # so that a short epoch draws ahead
    options = {} if factory == "training" else {"workload": "paper"}
    stream = getattr(contenders, factory)(torch.arange(20 * 256).view(20, -1), given, policy="learned", **options)
    counted = sum(by_clock(stream, CPU, 1, 0)[0].amount for _ in range(3))
    assert len(groups) == 3 and sum(groups) == len(updates) == counted > 3


@pytest.mark.parametrize("mode", MODES)
def test_each_mode_is_the_job_that_it_is_named_for(mode, tmp_path):
    graph = Graph.from_edge_index(random_edges(90, 3000), 90)
    nodes = torch.arange(90)
    dataset = Dataset("random", graph, torch.ones(90, 2), 0 * nodes, nodes, nodes, nodes, ["0"], None, True, {})
    Lineup({}, CPU, tmp_path, folder := tmp_path / "graph", 2, 1).save(dataset, with_graph=True)
    assert Graph.open(folder).fingerprint == graph.fingerprint
    data, built = contenders._data_and_graph(Files(str(folder), CPU), mode)
    assert built.edge_order is None, "PyG is told that the edges are sorted"
    assert sorted(built.edge_index().T.tolist()) == sorted(graph.edge_index().T.tolist())
    assert (len(data.edge_stores), built.times is not None) == (9 if mode == "typed" else 1, mode == "temporal")
    stream = contenders.loading_mode(
        torch.arange(20), {"device": "cpu"}, str(folder), mode, 1, [2], "learned", lookahead=1
    )
    edges = [next(stream)[1] for _ in range(20)]
    assert max(edges) == {"links": 8, "typed": 6, "temporal": 2}[mode]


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
