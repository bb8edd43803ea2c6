"""Each experiment from the command line, on a graph that trains in a moment."""

import json
import sys

import numpy as np
import pandas as pd
import pytest

from tests.graphs import planted
from thanos_gnn.harness.experiments import accuracy, compare, corruption, csbm, regret
from thanos_gnn.harness.reporting.results import read_csv

TINY = ("--epochs", 2, "--hidden", 8, "--seeds", 2)


@pytest.fixture
def experiment(command, tmp_path):
    """Runs one to its end, and again to see that nothing is left to run. Returns its rows."""

    def run(name, *options, stem=None):
        arguments = ("experiment", name, "--out", tmp_path, *options)
        status, _, progress = command(*arguments)
        assert status == 0, progress
        path = tmp_path / name / (stem or name)
        assert "±" in path.with_suffix(".md").read_text()
        before = path.with_suffix(".csv").read_bytes()
        path.with_suffix(".png").unlink()
        assert command(*arguments)[::2] == (0, "")
        assert path.with_suffix(".csv").read_bytes() == before and path.with_suffix(".png").exists()
        return read_csv(path.with_suffix(".csv"))

    return run


def test_accuracy(experiment, small_graph):
    table = experiment("accuracy", "--dataset", small_graph, *TINY, "--lr", 0.1, "--batch-size", 64)
    assert len(table) == 10 * 2 * 2
    assert table["exact"].min() > 0.5
    vanilla = table[table["sampler"] == "vanilla"]
    assert (vanilla["exact"] == vanilla["sampled"]).all()
    assert (table["exact"] != table["sampled"]).any()


def test_accuracy_picks_the_learning_rate_within_each_split(experiment, small_graph, monkeypatch, tmp_path):
    monkeypatch.setattr(accuracy, "SAMPLERS", ["vanilla", "graphsage"])
    table = experiment("accuracy", "--dataset", small_graph, *TINY, "--exact-first-layer")
    assert set(table.groupby(["sampler", "seed"]).lr.nunique()) == {3}
    runs = table[table.sampler == "vanilla"].assign(exact_val=[3, 1, 1, 1, 1, 3])
    assert accuracy.best_rates(runs).lr.tolist() == runs.lr.iloc[[0, 5]].tolist()
    best = table.loc[(table.exact_val + table.sampled_val).groupby([table.sampler, table.seed]).idxmax()]
    shown = next(
        line for line in (tmp_path / "accuracy" / "accuracy.md").read_text().splitlines() if "| vanilla" in line
    )
    assert f"| {100 * best[best.sampler == 'vanilla'].exact.mean():.1f} ±" in shown


def test_shared_draws_read_fewer_nodes(experiment, small_graph):
    table = experiment("shared", "--dataset", small_graph, *TINY, "--fanouts", "2,2", "--batch-size", 32)
    nodes = table.groupby("sampler").feature_nodes.mean()
    assert len(table) == 4 and nodes["shared"] < nodes["graphsage"]


def test_trials_rank_the_cache_better_for_few_training_nodes(command, small_graph, tmp_path):
    assert command("experiment", "cache", "--dataset", small_graph, "--seeds", 2, "--out", tmp_path)[0] == 0
    table = read_csv(tmp_path / "cache" / "cache.csv")
    few = table[(table.training == "few") & (table.workload == "paper")]
    assert len(few) == 6 and (few.trials > few.degree).all() and "±" in (tmp_path / "cache" / "cache.md").read_text()


def test_accuracy_against_time_has_a_row_for_each_epoch(command, small_graph, tmp_path):
    assert command("experiment", "accuracy-time", "--dataset", small_graph, *TINY, "--out", tmp_path)[0] == 0
    runs = read_csv(tmp_path / "accuracy-time" / "accuracy-time.csv").groupby(["sampler", "seed"])
    assert runs.ngroups == 4 * 2 and all(run["epoch"].tolist() == [1, 2] for _, run in runs)
    assert (tmp_path / "accuracy-time" / "accuracy-time.png").exists()


def test_compare_recommends_the_fastest_of_those_that_validate_best():
    rows = [("slow", 0.9, 0.9, 9), ("tied", 0.897, 0.7, 2), ("fast", 0.89, 0.99, 1)]
    assert compare.recommended(pd.DataFrame(rows, columns=["sampler", "exact_val", "exact", "seconds"])) == "tied"


def test_only_the_normalized_reward_is_bounded_and_ignores_scale(experiment, small_graph):
    largest = experiment("rewards", "--dataset", small_graph, *TINY).groupby("sampler").max(numeric_only=True)
    assert 0.5 < largest.loc["normalized", "reward_max"] <= 1 < largest.loc["bandit", "reward_max"]
    assert largest.loc["normalized", "rescaling_change"] < 1e-5 < 100 < largest.loc["thanos", "rescaling_change"]


def test_only_vanilla_has_no_approximation_error(experiment, small_graph):
    table = experiment("approximation", "--dataset", small_graph, *TINY)
    assert sorted(set(table["epoch"])) == [0, 1, 2]
    assert ((table["error"] == 0) == (table["sampler"] == "vanilla")).all()


def test_thanos_shuns_corrupted_neighbours_and_bandit_seeks_them(experiment, small_graph, monkeypatch, tmp_path):
    monkeypatch.setattr(corruption, "MAGNITUDES", [20])
    monkeypatch.setattr(corruption, "WRONG_EDGES", [1])
    table = experiment("corruption", "--dataset", small_graph, *TINY, "--epochs", 15)
    share = table.groupby("sampler")["corrupted_share"].mean()
    assert share["graphsage"] == pytest.approx(0.1, abs=0.015)
    assert share["normalized-sharp"] < 0.06 and share["bandit"] > 0.13
    wrong, unusual = (
        read_csv(tmp_path / "corruption" / f"{name}.csv").groupby("sampler")["marked_share"].mean()
        for name in ("wrong-edges", "unusual-signal")
    )
    assert wrong["graphsage"] == pytest.approx(0.5, abs=0.02)
    assert unusual["normalized-sharp"] < unusual["graphsage"] == pytest.approx(0.1, abs=0.015)


def test_csbm(experiment, monkeypatch):
    monkeypatch.setattr(csbm, "SIGMAS", [0.1, 10.0])
    table = experiment("csbm", *TINY)
    uniform = table[table["sampler"] == "graphsage"]
    assert uniform["p_intra_scaled"].mean() == pytest.approx((1 + 10**-0.5) / 2, abs=0.04)


def test_regret(experiment, monkeypatch):
    monkeypatch.setattr(regret, "HORIZONS", [100, 400])
    share = experiment("regret").groupby("policy")[["regret", "uniform"]].sum().eval("regret / uniform")
    assert 0 < share["restarts, tuned per period"] < share["restarts"] < 1


def test_exact_first_layer(experiment, small_graph):
    table = experiment("exact-first-layer", "--dataset", small_graph, *TINY, "--batch-size", 8, stem="scores")
    rows = table[table["sampler"] == "graphsage"].groupby("first_layer")["feature_nodes"].max()
    assert rows["exact"] <= 8 * 4 < 2 * rows["exact"] < rows["sampled"]


def test_rows_are_only_counted_on_a_generated_graph(command, tmp_path):
    options = ("--dataset", "products-shaped", "--scale", 0.002, "--data-root", tmp_path, "--batch-size", 16)
    assert command("experiment", "exact-first-layer", *options, *TINY, "--out", tmp_path)[0] == 0
    folder = tmp_path / "exact-first-layer"
    rows = read_csv(folder / "feature_rows.csv").groupby("first_layer")["feature_nodes"].mean()
    assert 0.28 < rows["exact"] / rows["sampled"] < 0.4
    assert "synthetic" in (folder / "feature_rows.md").read_text() and not (folder / "scores.csv").exists()


def test_compare_runs_again_when_the_graph_has_changed(command, tmp_path):
    path = tmp_path / "$a_|b^$.npz"
    arguments = ("compare", "--dataset", path, *TINY, "--out", tmp_path)
    np.savez(path, **planted())
    status, table, _ = command(*arguments)
    assert status == 0 and "within noise" in table and "exact-first-layer" in table
    assert max(map(len, table.splitlines()[:-1])) <= 100  # the last line is a path
    assert r"\$a\_\|b^\$" in (tmp_path / "compare.md").read_text() and (tmp_path / "compare.png").exists()
    assert command(*arguments) == (0, table, "")
    flags = table.rpartition("train:")[2].rpartition("saved in")[0].replace("\\", "").split()
    assert "--sampler" in flags and command("train", "--dataset", path, *flags, "--out", tmp_path / "run")[0] == 0
    np.savez(path, **planted(seed=1))
    assert command(*arguments)[2].count("/26] ") == 26
    rows = read_csv(tmp_path / "compare.csv")
    assert len(rows) == 52 and (rows["seconds"] > rows["setup_seconds"]).all()


@pytest.mark.parametrize(
    ("arguments", "cure"),
    [
        (("csbm", "--dataset", "cora"), "leave out --dataset"),
        (("regret", "--eta", 1), "leave out --eta"),
        (("regret", "--dataset", "cora"), "leave out --dataset"),
        (("exact-first-layer", "--exact-first-layer"), "itself; leave out --exact-first-layer"),
        (("approximation", "--exact-first-layer"), "leave out --exact-first-layer"),
        (("corruption", "--exact-first-layer"), "leave out --exact-first-layer"),
    ],
)
def test_an_option_that_would_be_ignored_is_refused(command, tmp_path, arguments, cure):
    status, _, error = command("experiment", *arguments, "--out", tmp_path)
    assert status == 2 and cure in error and error.count("\n") == 1


def test_the_cluster_sampler_trains_resumes_and_predicts(command, small_graph, tmp_path):
    def losses(out, *options):
        arguments = ("--dataset", small_graph, "--sampler", "cluster", "--hidden", 8, "--partitions", 5)
        assert command("train", *arguments, "--out", tmp_path / out, *options)[0] == 0
        return [epoch["loss"] for epoch in json.loads((tmp_path / out / "metrics.json").read_text())["epochs"]]

    losses("cut", "--epochs", 1)
    assert losses("cut", "--epochs", 3, "--resume") == losses("whole", "--epochs", 3)
    assert command("predict", "--run", tmp_path / "cut")[0] == 0
    assert len((tmp_path / "cut" / "predictions.csv").read_text().splitlines()) == 301


def test_without_pymetis_only_clustergcn_is_missed(command, small_graph, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pymetis", None)
    options = "--dataset", small_graph, "--epochs", 1, "--out", tmp_path
    status, _, errors = command("train", *options, "--sampler", "cluster")
    assert status == 2 and errors.count("\n") == 1 and "needs pymetis" in errors
    status, table, notes = command("compare", *options, "--seeds", 2)
    assert status == 0 and "thanos" in table and "cluster" not in table and "needs pymetis" in notes
