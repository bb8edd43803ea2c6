"""Link prediction: what is held out stays out, and what is listed is new."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

from thanos_gnn.harness.datasets.structure import structural_features
from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.training import build_trainer, dataset_of, load_run, resolve
from thanos_gnn.harness.training.tasks import top as top_module
from thanos_gnn.sampler.support import SAMPLERS


@pytest.fixture
def edges(tmp_path):
    """Synthetic: 20 groups of 10 nodes, with repeats, reverses and loops, and no table of nodes."""
    random = np.random.default_rng(0)
    ends = random.integers(20, size=900) * 10 + random.integers(10, size=(2, 900))
    table = pd.DataFrame({"from": [f"n{i}" for i in ends[0]], "to": [f"n{i}" for i in ends[1]]})
    table.to_csv(tmp_path / "edges.csv", index=False)
    return table


def trainer_on(folder, **given):
    settings = resolve(dataset=str(folder), task="links", hidden=8, device="cpu", **given)
    return build_trainer(dataset_of(settings), settings)


def couples(ends):
    return {frozenset(pair) for pair in ends.T.tolist()}


@pytest.mark.parametrize("directed", [False, True])
def test_no_held_out_link_is_a_message_in_either_direction(edges, tmp_path, directed):
    trainer = trainer_on(tmp_path, directed=directed)
    data = trainer.dataset
    train, val, test = (couples(data.links[:, part]) for part in (data.train, data.val, data.test))
    assert couples(data.graph.edge_index()) == train and not (train & val or train & test or val & test)
    listed = {frozenset(map(data.ids.index, pair)) for pair in edges[["from", "to"]].to_numpy()}
    assert train | val | test == {pair for pair in listed if len(pair) == 2}
    assert np.array([len(val), len(test)]) / len(train | val | test) == pytest.approx([0.05, 0.1], abs=0.006)
    anchors, _, negatives = trainer.task.seeds(data.test).view(3, -1).tolist()
    known = set(map(tuple, (data.links if directed else torch.cat([data.links, data.links.flip(0)], 1)).T.tolist()))
    assert not any(one == other or (one, other) in known for one, other in zip(anchors, negatives, strict=True))
    assert not torch.equal(trainer_on(tmp_path, directed=directed, seed=1).dataset.test, data.test)


def test_features_are_made_without_the_held_out_links(edges, tmp_path):
    data = trainer_on(tmp_path).dataset
    assert np.array_equal(data.x, structural_features(data.graph, data.ids))
    assert data.graph.num_edges == 2 * len(data.train) < 2 * data.links.shape[1]


@pytest.mark.parametrize("sampler", [name for name in SAMPLERS if name != "agreement"])
@pytest.mark.parametrize("given", [{"lookahead": 1}, {"lookahead": 3, "directed": True}], ids=str)
def test_a_batch_never_holds_the_links_that_it_predicts(edges, tmp_path, sampler, given):
    trainer = trainer_on(tmp_path, sampler=sampler, batch_size=64, **given)
    batches = trainer.start_epoch(1)
    assert torch.equal(torch.cat(batches).sort().values, trainer.task.train)
    for examples, loss in zip(batches, trainer.train_on(batches), strict=True):
        messages = couples(trainer.batch.nodes[trainer.batch.edge_index])
        assert loss.isfinite() and messages and not messages & couples(trainer.dataset.links[:, examples])


def test_mrr_ranks_each_link_among_the_negatives(edges, tmp_path):
    task = trainer_on(tmp_path).task
    outputs = torch.randn(len(task.ids), 8, generator=torch.Generator().manual_seed(0))
    scores, known = task.partner(outputs) @ outputs.T, couples(task.links)
    anchors, ends, negatives = task.seeds(task.test).view(3, -1).tolist()
    ranks = [
        1 + sum(scores[a, s] > scores[a, end] for s in negatives if s != a and {a, s} not in known)
        for a, end in zip(anchors, ends, strict=True)
    ]
    assert task.score(outputs[task.seeds(task.test)], task.test, "mrr") == pytest.approx(np.mean(1 / np.array(ranks)))


both_models = pytest.mark.parametrize(
    "way", [("--epochs", 12), ("--model", "gcn", "--epochs", 6, "--lr", 0.01, "--hidden", 32)], ids=["default", "gcn"]
)


@both_models
def test_from_edges_alone_to_new_links_scored_pairs_and_vectors(way, edges, command, tmp_path, monkeypatch):
    run = tmp_path / "run"
    options = "--task", "links", *way, "--out", run
    assert command("train", "--edges", tmp_path / "edges.csv", *options)[0] == 0
    scores = json.loads((run / "metrics.json").read_text())["scores"]["test"]
    assert list(scores) == ["roc_auc", "average_precision", "mrr"] and scores["roc_auc"] > 0.9

    monkeypatch.setattr(top_module, "_SCORES_AT_ONCE", 7 * 200)
    assert command("predict", "--run", run, "--top", 2)[0] == 0
    top, trainer = pd.read_parquet(run / "predictions.parquet"), load_run(run)
    ids, logits = trainer.dataset.ids, trainer.logits()
    everything = (trainer.task.partner(logits) @ logits.T).double().sigmoid().fill_diagonal_(0)
    for pair in edges[["from", "to"]].map(ids.index).to_numpy().tolist():
        everything[pair, pair[::-1]] = 0
    best = everything.topk(2)
    listed = everything[top.source.map(ids.index).tolist(), top.target.map(ids.index).tolist()]
    assert (
        top.score.tolist() == pytest.approx(listed.tolist(), abs=1e-5)
        and not top[["source", "target"]].duplicated().any()
    )
    assert (top.source.tolist(), top["rank"].tolist()) == (np.repeat(ids, 2).tolist(), [1, 2] * len(ids))
    assert top.score.tolist() == pytest.approx(best.values.flatten().tolist(), abs=1e-5)

    asked = top[["source", "target"]].iloc[[5, 0, 5]]
    asked.to_csv(tmp_path / "pairs.csv", index=False)
    assert command("predict", "--run", run, "--pairs", tmp_path / "pairs.csv")[0] == 0
    assert pd.read_csv(run / "predictions.csv").score.tolist() == pytest.approx(top.score[[5, 0, 5]].tolist(), abs=1e-5)
    pd.testing.assert_frame_equal(pd.read_parquet(run / "previous-1" / "predictions.parquet"), top)
    (tmp_path / "pairs.csv").write_text("source,target\nn1,n2\nn1,nobody\n")
    assert "line 3: the target 'nobody'" in command("predict", "--run", run, "--pairs", tmp_path / "pairs.csv")[2]
    assert "--probabilities does not apply" in command("predict", "--run", run, "--probabilities")[2]

    assert command("predict", "--run", run, "--top", 10**9)[0] == 0
    assert len(pd.read_parquet(run / "predictions.parquet")) == (everything > 0).sum()
    assert command("embed", "--run", run)[0] == 0
    vectors = pd.read_parquet(run / "embeddings.parquet").set_index("id")
    assert vectors.index.tolist() == ids and np.array_equal(vectors, logits)

    edges[:800].to_csv(tmp_path / "later.csv", index=False)
    later = load_run(run, edges=str(tmp_path / "later.csv")).dataset
    for data in (trainer.dataset, later):
        assert couples(data.graph.edge_index()) == couples(data.links)


@both_models
def test_the_newest_nodes_are_recommended_their_own_group(way, edges, command, tmp_path):
    """Each has three links into one group, all so late that training held them out."""
    edges["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.random.default_rng(0).integers(300, size=900), "D")
    late = [(f"new{group}", f"n{10 * group + i}", pd.Timestamp("2025-01-01")) for group in range(20) for i in range(3)]
    pd.concat([edges, pd.DataFrame(late, columns=edges.columns)]).to_csv(tmp_path / "edges.csv", index=False)
    options = "--task", "links", "--time-column", "day", *way
    assert command("train", "--edges", tmp_path / "edges.csv", *options, "--out", tmp_path / "run")[0] == 0
    assert command("predict", "--run", tmp_path / "run", "--top", 3)[0] == 0
    top = pd.read_csv(tmp_path / "run" / "predictions.csv").query("source.str.startswith('new')")
    own = [
        target.removeprefix("n")[:-1] == source[3:].lstrip("0")
        for source, target in zip(top.source, top.target, strict=True)
    ]
    assert len(own) == 60 and np.mean(own) > 0.6


@pytest.mark.parametrize(
    ("text", "given", "message"),
    [
        ("1 2\n2 1\n2 3\n", {}, "links 2 pairs of nodes"),
        ("1 2\n2 3\n1 3\n", {}, "nothing to predict"),
        ("u v t\n1 2 5\n2 3 5\n3 4 6\n", {"time_column": "t"}, "2 different times"),
        ("u,v,t\n1,2,5\n2,3,\n3,4,6\n", {"time_column": "t"}, "line 3: the time 't' is missing"),
        ("1 2\n2 3\n3 4\n4 5\n", {"exact_first_layer": True}, "--exact-first-layer"),
        ("1 2\n2 3\n3 4\n4 5\n", {"model": "grarf"}, "--model grarf needs the same edges in every batch"),
        ("1 2\n2 3\n3 4\n4 5\n", {"metric": "accuracy"}, "choose roc_auc, average_precision, mrr"),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, text, given, message):
    (tmp_path / "edges.txt").write_text(text)
    with pytest.raises(UserError, match=message):
        trainer_on(tmp_path, **given)


def test_links_on_cora(command, data_root, tmp_path):
    options = "--dataset", "cora", "--data-root", data_root, "--task", "links", "--epochs", 8
    assert command("train", *options, "--out", tmp_path)[0] == 0
    assert json.loads((tmp_path / "metrics.json").read_text())["test_score"] >= 0.88
