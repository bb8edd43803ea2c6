"""`load_model`, with the training files gone."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch

from tests.graphs import planted, planted_tables
from thanos_gnn.harness import load_model
from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.training import train
from thanos_gnn.harness.training.convert import convert
from thanos_gnn.harness.training.predict import embed, predict

GIVEN = {"hidden": 8, "epochs": 8, "lr": 0.02, "batch_size": 32, "device": "cpu"}
WAYS = [{}, {"sampler": "agreement"}, {"task": "regression"}, {"task": "links", "epochs": 1}]


def trained(folder, way):
    """The run, with its own answers, and the tables that are then deleted."""
    graph = planted_tables(folder / "graph", colour=["red", "green", None, "red"] * 75, day="2024-02-29")
    train(GIVEN | {"dataset": graph} | way, run := folder / "run")
    predict(run), embed(run)
    frames = [pd.read_csv(graph / f"{stem}.csv") for stem in ("nodes", "edges")]
    shutil.rmtree(graph)
    return run, *frames


@pytest.mark.parametrize("way", WAYS, ids=str)
def test_it_gives_the_commands_answers(way, tmp_path):
    run, nodes, edges = trained(tmp_path, way)
    state = torch.get_rng_state()
    model = load_model(run, "cpu")
    for found, name in ((model.predict(nodes, edges), "predictions"), (model.embed(nodes, edges), "embeddings")):
        expected = pd.read_parquet(run / f"{name}.parquet")
        labels = {column: str for column in expected if not pd.api.types.is_float_dtype(expected[column])}
        pd.testing.assert_frame_equal(found.astype(labels), expected.astype(labels), atol=1e-4, check_dtype=False)
    assert not model.module.training and torch.equal(state, torch.get_rng_state())


def test_new_nodes_are_scored_and_keep_their_ids(tmp_path):
    run, nodes, edges = trained(tmp_path, {})
    model, blank = load_model(run), {f"x{place}": 0.0 for place in range(8)} | {"colour": "blue", "day": "2025-01-01"}
    nodes = pd.concat([nodes, pd.DataFrame({"id": [1000, 1001, 1002]} | blank)]).drop(columns="label")
    edges = pd.concat([edges, pd.DataFrame({"source": range(30), "target": 1000 + np.arange(30) % 3})])
    nodes["day"] = pd.to_datetime(nodes["day"])
    scored = nodes.merge(model.predict(nodes[nodes.columns[::-1]].sample(frac=1), edges, probabilities=True))
    assert scored.prediction[-3:].astype(int).tolist() == [0, 1, 2] and (scored.probability_0[-3:] > 0.5).sum() == 1
    assert (scored.prediction[:300].astype(int) == planted()["y"]).mean() > 0.9

    with pytest.raises(UserError, match="x3"):
        model.predict(nodes.drop(columns="x3"), edges)
    with pytest.raises(UserError, match="1002"):
        model.predict(nodes[:-1], edges)
    with pytest.raises(UserError, match="top does not apply"):
        model.predict(nodes, edges, top=3)


def test_a_converted_graph_gives_its_direction_and_any_column_may_be_binned(tmp_path):
    graph, columns = planted_tables(tmp_path / "graph"), {"id_column": "who"}
    nodes, edges = (pd.read_csv(graph / f"{stem}.csv") for stem in ("nodes", "edges"))
    nodes = nodes.rename(columns={"id": "who"}).assign(band=pd.cut(nodes.x0, 3))
    nodes.to_csv(graph / "nodes.csv", index=False)
    convert({"dataset": graph, "directed": True, "categories": "band"} | columns, tmp_path / "mapped")
    train(GIVEN | {"dataset": tmp_path / "mapped"}, tmp_path / "run")
    found = load_model(tmp_path / "run", **columns).predict(nodes, edges.assign(month=pd.Period("2024-01")))
    assert found.confidence.tolist() == pytest.approx(pd.read_csv(predict(tmp_path / "run")).confidence, abs=1e-4)


@pytest.mark.parametrize("as_id", ["user {}".format, int, float], ids=["text", "int", "float"])
def test_links_need_no_table_of_nodes(as_id, tmp_path):
    edges = pd.DataFrame(planted()["edge_index"].T, columns=["source", "target"]).map(as_id)
    edges.to_csv(tmp_path / "follows.csv", index=False)
    train(GIVEN | {"edges": tmp_path / "follows.csv", "task": "links", "epochs": 1}, tmp_path / "run")
    edges[:5].to_csv(tmp_path / "asked.csv", index=False)
    expected = pd.read_csv(predict(tmp_path / "run", pairs=tmp_path / "asked.csv"))
    found = load_model(tmp_path / "run").predict(None, edges, pairs=edges[:5])
    pd.testing.assert_frame_equal(found, expected, atol=1e-5, check_dtype=False)
    for given, top, cause in ((edges, -1, "top must be"), (edges, 2.5, "top must be"), (edges[:0], 1, "no nodes")):
        with pytest.raises((UserError, TypeError), match=cause):
            load_model(tmp_path / "run").predict(None, given, top=top)
