"""`predict` names the features whose size has changed since training, and no others."""

import numpy as np
import pandas as pd
import pytest

from tests.graphs import planted, planted_tables


@pytest.mark.parametrize("factor", [1000, 0.001])
def test_a_column_in_other_units_is_named(command, tmp_path, factor):
    random = np.random.default_rng(0)
    amounts, rare = random.lognormal(3, 2.5, 300), np.where(random.random(300) < 0.05, 7.0, 0)
    folder, run = planted_tables(tmp_path / "graph", amount=amounts, rare=rare, kind=["a", "b"] * 150), tmp_path / "run"
    assert command("train", "--dataset", folder, "--epochs", 1, "--hidden", 8, "--out", run)[0] == 0
    nodes = pd.read_csv(folder / "nodes.csv")

    def notes(**changed):
        nodes.assign(**changed).to_csv(tmp_path / "later.csv", index=False)
        status, _, errors = command(
            "predict", "--run", run, "--nodes", tmp_path / "later.csv", "--out", tmp_path / "out"
        )
        assert status == 0
        return [line.split("'")[1] for line in errors.splitlines() if "in training" in line]

    assert notes(amount=np.append(random.lognormal(3, 2.5, 299), 1e9)) == []
    assert notes(amount=amounts * factor, rare=rare * factor) == ["amount", "rare"]


def test_an_array_is_named_by_its_column_and_when_it_is_converted(command, small_graph, tmp_path):
    run, later = tmp_path / "run", tmp_path / "later.npz"
    assert command("train", "--dataset", small_graph, "--epochs", 1, "--hidden", 8, "--out", run)[0] == 0
    arrays = planted()
    arrays["x"][:, 5] *= 1000
    np.savez(later, **arrays)
    assert command("convert", "--dataset", later, "--like", run, "--out", tmp_path / "mapped")[0] == 0
    for graph in (later, tmp_path / "mapped"):
        errors = command("predict", "--run", run, "--dataset", graph, "--out", tmp_path / "out")[2]
        assert errors.count("in training") == errors.count("the feature in column 5 ") == 1
