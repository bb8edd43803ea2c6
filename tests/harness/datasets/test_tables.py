"""Tables with the user's own names, kinds of column and kinds of file."""

import gzip
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from tests.harness.datasets.helpers import assert_same, pairs, refusal, sizes, written
from tests.harness.datasets.tables import COUNT, EDGES, MIXED, NODES, notes, read, values, with_column
from thanos_gnn.harness.datasets import Layout, load_dataset
from thanos_gnn.harness.datasets.summary import summary


@pytest.mark.parametrize("suffix", [".tsv", ".txt", ".csv.gz", ".tsv.gz", ".txt.gz", ".parquet"])
def test_every_kind_of_file_gives_the_same(load, tmp_path, suffix):
    for stem, table in (("nodes", MIXED), ("edges", EDGES)):
        if suffix == ".parquet":
            table.set_axis(table.index * 3 % 41).to_parquet(tmp_path / f"{stem}{suffix}")  # stores its index
        else:
            table.to_csv(tmp_path / f"{stem}{suffix}", sep={"c": ",", "t": "\t"}[suffix[1]], index=False)
    assert_same(read(tmp_path), load(MIXED))


def test_parquet_with_floats_for_ids_lists_for_labels_and_vectors(load, tmp_path):
    vectors = np.arange(COUNT * 2.0).reshape(COUNT, 2) % 7
    nodes = {"id": NODES.id * 1.0, "label": [["a", "b"], ["b"], None, ["c"]] * 10, "v": list(vectors)}
    parquet.write_table(pa.table(nodes), tmp_path / "nodes.parquet")
    (tmp_path / "edges.parquet").mkdir()
    for part, rows in enumerate((EDGES[:9], EDGES[9:])):
        rows.to_parquet(tmp_path / "edges.parquet" / f"part-{part}.parquet", index=False)
    flat = NODES[["id"]].assign(label=["a|b", "b", "", "c"] * 10, **{"v[0]": vectors[:, 0], "v[1]": vectors[:, 1]})
    assert_same(read(tmp_path), load(flat))
    assert_same(load(flat[["id", "label"]].assign(v=[str(own.tolist()) for own in vectors])), load(flat))
    parquet.write_table(pa.table(nodes | {"v": [{"deep": 1}] * COUNT}), tmp_path / "nodes.parquet")
    assert "the column 'v' holds struct" in refusal(tmp_path) and read(tmp_path, ignore="v").multilabel


def test_the_users_own_names(load, tmp_path):
    names = {"id": "Account No", "label": "Is Fraud", "source": "Payer", "target": "Paid, to"}
    NODES.rename(columns=names).assign(secret=1.5, id=3).to_csv(tmp_path / "accounts.csv", index=False)
    EDGES.rename(columns=names).iloc[:, ::-1].to_csv(tmp_path / "payments.csv", index=False)
    layout = {"nodes": "accounts.csv", "edges": str(tmp_path / "payments.csv"), "edge_columns": 'payer,"Paid, to"'}
    layout |= {"id_column": "Account No", "label_column": "is fraud"}
    for choice in ({"features": "Age"}, {"ignore": "secret,id"}):
        assert_same(read(tmp_path, directed=True, **layout, **choice), load(directed=True))
    for option in ("features", "ignore", "categories", "label_column"):
        message = refusal(tmp_path, layout=Layout(**layout | {option: "agge"}))
        assert "no column 'agge', only 'account no'" in message and f"--{option.replace('_', '-')}" in message
    assert "cannot be a feature too" in refusal(tmp_path, layout=Layout(**layout, features="is fraud"))


@pytest.mark.parametrize("name", ["", "Unnamed: 0", "index", "level_0", "X", "...1"])
@pytest.mark.parametrize("first", [0, 1])
def test_row_numbers_are_left_out_with_a_note(load, name, first):
    numbered = (own.set_axis(own.index + first).to_csv(index_label=name) for own in (NODES, EDGES))
    dataset = load(*numbered)
    assert_same(dataset, load())
    assert "it holds row numbers" in notes(dataset)


def test_a_measurement_called_x_stays_and_an_unnamed_index_of_ids_is_read(load):
    measured = NODES.assign(x=np.arange(COUNT) * 37 % 101)[["x", "id", "label"]]
    assert load(measured).schema["features"] == ["x"]
    assert_same(load(NODES.set_index("id").rename_axis(None).to_csv()), load())


@pytest.mark.parametrize(
    "edges",
    [
        *(EDGES.set_axis(names.split(), axis=1) for names in ("from to", "id_1 id_2", "src dst", "payer payee")),
        EDGES.assign(weight=0.5, amount="$3", time="2024-01-01"),
        EDGES * 1.0,
        "# Directed graph\n" * 60 + "# FromNodeId\tToNodeId\n" + EDGES.to_csv(sep="\t", header=False, index=False),
        "% asym\n"
        + EDGES.assign(weight=1).to_csv(sep=" ", header=False, index=False).replace(" ", "  ")
        + "# the end\n",
        "node_id\tnode_id\n" + EDGES.to_csv(sep="\t", header=False, index=False),
    ],
    ids=range(9),
)
def test_edge_lists_as_they_are_published(load, edges):
    assert_same(load(edges=edges, directed=True), load(directed=True))
    assert_same(*(load(None, own, task="links", directed=True) for own in (edges, EDGES)))


def test_what_edges_carry_in_vain_is_left_out_with_a_note(load):
    edges = EDGES.assign(weight=1, time=EDGES.index, payment_id=EDGES.index * 3, split=["train", "test"] * 20)
    assert_same(found := load(edges=edges), load())
    assert all(f"left out {name!r}" in notes(found) for name in edges.columns[2:])


def test_a_first_line_that_may_be_a_header_or_an_edge_is_refused(folder, load):
    edges = "ann,bo\ncy,di\ndi,ed\ned,cy\n"
    assert "--edge-columns" in refusal(folder(None, edges), task="links")
    assert load(None, edges, task="links", edge_columns="ann,bo").ids == ["cy", "di", "ed"]
    assert load(None, edges, task="links", edge_columns="column 1,column 2").ids == ["bo", "cy", "di", "ed", "ann"]


def test_masks_are_the_split_and_no_features(load):
    rows = np.arange(COUNT)
    masks = {"train_mask": rows < 20, "val_mask": (rows >= 20) & (rows < 25), "test_mask": (rows >= 30) * 1}
    dataset = load(NODES.assign(**masks))
    assert (dataset.schema["features"], sizes(dataset), dataset.val[0]) == (["age"], (20, 5, 10), 20)
    for word in ("valid", "validation", "dev"):
        assert torch.equal(load(NODES.assign(**masks).rename(columns={"val_mask": f"{word}_mask"})).val, dataset.val)
    alone = load(NODES.assign(train_mask=rows < 20))
    assert (alone.train.tolist(), sizes(alone)) == (list(range(20)), (20, 10, 10))
    both = load(NODES.assign(train_mask=rows < 30, test_mask=rows >= 30))
    assert (sizes(both), both.test[0]) == ((24, 6, 10), 30)


def test_masks_that_overlap_or_hold_other_things_are_refused(folder):
    assert "line 2: the node is in test_mask and in another" in refusal(folder(NODES.assign(train_mask=1, test_mask=1)))
    assert "line 2: the train_mask is '7'" in refusal(folder(NODES.assign(train_mask=7)))


@pytest.mark.parametrize("word", ["\\N", "<NA>", "NULL", ".", "N/A", "nan"])
def test_words_for_no_label_are_no_class(load, word):
    nodes = with_column(["a", "b", word, "a"], "label")
    dataset = load(nodes)
    assert_same(dataset, load(with_column(["a", "b", "", "a"], "label")))
    assert "unlabelled" in notes(dataset) and "--literal-labels" in notes(dataset)
    kept = load(nodes, literal_labels=True)
    assert word in kept.classes and torch.equal(load(nodes, schema=kept.schema).y, kept.y)
    assert word in load(with_column(["a", word], "label")).classes  # nothing else could be the second class


def test_names_and_quantities_are_no_classes(folder, load):
    gephi = NODES.rename(columns={"id": "Id"}).assign(Label=[f"book {i}" for i in range(COUNT)]).drop(columns="label")
    assert "--label-column" in refusal(folder(gephi))
    assert load(gephi, label_column="age").num_classes == 13
    amounts = with_column(np.arange(COUNT) % 25 * 0.37, "label")
    assert "--task regression" in refusal(folder(amounts))
    assert "--task regression" in refusal(folder(with_column(np.arange(COUNT) * 1000, "label")))
    assert load(amounts, task="regression").y.tolist() == amounts.label.tolist()
    stars = load(with_column([0.5, 1, 1.5], "label"))
    assert stars.num_classes == 3 and "--task regression" in notes(stars)
    assert "line 2: the label 'label' holds 'a'" in refusal(folder(), task="regression")


@pytest.mark.parametrize(
    ("cells", "meant"),
    [
        (["1.108", "1.234.567", "12"], [1108, 1234567, 12]),
        (["1,108", "12,34,567", "1,234.5"], [1108, 1234567, 1234.5]),
        (["1.108", "1.234,5"], [1108, 1234.5]),
        (["1.108", "2.5"], [1.108, 2.5]),
        (["12 %", "7,5%"], [12, 7.5]),
        (["1'234.5", "+3", "1E3", ".5"], [1234.5, 3, 1000, 0.5]),
    ],
)
def test_numbers_as_people_write_them(load, cells, meant):
    assert values(load(with_column(cells)))[: len(meant)] == pytest.approx(meant, abs=2e-7 * max(meant))  # float32


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        (with_column(["1.108", "1.234.567", "2.5"]), "line 2: '1.108' in the feature 'c' may be"),
        (with_column(["1.234.567"]).assign(d="1.108"), "line 2: '1.108' in the feature 'd' may be"),
        (with_column(["$5", "€6"]), "line 2: the feature 'c' holds '$5'"),
        (with_column(["(5)", "(6)", "(7)", "8"]), "line 2: the feature 'c' holds '(5)'"),
        (with_column(["1", "2", "3+"]), "line 4: the feature 'c' holds '3+', which is not a finite float32 number; "),
        (with_column(["01/02/2024", "03/04/2024"]), "line 2: '01/02/2024' in the column 'c' may have the day or the"),
        (with_column(["2024-01-02", "2024-02-30", "2024-03-01"]), "line 3: the column 'c' holds '2024-02-30'"),
        (with_column(["13/01/2024", "01/13/2024"]), "line 3: the column 'c' holds '01/13/2024'"),
    ],
    ids=range(8),
)
def test_what_could_mean_two_things_is_refused(folder, nodes, message):
    assert message in refusal(folder(nodes))


@pytest.mark.parametrize(
    "cells",
    [
        ["1970-01-02", "1970-01-31T12:00:00", "1970-01-04 02:00:00+02:00"],
        ["2/1/1970 0:00", "31/1/1970 12:00", "4/1/1970 0:00"],
        ["01/02/70 12:00 AM", "01/31/70 12:00 PM", "01/04/70 12:00 AM"],
        ["02.01.1970 00:00:00", "31.01.1970 12:00:00", "04.01.1970 00:00:00"],
        ["2 Jan 1970 00:00", "31 Jan 1970 12:00", "4 Jan 1970 00:00"],
    ],
    ids=range(5),
)
def test_a_date_is_a_number_of_days(load, cells):
    assert values(load(with_column(cells)))[:3] == pytest.approx([1, 30.5, 3], abs=1e-4)


def test_an_option_or_the_schema_settles_whether_the_day_comes_first(load):
    doubtful = with_column(["01/02/1970", "01/03/1970"])
    assert values(load(doubtful, date_format="%m/%d/%Y"))[:2] == pytest.approx([1, 2])
    schema = load(with_column(["13/01/1970", "01/03/1970"])).schema
    assert values(load(doubtful, schema=schema))[:2] == pytest.approx([31, 59], abs=1e-4)


def test_gaps_get_the_training_mean_and_a_flag_and_text_gets_a_column_each(load):
    nodes = pd.DataFrame(
        {"id": range(100, 106), "label": list("ababab"), "split": ["train"] * 3 + ["val", "test", "test"]}
    ).assign(city=["Oslo", "Lima", "", "Oslo", "NA", "Lima"], size=["", 1, 3, "NULL", 6, "-"], void="")
    dataset = load(nodes, EDGES[3:6])
    size, no_city, no_size, lima, na, oslo = dataset.x.T.tolist()
    assert (size, no_size) == ([0, -1, 1, 0, 4, 0], [1, 0, 0, 1, 0, 1])
    assert (no_city, lima, na, oslo) == ([0, 0, 1, 0, 0, 0], [0, 1, 0, 0, 0, 1], [0, 0, 0, 0, 1, 0], [1, 0, 0, 1, 0, 0])
    assert "left out 'void': it is empty" in notes(dataset)
    later = "id,size,city\n1,,Rome\n2,3,7\n3,,Oslo\n"
    other = load(later, "source,target\n1,2\n", schema=json.loads(json.dumps(dataset.schema)))
    assert other.x.tolist() == [[0, 0, 1, 0, 0, 0], [1, 0, 0, 0, 0, 0], [0, 0, 1, 0, 0, 1]]


def test_codes_are_categories_on_request_and_stay_so(load):
    dataset = load(with_column(["01", "02", "3+"]), categories="c")
    assert dataset.x[:3, 1:].tolist() == np.eye(3).tolist()
    assert load(with_column(["02"]), schema=dataset.schema).x[0, 1:].tolist() == [0, 1, 0]


def test_names_and_giveaways_are_named(load):
    rows = np.arange(400)
    y = np.random.default_rng(0).integers(2, size=400)
    nodes = pd.DataFrame({"id": rows + 100, "label": y, "order": rows, "noise": rows * 7 % 13, "same": 1})
    nodes = nodes.assign(name=[f"n{i}" for i in rows], closed=np.where(y ^ (rows < 8), "yes", "no"), sum=y + rows / 999)
    found = notes(dataset := load(nodes.sort_values("label").assign(order=rows[::-1] % 2)))
    assert [name for name in nodes if f"{name!r} nearly equals the label" in found] == ["closed", "sum"]
    assert "left out 'name': its text" in found and "name" not in dataset.schema["features"]
    found = notes(load(nodes.assign(label=rows * 1.5 + rows % 5), task="regression"))
    assert [name for name in nodes if f"{name!r} nearly equals the label" in found] == ["order", "sum"]


def test_the_summary_says_what_was_read(load):
    dataset = load(
        MIXED.assign(name=[f"n\x1b{i}" for i in range(COUNT)], label=["a\nb", "c"] * 20), EDGES.assign(fee=1)
    )
    lines = [" ".join(line.split()) for line in summary(dataset).splitlines()]
    assert lines[0].endswith(": 40 nodes, 40 undirected edges, 8 features")
    wanted = ["id id text", "label label classes", "joined feature date", "city feature 2 categories, 10 missing"]
    assert {f"nodes.csv {line}" for line in [*wanted, "name left out"]} | {"edges.csv fee left out"} <= set(lines)
    train = int((dataset.y[dataset.train] == 0).sum())
    assert any(line.startswith(f"'a\\nb' 20 {train} ") for line in lines)
    assert any(line.startswith("split: 24 train, 8 validation, 8 test") for line in lines)


def test_nodes_without_features_get_some_that_follow_their_ids(load):
    dataset, reordered = load(NODES[["id", "label"]]), load(NODES[["id", "label"]][::-1])
    torch.testing.assert_close(reordered.x.flip(0), dataset.x)
    near, far = (float((dataset.x * dataset.x.roll(shift, 0)).mean()) for shift in (3, 20))
    assert near > 0.5 + far and "made from the graph" in notes(dataset)
    assert torch.equal(load(NODES[["id"]], schema=dataset.schema).x, dataset.x)


def test_limits_are_stated_and_held(folder, tmp_path, monkeypatch):
    many = pd.DataFrame({"id": range(20_004), "label": np.arange(20_004) // 2})
    assert "10,002 classes, past the limit of 10,000" in refusal(folder(many))
    assert "past the limit of 10,000" in refusal(folder(many.assign(label=many.label.astype(str) + "|x")))
    categories = many.assign(label=many.id % 2, shop="s" + (many.id % 1001).astype(str))
    assert "'shop' has 1,001 categories, past the limit of 1,000" in refusal(folder(categories))
    assert "past the limit of 50,000" in refusal(folder("id,label," + ",".join(f"f{i}" for i in range(50_000))))
    monkeypatch.setattr("thanos_gnn.harness.datasets.memory.available_bytes", lambda: 10**7)
    (tmp_path / "edges.txt.gz").write_bytes(gzip.compress(b"1 2\n" * 10**6) * 1000)
    assert "GB of memory to load" in refusal(tmp_path, task="links")


def test_damaged_and_doubled_files_are_refused(tmp_path):
    for name, whole in (
        ("edges.csv.gz", gzip.compress(EDGES.to_csv().encode())),
        ("edges.parquet", EDGES.to_parquet()),
    ):
        (tmp_path / name).write_bytes(whole[:-30])
        assert f"cannot read {tmp_path / name}" in refusal(tmp_path / name, task="links")
    assert "name the right one with --edges" in refusal(tmp_path, task="links")


CELLS = st.text(st.sampled_from('ab1 ,;"\n#é'), min_size=1, max_size=5).filter(lambda cell: cell == cell.strip())


@settings(max_examples=40)
@given(st.lists(CELLS, min_size=6, max_size=6, unique=True), st.sampled_from(",;\t| "), st.sampled_from([0, 1]))
def test_any_ids_that_a_csv_writer_wrote_come_back(tmp_path_factory, ids, delimiter, quoting):
    nodes = pd.DataFrame({"label": list("ababab"), "id": ids, "age": range(6)})
    edges = pd.DataFrame({"weight": 1, "source": ids[1:], "target": ids[:-1]})
    nodes, edges = (own.to_csv(index=False, sep=delimiter, quoting=quoting) for own in (nodes, edges))
    dataset = read(written(tmp_path_factory.mktemp("graph"), nodes=nodes, edges=edges), directed=True)
    assert (dataset.ids, pairs(dataset)) == (ids, [(i + 1, i) for i in range(5)])


def test_a_later_export_is_read_as_the_first_was(load):
    names = [f"n{i}" for i in range(COUNT)]
    first = with_column(["1.234.567", "1.108", "950"]).assign(zip=[100, 101] * 20, closed="", holder=names)
    trained = load(first, categories="zip")
    later = with_column(["2.500", "1.108", "950"]).assign(
        zip=[100, 101, None, 7] * 10, closed="yes", holder="n1", age=""
    )
    dataset = load(later, schema=trained.schema)
    assert values(dataset)[:3] == pytest.approx([2500, 1108, 950], abs=0.1)
    assert dataset.x[:4, 2:].tolist() == [[1, 0], [0, 1], [0, 0], [0, 0]]
    assert "10 rows have a category of 'zip' that training never saw: '7.0'" in notes(dataset)
    assert "'age' has 40 gaps" in notes(dataset)
    assert values(load(later.assign(c=["2.5", "1.108"] * 20), schema=trained.schema))[:2] == pytest.approx(
        [2.5, 1.108], abs=0.1
    )


def test_what_only_resembles_a_fault_is_kept(load):
    codes = pd.DataFrame({"id": range(100, 600), "label": [f"250.{i % 25 + 1}" for i in range(500)]})
    assert load(codes).num_classes == load(codes[:50], literal_labels=True).num_classes == 25
    assert load(codes[:50].assign(label=codes.label + ".1")).num_classes == 25
    assert load(with_column(["Nat", "Nan", "Na"], "label")).num_classes == 3
    rows = np.arange(COUNT)
    for leading in ({"Column 1": rows % 5, "Column 2": rows % 7}, {"x": rows * 100, "y": rows % 3}):
        assert load(pd.concat([pd.DataFrame(leading), NODES], axis=1)).x.shape[1] == 3
    assert load(None, "1,2\n#ml,2\n# a remark,\n%x,3\n", task="links", one_sided=True).ids == [
        "1",
        "2",
        "3",
        "%x",
        "#ml",
    ]


@pytest.mark.parametrize(
    ("nodes", "edges", "message"),
    [
        (with_column(["0|1|0", "1|0|0"], "label"), EDGES, "lists of 0 and 1"),
        (with_column(["0|1", "1|0"], "label"), EDGES, "the same label"),
        (with_column([str(np.arange(2000.0))]), EDGES, "cut short"),
        (NODES, ",,\n", "has no rows"),
        (NODES, "% only\n", "has no rows"),
        (NODES, EDGES.set_axis([0, 1], axis=1).to_csv(), "found '', '0', '1'; name the two ends"),
    ],
    ids=range(6),
)
def test_what_would_be_misread_is_refused(folder, nodes, edges, message):
    assert message in refusal(folder(nodes, edges))


PARTS = ["train", "train", "val", "test"] * 10


@pytest.mark.parametrize("name", ["fold", "Usage", "train_test"])
def test_a_column_that_names_the_parts_is_the_split_under_any_name(load, name):
    found, expected = load(with_column(PARTS, name)), load(with_column(PARTS, "split"))
    assert found.schema["features"] == ["age"] and torch.equal(found.x, expected.x)
    assert (found.val.tolist(), found.test.tolist()) == (list(range(2, COUNT, 4)), list(range(3, COUNT, 4)))
    assert torch.equal(load(with_column(["test"], name), schema=found.schema).x, found.x)
    resumed = load_dataset(found.name, "unused", schema=found.schema, refit=True)
    assert_same(resumed, found)
    assert load(with_column(PARTS, name), task="links").schema["features"] == ["age"]
    assert load(with_column(PARTS, name), categories=name).x.shape[1] == 4


def test_splits_in_other_words_and_forms(folder, load):
    rows = np.arange(COUNT)
    assert sizes(load(with_column(["Training", "VALID", "Test", "unlabeled"]))) == (10, 10, 10)
    for nodes in (
        with_column(["train"] * 30 + ["test"] * 10),
        NODES.assign(is_train=rows < 30, is_test=rows >= 30),
        NODES.assign(train=(rows < 30) * 1, test=(rows >= 30) * 1),
    ):
        assert (sizes(found := load(nodes)), found.test[0], found.x.shape[1]) == ((24, 6, 10), 30, 1)
    two = folder(NODES.assign(first=PARTS, second=PARTS[::-1]))
    assert [load_dataset(two, "unused", split=number).test[0] for number in (0, 1)] == [3, 0]
    assert "line 3: the c is 'dev'" in refusal(folder(with_column(["train", "dev", "val", "test"])))
    assert "give --ignore 'c'" in refusal(folder(with_column(["train", "test"]).assign(label=["a", "", "b", ""] * 10)))
    assert "line 2: the c is 'fit'" in refusal(folder(with_column(["fit", "val", "test"])))
    kept = with_column(["train", "bus", "test", "car"]).assign(state=["valid", "test"] * 20, is_test=rows % 2)
    assert load(kept).schema["features"] == ["age", "c", "state", "is_test"]


@pytest.mark.parametrize(
    ("word", "classes"),
    [(word, "12") for word in ("unknown", "UNKNOWN", "Unlabeled", "None", "-", "-1", "UNK", "not labelled")]
    + [("unknown", "ab")],
)
def test_people_have_their_own_words_for_no_label(load, word, classes):
    dataset = load(nodes := with_column([*classes, word, classes[0]], "label"))
    assert_same(dataset, load(with_column([*classes, "", classes[0]], "label")))
    assert f"{word!r} in 'label' is read as unlabelled, 10 times" in notes(dataset)
    kept = load(nodes, literal_labels=True)
    assert word in kept.classes and torch.equal(load(nodes, schema=kept.schema).y, kept.y)


def test_any_other_lone_word_among_numbers_is_refused(folder, load):
    nodes = with_column(["1", "2", "pending", "NA"], "label")
    assert "line 4: 'pending' is the only word in 'label'" in refusal(folder(nodes))
    kept = load(nodes, literal_labels=True)
    assert "pending" in kept.classes and torch.equal(load(nodes, schema=kept.schema).y, kept.y)
    for classes in (["1", "2", "3+"], ["1", "2", "X", "Y"], ["1", "other"]):
        assert load(with_column(classes, "label")).classes == classes


@pytest.mark.parametrize(
    ("words", "meant"),
    [
        ("dev dev", "test test"),
        ("Holdout Holdout", "test test"),
        ("dev test", "val test"),
        ("dev holdout", "val test"),
        ("val holdout", "val test"),
        ("holdout test", "val test"),
    ],
)
def test_dev_and_holdout_take_the_parts_that_are_left(load, words, meant):
    column, expected = (with_column(["train", "train", *own.split()]) for own in (words, meant))
    assert_same(found := load(column), load(expected))
    masks = load(NODES.assign(**{f"is_{word}": column.c == word for word in column.c.unique()}))
    assert torch.equal(masks.x, found.x) and torch.equal(masks.test, found.test) and found.x.shape[1] == 1


def test_a_lone_is_train_is_the_split_and_its_lookalikes_are_features(load):
    rows = np.arange(COUNT)
    found = load(NODES.assign(is_train=rows < 20, is_dev=rows % 3 == 0))
    assert (found.train.tolist(), sizes(found)) == (list(range(20)), (20, 10, 10))
    assert found.schema["features"] == ["age", "is_dev"]
    assert sizes(load(NODES.assign(is_train=rows < 20))) == (20, 10, 10)
    for cells in (["dev", "test"], ["dev", "test", "prod"], ["training", "dev", "sales"]):
        assert load(with_column(cells).assign(train=rows % 2)).schema["features"] == ["age", "c", "train"]


def test_minus_one_is_a_node_beside_other_negative_ids(load):
    assert load(None, "1,-1\n-2,3\n3,1\n", task="links").ids == ["1", "3", "-1", "-2"]


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("nodes", [None, pd.DataFrame({"id": range(140)})], ids=["alone", "with nodes"])
def test_row_numbers_without_a_header_are_not_taken_for_sources(folder, load, first, nodes):
    options, rows = {"task": "links", "directed": True}, EDGES.set_axis(EDGES.index + first)
    edges = rows.to_csv(sep=" ", header=False)
    assert "row numbers; give --edge-columns 'column 2,column 3'" in refusal(folder(nodes, edges), **options)
    assert_same(load(nodes, edges, edge_columns="column 2,column 3", **options), load(nodes, **options))
    tree = load(nodes, EDGES.assign(source=rows.index, target=EDGES.source), **options)
    assert_same(load(nodes, edges, edge_columns="column 1,column 2", **options), tree)
    for weight in (1, rows.index + 0.5):
        assert_same(load(nodes, rows.assign(target=weight).to_csv(header=False), **options), tree)


@pytest.mark.parametrize("first", [0, 1, "n"])
@pytest.mark.parametrize("with_nodes", [False, True])
def test_a_line_of_sizes_is_no_edge(load, first, with_nodes):
    ids = [f"n{i}" if first == "n" else i + first for i in range(COUNT)]
    nodes = NODES.assign(id=ids) if with_nodes else None
    edges = "".join(f"{ids[i]} {ids[i - step]}\n" for i in range(COUNT) for step in (1, 2, 3))
    found = load(nodes, "40 120\n" + edges, task="links")
    assert_same(found, load(nodes, "source target\n" + edges, task="links"))
    assert "line 1: '40', '120' is read as the numbers of nodes and edges" in notes(found)


@pytest.mark.parametrize("with_nodes", [False, True])
@pytest.mark.parametrize(
    ("sizes", "header", "edge"),
    [("40 40 120", "source target weight", "{0} {1} 1\n"), ("40 120", "source target", "{0} {1}\n{1} {0}\n")],
    ids=["as a matrix's", "each edge both ways"],
)
def test_other_lines_of_sizes_are_no_edges(load, sizes, header, edge, with_nodes):
    nodes = NODES.assign(id=range(COUNT)) if with_nodes else None
    edges = "".join(edge.format(i, (i - step) % COUNT) for i in range(COUNT) for step in (1, 2, 3))
    found = load(nodes, f"{sizes}\n{edges}", task="links")
    assert_same(found, load(nodes, f"{header}\n{edges}", task="links"))
    assert "is read as the numbers of nodes and edges" in notes(found)


def test_sizes_that_may_be_an_edge_are_refused(folder, load):
    path = "".join(f"{i} {i + 1}\n" for i in range(1, COUNT))
    assert "line 1: '40', '39' may be the numbers of" in refusal(folder(None, "40 39\n" + path), task="links")
    for edges in (path + "40 39\n", "7 39\n" + path):
        assert load(None, edges, task="links", directed=True).links.shape[1] == COUNT
    half_the_rows = "41 20\n" + path + "40 41\n"  # which do not list each edge both ways
    assert load(None, half_the_rows, task="links", directed=True).links.shape[1] == COUNT + 1


def test_signed_grades_are_classes_and_a_float_is_its_whole_number(load):
    for classes in (["-1", "0", "1"], ["-1", "-2", "2"]):
        assert load(with_column(classes, "label")).classes == classes
    assert_same(load(with_column(["1", "2", "1.0", "2.0"], "label")), load(with_column(["1", "2"], "label")))


@pytest.mark.parametrize("word", ["NA", "nan", "None", "null", "\\N", "unknown", "", "nil", "undefined", "-1", "-1.0"])
@pytest.mark.parametrize("header", ["source,target,t\n", ""])
def test_a_gap_at_an_edges_end_is_no_node(folder, load, word, header):
    rows = EDGES.assign(t=EDGES.index).to_csv(index=False, header=False).splitlines(keepends=True)
    gappy = header + "".join([*rows[:5], f"100,{word},\n", f"{word},999,0\n", *rows[5:]])
    options = {"task": "links", "time_column": "t" if header else "column 3"}
    found = load(None, gappy, **options)
    assert_same(found, load(None, header + "".join(rows), **options))
    assert f"line {6 + bool(header)}: left out 2 rows" in notes(found)
    late = refusal(folder(None, gappy + "1,2,\n"), task="links", layout=Layout(time_column=options["time_column"]))
    assert f"line {43 + bool(header)}: the time" in late


@pytest.mark.parametrize("form", ["%d/%m/%y", "%d.%m.%y", "%d-%b-%y"])
def test_a_year_of_two_digits_is_never_guessed_to_lie_ahead(folder, load, form):
    born = pd.to_datetime(["1985-05-17", "1960-01-23", "2004-02-29"])
    nodes, days = with_column(born.strftime(form)), (born - pd.Timestamp(0)).days.tolist()
    message = refusal(folder(nodes))
    assert "line 3: " in message and f"of this century or the last; give --date-format '{form} from 19" in message
    trained = load(nodes, date_format=f"{form} from 1930")
    assert values(trained)[:3] == pytest.approx(days, abs=0.01)
    assert torch.equal(load(nodes, schema=trained.schema).x, trained.x)
    assert "is read as a future date" in notes(load(nodes, date_format=form))
    young = load(with_column(born[::2].strftime(form))).schema
    assert "this century or the last" in refusal(folder(nodes), schema=young)


@pytest.mark.parametrize(
    "cells",
    [
        ["192.168.102.230", "192.168.102.231"],
        ["192.168.102.230", "10.0.0.1", "172.217.169.110"],
        ["15.1.11", "14.2.10"],
        ["15.10.11", "14.12.10"],
        ["15.1.11", "16.0", "17.04.1"],
        ["6.1.7601", "6.3.9600"],
    ],
    ids=str,
)
def test_addresses_and_versions_are_text(load, cells):
    assert load(with_column(cells)).schema["kinds"][1]["categories"] == sorted(cells)


@pytest.mark.parametrize("other", ['"1,962"', "1.962", "1\xa0962", "\uff11962"])
def test_two_spellings_of_a_number_are_not_made_two_nodes(folder, other):
    edges = f"source,target\n1,1962\n2,3\n3,{other}\n"
    assert "line 4: the ids '1962', " in refusal(folder(None, edges), task="links")


def test_ids_with_thousands_stay_as_typed_and_a_stray_among_numbers_is_named(load):
    assert load(None, "from;to\n1;1.000\n1.000;1.037\n1.037;1\n", task="links").ids == ["1", "1.000", "1.037"]
    found = load(None, EDGES.replace({105: "about 105", 109: "#REF!"}), task="links")
    assert "line 7: the ids are whole numbers but for 'about 105'" in notes(found) and "#REF!" not in found.ids


def test_a_first_edge_is_not_lost_as_a_comment(folder, load):
    edges = "1,2\n#ml,2\n2,3\n"
    assert "'#ai,1' above this line may be a comment or a row" in refusal(folder(None, "#ai,1\n" + edges), task="links")
    assert load(None, "# tag,user\n" + edges, task="links").ids == ["1", "2", "3", "#ml"]


def test_a_named_data_set_does_not_hide_a_folder_of_that_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cora").mkdir()
    written(tmp_path / "cora", nodes=NODES.to_csv(index=False), edges=EDGES.to_csv(index=False))
    assert "write ./cora for the folder" in refusal("cora") and len(read("./cora").x) == COUNT


def test_a_remark_that_every_node_has_is_no_feature(load):
    found = load(with_column(["checked"]))
    assert torch.equal(found.x, load().x) and "left out 'c': its text is the same" in notes(found)
    assert load(with_column(["checked", ""])).schema["features"] == ["age", "c"]
