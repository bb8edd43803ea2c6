"""Reading logs: two sides, times, features of edges, and labels as of a date."""

import numpy as np
import pandas as pd
import pytest
import torch

from tests.harness.datasets.tables import EDGES, NODES, notes, read, with_column
from tests.logs import movies, payments, ratings
from thanos_gnn.harness.datasets.summary import summary
from thanos_gnn.harness.errors import UserError

RATINGS, MOVIES, (LOG, LABELS) = ratings(), movies(), payments()
RATED = {"task": "links", "two_sided": True}
PAID = {"edge_columns": "payer,payee"}


@pytest.fixture
def load(tmp_path_factory):
    """Tables among the options are written to files of those names."""

    def load(edges, **options):
        folder = tmp_path_factory.mktemp("log")
        for name, table in (options | {"edges": edges}).items():
            if isinstance(table, pd.DataFrame):
                table.to_csv(folder / f"{name}.csv", index=False)
                options[name] = f"{name}.csv"
        return read(folder, **options)

    return load


def changed(table, row, **cells):
    table = table.astype(object)
    table.loc[row, [*cells]] = [*cells.values()]
    return table


def named_links(data):
    return {(data.ids[source], data.ids[target]) for source, target in data.links.T.tolist()}


@pytest.mark.parametrize("names", ["userId,movieId", "user_id,item_id", "author,paper", "Customer ID,SKU"])
def test_numbered_things_of_two_kinds_are_never_merged_unasked(load, names):
    edges = RATINGS[["userId", "movieId"]].set_axis(names.split(","), axis=1)
    with pytest.raises(UserError, match=r"share ids.*--two-sided.*--one-sided"):
        load(edges, task="links")
    data = load(edges, **RATED)
    assert (data.num_sources, data.graph.num_nodes) == (60, 140) and "60 sources, 80 targets" in summary(data)
    assert named_links(data) == set(map(tuple, edges.astype(str).to_numpy()))
    assert load(edges, task="links", one_sided=True).graph.num_nodes == 80


@pytest.mark.parametrize("names", ["source,target", "follower_id,followee_id", "from_user,to_user", "user1,user2"])
def test_ends_that_are_named_for_their_roles_are_of_one_kind(load, names):
    data = load(RATINGS[["userId", "movieId"]].set_axis(names.split(","), axis=1), task="links")
    assert data.num_sources is None and data.events is None


@pytest.mark.parametrize("has_table", [False, True])
def test_ends_that_share_no_id_are_two_sides(load, has_table):
    edges = pd.DataFrame({"source": "u" + RATINGS.userId.astype(str), "target": RATINGS.movieId})
    ids = [*map(str, edges.target.unique()), "idle", *edges.source.unique()]
    table = {"nodes": pd.DataFrame({"id": ids, "is_user": [int(id[0] == "u") for id in ids]})} if has_table else {}
    data = load(edges, task="links", **table)
    assert [id[0] == "u" for id in data.ids] == data.x[:, 0].bool().tolist() == [True] * 60 + [False] * 80
    assert named_links(data) == set(map(tuple, edges.astype(str).to_numpy()))
    assert "left out 1 nodes with no edge" in notes(data) if has_table else not data.notes


def test_each_side_has_its_own_features_and_joined_words_are_several_categories(load):
    users = pd.DataFrame({"id": range(61, 0, -1), "adult": [1] + [0] * 60})
    data = load(RATINGS, task="links", source_nodes=users, target_nodes=MOVIES)
    genres = ["Action", "Comedy", "Cult", "Drama", "Horror"]
    assert data.schema["features"] == ["source: adult", *(f"target: genres={genre}" for genre in genres)]
    assert data.ids[:2] == ["61", "60"] and data.x[:, 0].nonzero().tolist() == [[0]] and not data.x[:61, 1:6].any()
    assert np.array_equal(data.x[61:, 1:6], MOVIES.genres.str.get_dummies()[genres])
    assert named_links(data) == set(map(tuple, RATINGS[["userId", "movieId"]].astype(str).to_numpy()))

    later = changed(MOVIES, 0, genres="Western | Drama")
    again = load(RATINGS, schema=data.schema, source_nodes=users, target_nodes=later)
    assert again.x[61, 1:6].tolist() == [0, 0, 0, 1, 0] and "'Western'" in notes(again)
    with pytest.raises(UserError, match="give --source-nodes"):
        load(RATINGS, schema=data.schema, target_nodes=MOVIES)


def test_a_list_of_words_in_parquet_is_as_joined_words(load, tmp_path):
    nodes = with_column(["a|b", "b", "", "c|a"])
    nodes.assign(c=[[*filter(None, cell.split("|"))] for cell in nodes.c]).to_parquet(tmp_path / "nodes.parquet")
    assert torch.equal(load(EDGES, nodes=str(tmp_path / "nodes.parquet")).x, load(EDGES, nodes=nodes).x)


def test_one_side_may_hold_the_labels(load):
    labelled = MOVIES.assign(label=MOVIES.movieId % 2, split=["train", "train", "val", "val", "test"] * 16)
    data = load(RATINGS, target_nodes=labelled)
    assert data.y.tolist() == [-1] * 60 + labelled.label.tolist() and data.schema["sides"] == ["target"]
    assert data.test.tolist() == list(range(64, 140, 5)) and data.events is None


@pytest.mark.parametrize("directed", [False, True])
def test_for_labels_with_no_time_a_node_gets_the_means_of_its_edges(load, directed):
    edges = pd.concat([EDGES, EDGES[:7]]).assign(amount=np.arange(47) ** 2)
    data, amounts = (
        load(edges, nodes=NODES, directed=directed),
        (edges.amount - edges.amount.mean()) / edges.amount.std(ddof=0),
    )
    ends = [edges.source, edges.target] if directed else [pd.concat([edges.source, edges.target])]
    means = [pd.Series(np.resize(amounts, len(end))).groupby(end.to_numpy()).mean() for end in ends]
    np.testing.assert_allclose(data.x[:, 1:], np.column_stack(means), atol=1e-5)


@pytest.mark.parametrize(
    "name", ["time", "Timestamp", "date", "block_timestamp", "created_at", "ratedAt", "created_utc"]
)
def test_a_column_of_times_splits_the_links_unasked(load, name):
    times = pd.to_datetime(RATINGS.timestamp, unit="s") if name in ("date", "created_at") else RATINGS.timestamp
    data = load(RATINGS.drop(columns="timestamp").assign(**{name: times}), **RATED)
    first = RATINGS.astype({"userId": str, "movieId": str}).groupby(["userId", "movieId"]).timestamp.min()
    began = np.array([first[data.ids[user], data.ids[movie]] for user, movie in data.links.T.tolist()])
    assert began[data.train].max() < began[data.val].min() and began[data.val].max() < began[data.test].min()
    assert [len(data.val), len(data.test)] == pytest.approx([0.05 * len(first), 0.1 * len(first)], abs=1)
    assert data.schema["edges"]["features"] == ["rating"]


@pytest.mark.parametrize(
    ("edges", "options", "features"),
    [
        (RATINGS, {"time_column": "none"}, ["rating", "timestamp"]),
        (RATINGS, {"ignore": "timestamp"}, ["rating"]),
        (RATINGS.drop(columns="timestamp").assign(travel_time=RATINGS.index), {}, ["rating", "travel_time"]),
        (RATINGS.assign(timestamp=5), {}, ["rating"]),
    ],
)
def test_what_is_no_time(load, edges, options, features):
    schema = load(edges, **RATED, **options).schema
    assert schema["time"] is None and schema["edges"]["features"] == features


def test_unix_times_are_found_with_no_header_too(tmp_path):
    RATINGS.assign(timestamp=RATINGS.timestamp * 1000).to_csv(tmp_path / "edges.csv", header=False, index=False)
    assert read(tmp_path, **RATED).schema["time"]["column"] == "column 4"


def test_a_second_time_is_no_feature_unless_asked_for(load):
    log, options = LOG.assign(time=LOG.sent_at, sent_at=LOG.sent_at + pd.Timedelta(90, "D")), PAID | {"labels": LABELS}
    assert load(log, **options).schema["edges"]["features"] == ["amount"]
    assert load(log, features="sent_at", **options).schema["edges"]["features"] == ["sent_at"]


def test_edges_with_columns_but_no_rows_leave_the_nodes_their_own_features(load):
    data = load(EDGES.assign(weight=1)[:0], nodes=NODES)
    assert data.graph.num_edges == 0 and load(EDGES.assign(weight=EDGES.index), nodes=NODES).x.shape == (40, 2)


def test_repeats_and_fractions_of_a_second_stay_apart_in_any_order_of_rows(load):
    edges = pd.DataFrame({"source": [1, 1, 1, 2, 3, 3], "target": [2, 2, 2, 3, 4, 3], "paid": [0, 1, 0, 1, 1, 0]})
    edges["time"] = 1.7e9 + np.array([0.002, 0.001, 0.003, 1, 2, 0])
    events, shuffled = (load(rows, task="links").events for rows in (edges, edges[::-1]))
    assert events.x.flatten().tolist() == shuffled.x.flatten().tolist() == [1, 0, 0, 1, 1]
    times = torch.tensor(1.7e9 + np.array([0.001, 0.002, 0.0021, 9]))
    assert events.counts(torch.zeros(4).long(), events.until(times)).tolist() == [0, 1, 2, 3]


def test_without_a_split_the_latest_labels_are_held_out(load):
    data = load(LOG, labels=LABELS.sample(frac=1, random_state=0), **PAID)
    days = [set((data.events.asked_at[part] - 19723).tolist()) for part in (data.train, data.val, data.test)]
    assert days == [{40, 80, 120}, {160}, {200}]
    rows = zip(data.events.asked_of.tolist(), data.events.asked_at.tolist(), data.y.tolist(), strict=True)
    found = {(data.ids[node], pd.Timestamp(day, unit="D"), label) for node, day, label in rows}
    assert found == set(map(tuple, LABELS.to_numpy()))


@pytest.mark.parametrize(("dates", "sizes"), [(1, [48, 16, 16]), (2, [80, 40, 40])])
def test_labels_of_few_dates_are_split_too(load, dates, sizes):
    data = load(LOG, labels=LABELS[: 80 * dates], **PAID)
    assert [len(data.train), len(data.val), len(data.test)] == sizes
    assert data.events.asked_at[data.train].max() <= data.events.asked_at[data.val].min()


def test_labels_name_their_side_by_their_column(load):
    labels = pd.DataFrame({"movieId": range(1, 61), "time": 1.70005e9, "label": [0, 1] * 30})
    data = load(RATINGS, labels=labels, two_sided=True)
    assert data.events.asked_of.tolist() == list(range(60, 120)) and data.schema["sides"] == ["target"]
    with pytest.raises(UserError, match="line 2: '1' is an id on both sides"):
        load(RATINGS, labels=labels.rename(columns={"movieId": "id"}), two_sided=True)


_MILLISECONDS = pd.DataFrame({"userId": range(1, 61), "time": 1.70005e12, "label": [0, 1] * 30})


@pytest.mark.parametrize(
    ("edges", "options", "message"),
    [
        (changed(RATINGS, 700, timestamp="soon"), RATED, r"edges.csv, line 702: the time 'timestamp' holds 'soon'"),
        (changed(RATINGS, 3, timestamp=""), RATED, r"edges.csv, line 5: the time 'timestamp' is missing"),
        (changed(RATINGS, 3, timestamp="inf"), RATED, r"edges.csv, line 5: .* not a finite"),
        (changed(LOG, 9, sent_at="2024-13-45"), PAID | {"labels": LABELS}, r"edges.csv, line 11: .*'2024-13-45'"),
        (LOG, PAID | {"labels": changed(LABELS, 6, time="never")}, r"labels.csv, line 8: .*'never'"),
        (LOG, PAID | {"labels": changed(LABELS, 6, id="nobody")}, r"labels.csv, line 8: 'nobody' is in no edge"),
        (LOG, PAID | {"labels": LABELS.assign(time=1709251200)}, r"labels.csv, line 2: .*not a date"),
        (LOG, PAID | {"labels": LABELS.drop(columns="time")}, r"labels.csv, line 1: there is no column of times"),
        (LOG.drop(columns="sent_at"), PAID | {"labels": LABELS}, "--labels needs the time of each edge"),
        (LOG.assign(due=LOG.sent_at), PAID | {"labels": LABELS}, "any of 'sent_at', 'due'"),
        (LOG.assign(time=LOG.index % 24), PAID | {"labels": LABELS}, "any of 'time', 'sent_at'"),
        (LOG, PAID | {"labels": LABELS.assign(payee="A1")}, "any of 'id', 'payee'; name it with --id-column"),
        (LOG.assign(payee=LOG.payer), PAID | {"labels": LABELS, "one_sided": True}, "no event between two nodes"),
        (RATINGS[:0], RATED, "no event between two nodes"),
        (LOG, PAID | {"labels": LABELS, "task": "links"}, "leave out --labels"),
        (RATINGS, {"labels": _MILLISECONDS, "two_sided": True}, "far after every edge"),
        (LOG, PAID | {"labels": changed(LABELS, 6, time="2204-02-10")}, r"labels.csv, line 8: .*far after every edge"),
        *((changed(RATINGS, 3, timestamp=blank), RATED, r"line 5: .* looks like a missing one") for blank in (0, -1)),
        (changed(RATINGS, 3, timestamp=1.7e12), RATED, r"edges.csv, line 5: .* in other units than most"),
        (RATINGS, {"labels": changed(_MILLISECONDS, 1, time=1.7e9), "two_sided": True}, "line 3: .* in other units"),
        (RATINGS, RATED | {"target_nodes": MOVIES[1:]}, r"edges.csv, line \d+: the target '1' is not an id in target_"),
        (RATINGS, RATED | {"nodes": MOVIES.rename(columns={"movieId": "id"})}, "on both sides, but has one row"),
        (RATINGS, RATED | {"nodes": NODES, "target_nodes": MOVIES}, "not both"),
        (RATINGS, RATED | {"one_sided": True}, "--one-sided goes with none"),
        (RATINGS, RATED | {"ignore": "ratng"}, "there is no column 'ratng'"),
        (RATINGS, {"target_nodes": MOVIES}, "must have the column 'label'"),
    ],
)
def test_what_is_wrong_is_named(load, edges, options, message):
    with pytest.raises(UserError, match=message):
        load(edges, **options)
