"""Training on events: nothing later is seen, lists hold targets, and new nodes are served."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import ndcg_score

from tests.launch import torchrun
from tests.logs import START, movies, payments, ratings
from thanos_gnn.harness import load_model
from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.training import build_trainer, dataset_of, load_run, resolve, train
from thanos_gnn.harness.training.checkpoint import Checkpoint
from thanos_gnn.harness.training.tasks import top
from thanos_gnn.sampler.support import SAMPLERS

RATINGS, (LOG, LABELS) = ratings(), payments()
RATED = {"task": "links", "two_sided": True, "batch_size": 128}
PAID = {"edges": LOG, "labels": LABELS, "edge_columns": "payer,payee", "foresight": 1.0}
QUICK = {"temporal_strategy": "last", "epochs": 2, "hidden": 8}
KINDS = {"links": RATED | {"edges": RATINGS}, "labels": PAID}
both_kinds = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


def written(folder, given):
    """The options, with each table among them in a file."""
    given = {"device": "cpu"} | given
    for name, table in given.items():
        if isinstance(table, pd.DataFrame):
            table.to_csv(path := folder / f"{name}.csv", index=False)
            given[name] = str(path)
    return given


def trainer_on(folder, given):
    settings = resolve(**written(folder, {"model": "residual", "sampler": "uniform", "hidden": 8} | given))
    return build_trainer(dataset_of(settings), settings)


def run_of(folder, given):
    return train(written(folder, given), folder / "run")


@both_kinds
@pytest.mark.parametrize(
    "way",
    [
        *({"sampler": name} for name in SAMPLERS if name != "agreement"),
        *({"temporal_strategy": "last", "lookahead": 3}, {"model": "gcn"}, {"model": "gat", "sampler": "thanos"}),
    ],
    ids=str,
)
def test_every_draw_holds_only_earlier_edges(tmp_path, kind, way):
    trainer = trainer_on(tmp_path, kind | way)
    batches, events = trainer.start_epoch(1)[:3], trainer.events
    for examples, loss in zip(batches, trainer.train_on(batches), strict=False):
        batch = trainer.batch
        seeds, times = batch.groups[batch.edge_index[1]], events.times[events.graph.times[batch.arms] // 2]
        own = seeds < len(asked := events.asked_at[examples].repeat(trainer.task.seeds_each))
        assert loss.isfinite() and own.any() and (times[own] < asked[seeds[own]]).all()
        assert times.max() < events.asked_at[trainer.task.val].min()


@pytest.mark.parametrize("directed", [False, True])
def test_without_times_no_example_sees_its_own_pair_or_a_held_out_one(tmp_path, directed):
    edges = pd.concat([LOG, LOG.rename(columns={"payer": "payee", "payee": "payer"})]).drop(columns="sent_at")
    trainer = trainer_on(
        tmp_path, {"edges": edges, "edge_columns": "payer,payee", "task": "links", "directed": directed}
    )
    data, task = trainer.dataset, trainer.task
    held_out = set(map(frozenset, data.links[:, torch.cat([data.val, data.test])].T.tolist()))
    trainer.start_epoch(1)
    for examples in (data.train[:100], data.val, data.test):
        batch = trainer.sampler.sample(task.seeds(examples), until=trainer.events.until(task.times(examples)))
        seen = [*map(frozenset, batch.nodes[batch.edge_index].T.tolist())]
        own = map(frozenset, data.links[:, examples[batch.groups[batch.edge_index[1]] % len(examples)]].T.tolist())
        assert seen and held_out.isdisjoint(seen) and all(map(frozenset.__ne__, seen, own))


def test_the_network_reads_features_direction_age_and_earlier_edges(tmp_path):
    trainer, asked = trainer_on(tmp_path, PAID | {"fanouts": (3,), "temporal_strategy": "last"}), []
    trainer.model.register_forward_pre_hook(lambda _, *inputs: asked.append(inputs), with_kwargs=True)
    trainer.logits_of(torch.tensor([85]))
    ((x, batch), options), (account, then, _) = asked[0], LABELS.loc[85]
    earlier = LOG[((LOG.payer == account) | (LOG.payee == account)) & (LOG.sent_at < then)].sort_values("sent_at")
    edges, schema = earlier[-3:], trainer.dataset.schema
    assert batch.degrees[0] == len(earlier) > 3 and x[0, -1] == pytest.approx(np.log1p(len(earlier)) / 2 - 1)
    assert batch.scale.tolist() == pytest.approx([len(earlier) / 3] * 3)
    amounts = (edges.amount - schema["edges"]["mean"][0]) / schema["edges"]["std"][0]
    ages = np.log1p((then - edges.sent_at) / pd.Timedelta(1, "D") / schema["time"]["unit"]) / 3 - 1
    expected = np.column_stack([amounts, np.where(edges.payee == account, 1, -1), ages])
    np.testing.assert_allclose(options["edge_attr"], expected, atol=1e-5)


@pytest.mark.parametrize("strategy", ["last", "uniform"])
@pytest.mark.parametrize("task", ["classes", "regression"])
def test_predictions_for_a_date_ignore_all_that_follows(command, tmp_path, strategy, task):
    run_of(tmp_path, PAID | QUICK | {"temporal_strategy": strategy, "task": task, "fanouts": (3, 2)})
    (tmp_path / "labels.csv").unlink()
    is_later = LOG.sent_at >= (then := START + pd.Timedelta(30, "D"))
    other = payments(seed=1)[0].assign(payer=lambda log: "0" + log.payer, sent_at=then)

    def predicted(log, at="2024-01-31"):
        log.to_csv(tmp_path / "now.csv", index=False)
        asked = ["--probabilities"] * (task == "classes")
        options = "--edges", tmp_path / "now.csv", "--out", tmp_path / "now", "--at", at, *asked
        assert command("predict", "--run", tmp_path / "run", *options)[0] == 0
        return pd.read_parquet(tmp_path / "now" / "predictions.parquet").set_index("id").iloc[:, -1]

    whole = predicted(LOG)
    for log in (LOG[~is_later], pd.concat([other, LOG[~is_later][::-1]])):
        pd.testing.assert_series_equal(predicted(log)[whole.index], whole, check_exact=True)
    assert len(whole) == 80 and (predicted(LOG, "2024-05-01T12:00") != whole).mean() > 0.9
    assert "--at must be a date" in command("predict", "--run", tmp_path / "run", "--at", 1709251200)[2]
    assert "before every edge" in command("predict", "--run", tmp_path / "run", "--at", "2004-01-01")[2]


def test_labels_that_only_later_edges_reveal_score_at_chance(tmp_path):
    """Forty days on, the same labels are easy: `test_readme.py` has that."""
    log, labels = payments(300, 9000)
    labels = labels.assign(time=labels.time - pd.Timedelta(40, "D"))[300:]
    metrics = run_of(tmp_path, PAID | {"edges": log, "labels": labels, "temporal_strategy": "last", "epochs": 10})
    assert metrics["test_score"] == pytest.approx(0.5, abs=0.1)
    assert metrics["baselines"]["trees"]["test"]["roc_auc"] == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("given", [{}, {"directed": True, "ignore": "timestamp"}], ids=["timed", "directed"])
def test_random_purchases_score_at_chance(tmp_path, given):
    """The shop grows, so that many items are new when they are bought."""
    log = ratings(300, 500, 8000, taste=0)
    if not given:
        log = log.sort_values("timestamp").assign(userId=lambda log: log.userId + np.arange(8000) // 4)
    scores = run_of(tmp_path, RATED | QUICK | {"edges": log, "hidden": 16} | given)["scores"]["test"]
    assert scores["roc_auc"] == pytest.approx(0.5, abs=0.05)
    assert given or (scores["cold_share"] > 0.1 and scores["cold_roc_auc"] == pytest.approx(0.5, abs=0.1))


def test_links_to_new_nodes_are_counted_and_scored_apart(command, tmp_path):
    log = RATINGS.sort_values("timestamp", ignore_index=True)
    log.loc[790:880, "movieId"] = np.arange(1000, 1091)
    trainer = trainer_on(tmp_path, RATED | {"edges": log})
    task, ids, (outputs,) = trainer.task, trainer.dataset.ids, trainer.logits_of(trainer.task.test)
    _, ends, negatives = task.seeds(task.test).view(3, -1)
    is_new = torch.tensor([int(ids[end]) >= 1000 for end in ends])
    assert torch.equal(trainer.events.first_times[negatives] >= trainer.dataset.seen_at[task.test], is_new)

    outputs = torch.ones_like(outputs)
    outputs[len(ends) : 2 * len(ends)] = torch.where(is_new, 0, 2)[:, None]
    scores = task.scores(outputs, task.test)
    assert (scores["roc_auc"], scores["cold_roc_auc"], scores["cold_share"]) == (1, 0, is_new.double().mean())
    printed = command("inspect", "--edges", tmp_path / "edges.csv", "--task", "links", "--two-sided")[1]
    assert f"{is_new.sum()} test links have an end with no earlier edge" in printed


def test_recall_and_ndcg_rank_all_targets_that_were_not_seen(tmp_path):
    task = trainer_on(tmp_path, KINDS["links"]).task
    (nodes, times), began = task.scored(task.test), task.events.asked_at
    outputs = torch.randn(len(nodes), 8, generator=torch.Generator().manual_seed(0))
    more, start = slice(3 * len(task.test), None), began[task.test].min()
    sources, scores = nodes[more][:-80], outputs[more][:-80] @ outputs[-80:].T
    assert torch.equal(sources, task.links[0, task.test].unique()) and (times[more] == start).all()
    made = torch.full((140, 140), torch.inf, dtype=torch.float64).index_put_(tuple(task.links), began)[sources, 60:]
    wanted, scores = (made >= start) & made.isfinite(), scores.masked_fill(made < start, -1e9)
    recall = (wanted.gather(1, scores.topk(10).indices).sum(1) / wanted.sum(1)).mean().item()
    found = task.scores(outputs, task.test)
    assert [found["recall@10"], found["ndcg@10"]] == pytest.approx([recall, ndcg_score(wanted, scores, k=10)])


@pytest.mark.parametrize(("width", "count"), [(0, 3), (5, 9), (64, 3), (1000, 10), (1000, 40)])
def test_the_top_of_each_row_is_that_of_the_whole_product(monkeypatch, width, count):
    monkeypatch.setattr(top, "_SCORES_AT_ONCE", 7 * width)
    torch.manual_seed(0)
    rows, columns, is_out = torch.randn(30, 4), torch.randn(width, 4), torch.rand(30, width) < 0.3
    values, places = top.top_columns(rows, columns, is_out.flatten().nonzero().flatten(), count)
    expected = (rows @ columns.T).masked_fill(is_out, -torch.inf).topk(min(count, width))
    torch.testing.assert_close(values, expected.values)
    assert torch.equal(places[values.isfinite()], expected.indices[values.isfinite()])


def test_users_and_items_that_training_never_saw_are_served_from_their_neighbours(tmp_path, capsys):
    run_of(tmp_path, KINDS["links"] | {"temporal_strategy": "last", "epochs": 25})
    new_users = [(-4 - taste, 1 + (taste + 4 * movie)) for taste in range(4) for movie in range(6)]
    new_movies = [(1 + taste + 4 * user, 1001 + taste) for taste in range(4) for user in range(6)]
    later = pd.DataFrame(new_users + new_movies, columns=["userId", "movieId"]).assign(rating=3, timestamp=1.8e9)
    model, log = load_model(tmp_path / "run"), pd.concat([later, RATINGS])
    listed = model.predict(None, log, top=5)
    assert set(listed.source) == set(log.userId) and set(listed.target) <= set(log.movieId)
    assert listed.merge(log, left_on=["source", "target"], right_on=["userId", "movieId"]).empty
    newcomers = listed[listed.source < 0]
    assert ((newcomers.target - 1) % 4 == -newcomers.source % 4).mean() > 0.8

    pairs = pd.DataFrame(
        [(user, movie) for user in range(25, 61) for movie in range(1001, 1005)], columns=log.columns[:2]
    )
    scores = model.predict(None, log, pairs=pairs).pivot(index="source", columns="target", values="score")
    assert ((scores.idxmax(axis=1) - scores.index) % 4 == 0).mean() > 0.6

    pd.testing.assert_frame_equal(model.predict(None, log, top=99, at=1.75e9), model.predict(None, RATINGS, top=99))
    with pytest.raises(UserError, match="far after every edge"):
        model.predict(None, log, at=1.75e12)
    assert "none of these ids" not in capsys.readouterr().err
    assert len(model.predict(None, RATINGS.assign(userId=-RATINGS.userId - 1, movieId=RATINGS.movieId + 100))) == 600
    assert "none of these ids" in capsys.readouterr().err


def test_links_are_not_predicted_for_a_time_that_the_vectors_have_passed(command, tmp_path):
    run_of(tmp_path, KINDS["links"] | QUICK)
    data = trainer_on(tmp_path, KINDS["links"]).dataset
    latest = data.events.asked_at[data.train].max().item()
    assert f"up to {latest:.17g}, and would" in command("predict", "--run", tmp_path / "run", "--at", latest)[2]
    assert command("predict", "--run", tmp_path / "run", "--at", latest + 1)[0] == 0
    others = RATINGS.assign(userId=-RATINGS.userId, movieId=-RATINGS.movieId)
    assert len(load_model(tmp_path / "run").predict(None, others, at=latest)) == 600


def test_a_model_with_a_table_for_a_side_scores_dataframes_as_files(command, tmp_path):
    run_of(tmp_path, KINDS["links"] | QUICK | {"target_nodes": movies(84)})
    model = load_model(tmp_path / "run")
    for name, answer in (("predict", model.predict), ("embed", model.embed)):
        assert command(name, "--run", tmp_path / "run")[0] == 0
        found = answer((None, movies(84)), RATINGS)
        stored = pd.read_parquet(next((tmp_path / "run").glob(f"{name}*.parquet")))
        pd.testing.assert_frame_equal(found, stored.astype(found.dtypes))
    with pytest.raises(TypeError, match="nodes must be a pair"):
        model.predict(movies(), RATINGS)
    assert found.side.tolist() == ["source"] * 60 + ["target"] * 84 and found.id.dtype == np.int64


@pytest.mark.parametrize(("model", "width"), [("residual", 8), ("gcn", 8)])
def test_only_the_labelled_side_is_predicted_and_both_have_vectors(tmp_path, model, width):
    labels = pd.DataFrame({"movieId": range(1, 81), "time": 1.70005e9, "label": [0, 1] * 40})
    run_of(tmp_path, QUICK | {"edges": RATINGS, "labels": labels, "two_sided": True, "model": model})
    loaded = load_model(tmp_path / "run")
    assert loaded.predict(None, RATINGS).id.tolist() == list(range(1, 81))
    assert loaded.embed(None, RATINGS, at=1.70005e9).shape == (140, 2 + width)


@both_kinds
def test_a_resumed_run_and_a_converted_log_give_the_same_model(command, tmp_path, kind):
    given = written(tmp_path, kind | QUICK | {"lr_decay": 1.0, "patience": 0})
    train(given, tmp_path / "whole")
    train(given | {"epochs": 1}, tmp_path / "resumed")
    train({"epochs": 2}, tmp_path / "resumed", resume=True)
    reading = {name: given.pop(name) for name in ("edges", "labels", "edge_columns", "two_sided") if name in given}
    flags = [f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}") for name, value in reading.items()]
    assert command("convert", *flags, "--task", given.get("task", "classes"), "--out", tmp_path / "big")[0] == 0
    train(given | {"dataset": str(tmp_path / "big")}, tmp_path / "mapped")
    for run in ("resumed", "mapped"):
        weights = (Checkpoint.load(tmp_path / name).trainer["model"] for name in ("whole", run))
        torch.testing.assert_close(*weights, atol=0, rtol=0)
        assert torch.equal(load_run(tmp_path / run).logits(), load_run(tmp_path / "whole").logits())


def test_validation_chooses_between_the_latest_neighbours_and_uniform_ones(command, tmp_path):
    """A label is the direction of the very last payment, and a draw has one edge."""
    last = pd.concat([LOG.assign(id=LOG[end]) for end in ("payer", "payee")]).sort_values("sent_at")
    last = pd.merge_asof(LABELS.astype({"time": last.sent_at.dtype}), last, left_on="time", right_on="sent_at", by="id")
    labels = LABELS.assign(label=(last.id == last.payee).astype(int))
    metrics = run_of(tmp_path, PAID | {"labels": labels, "fanouts": (1,), "batch_size": 16, "hidden": 8, "epochs": 3})
    assert metrics["settings"]["temporal_strategy"] == "last"


def test_foresight_asks_what_follows_and_knows_nothing_of_held_out_times(tmp_path):
    trainer = trainer_on(tmp_path, PAID)
    foresight, examples, data = trainer.foresight, trainer.task.train, trainer.dataset
    trainer.start_epoch(1)
    log = LOG.assign(day=(LOG.sent_at - pd.Timestamp(0)) / pd.Timedelta(1, "D"))
    known = np.sort(log.day[log.day < data.events.asked_at[data.val].min().item()])
    horizon, expected = known[-1] - known[int(0.8 * len(known)) - 1], []
    for node, then in zip(foresight.nodes[examples], foresight.times[examples].tolist(), strict=True):
        own = log[(log.payer == data.ids[node]) | (log.payee == data.ids[node])]
        assert own.day.min() < then <= known[int(0.8 * len(known))]
        soon = own[own.day.between(then, min(then + horizon, known[-1]))]
        for end in ("payer", "payee"):
            amounts = soon.amount[soon[end] == data.ids[node]]
            expected += [len(amounts) > 0, (amounts > 900).any(), False]
    assert foresight.answers(examples).flatten().tolist() == expected and 0.2 < np.mean(expected[1::3]) < 0.8


def test_foresight_has_a_future_among_few_times_and_reads_only_a_busy_nodes_next_events(tmp_path):
    """Two accounts, in three months. Only the last rows of the third are large."""
    log = pd.DataFrame({"payer": "A0", "payee": "A1", "time": np.arange(600) // 200, "amount": np.arange(600) >= 590})
    labels = pd.DataFrame({"id": "A0", "time": np.arange(9) / 4 + 1.5, "label": np.arange(9) % 2})
    trainer = trainer_on(tmp_path, PAID | {"edges": log.astype({"amount": int}), "labels": labels})
    trainer.start_epoch(1)
    answers = trainer.foresight.answers(trainer.task.train).view(-1, 2, 3).sum(1)
    assert answers.tolist() == [[1, 0, 0]] * len(answers)


@pytest.mark.parametrize(("given", "name"), [({"foresight": 0}, "dated-last"), ({}, "foresight-last 0")])
def test_trials_leave_out_what_was_given(tmp_path, capsys, given, name):
    run_of(tmp_path, {"edges": LOG, "labels": LABELS, "edge_columns": "payer,payee", "fanouts": (1,)} | QUICK | given)
    printed = capsys.readouterr().err
    assert name in printed and "-uniform" not in printed and ("in trials" in printed) != bool(given)


def test_a_log_with_no_time_to_foresee_trains_on_its_labels_alone(tmp_path):
    trainer = trainer_on(
        tmp_path, PAID | {"edges": LOG.assign(sent_at=LOG.sent_at.where(LOG.sent_at > LABELS.time.max(), START))}
    )
    assert trainer.foresight is None and trainer.step(trainer.start_epoch(1)[0]).isfinite()


def test_validation_drops_foresight_where_it_would_drown_the_labels(tmp_path):
    """The labels follow from features that say nothing of the events."""
    nodes = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 12))).add_prefix("x").rename("A{}".format)
    labels = LABELS.assign(label=nodes.sum(axis=1)[LABELS.id].to_numpy())
    given = {"edges": LOG, "edge_columns": "payer,payee", "nodes": nodes.reset_index(names="id"), "labels": labels}
    settings = run_of(tmp_path, given | QUICK | {"task": "regression", "fanouts": (2,)})["settings"]
    assert settings["foresight"] == 0


def test_compare_tries_the_samplers_that_go_with_events(command, tmp_path):
    options = "--edges", written(tmp_path, KINDS["links"])["edges"], "--task", "links", "--two-sided", "--epochs", 1
    status, output, errors = command("compare", *options, "--seeds", 2, "--hidden", 4, "--out", tmp_path / "out")
    assert status == 0, errors
    table = pd.read_csv(tmp_path / "out/compare.csv")
    assert "popularity" in output and {"graphsage", "thanos"} < set(table.sampler)
    assert "test roc_auc" in output and "exact" not in output and (table.exact - table.sampled).abs().max() < 0.1


@pytest.mark.parametrize("given", [{"history": True}, {"model": "grarf"}, {"sampler": "agreement"}], ids=str)
def test_what_would_see_the_future_is_refused(tmp_path, given):
    with pytest.raises(UserError, match=r"cannot go with dated labels|dated labels.* needs"):
        run_of(tmp_path, PAID | given)


def test_options_for_events_are_refused_elsewhere(command, small_graph, tmp_path):
    options = "--dataset", small_graph, "--epochs", 1, "--out", tmp_path / "run"
    assert "needs edges with times" in command("train", *options, "--temporal-strategy", "last")[2]
    assert "needs labels as of a date" in command("train", *options, "--foresight", 1)[2]
    assert command("train", *options)[0] == 0
    assert "--at needs a run whose edges have times" in command("predict", "--run", tmp_path / "run", "--at", 5)[2]


@both_kinds
@pytest.mark.gpu
@pytest.mark.slow
def test_a_gpu_draws_and_scores_as_the_cpu_does(tmp_path, kind):
    metrics = run_of(tmp_path, kind | QUICK | {"device": "cuda", "epochs": 1, "fanouts": (3,)})
    assert metrics["backend"] == "triton"
    on_gpu, on_cpu = (load_run(tmp_path / "run", device=device) for device in ("cuda", "cpu"))
    torch.testing.assert_close(on_gpu.logits().cpu(), on_cpu.logits(), atol=1e-4, rtol=1e-4)
    assert on_gpu.task.predictions(on_gpu.logits().cpu()).keys() == on_cpu.task.predictions(on_cpu.logits()).keys()


@both_kinds
@pytest.mark.slow
def test_two_ranks_train_one_model(tmp_path, kind):
    given = written(tmp_path, kind | {"temporal_strategy": "last", "epochs": 12, "batch_size": 32})
    flags = [f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}") for name, value in given.items()]
    torchrun("-m", "thanos_gnn.harness", "train", *flags, "--out", tmp_path / "run")
    assert json.loads(Path(tmp_path, "run/metrics.json").read_text())["test_score"] > 0.75
