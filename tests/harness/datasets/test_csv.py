import json
import threading
import unicodedata

import numpy as np
import pytest
import torch

from tests.harness.datasets.helpers import assert_same, assert_well_formed, pairs, refusal, sizes, written
from thanos_gnn.harness.datasets import load_dataset
from thanos_gnn.harness.errors import UserError

NODES = """\
id,label,split,age,score
007,café owner,train,30,0.5
NA,retired,train,50,1.25
Zoë,retired,val,60,-2.5
7,,test,45,1.125
a b,café owner,test,20,1200.5
"""
EDGES = """\
source,target
007,NA
007,NA
NA,Zoë
7,7
a b,7
"""


@pytest.fixture
def folder(tmp_path):
    return lambda nodes=NODES, edges=EDGES: written(tmp_path, nodes=nodes, edges=edges)


@pytest.fixture
def load(folder):
    return lambda nodes=NODES, edges=EDGES, **options: load_dataset(folder(nodes, edges), "unused", **options)


def test_a_clean_folder(load, capsys):
    dataset = load()
    assert_well_formed(dataset)
    assert (dataset.ids, dataset.classes) == (["007", "NA", "Zoë", "7", "a b"], ["café owner", "retired"])
    assert dataset.y.tolist() == [0, 1, 1, -1, 0]
    assert (dataset.train.tolist(), dataset.val.tolist(), dataset.test.tolist()) == ([0, 1], [2], [4])
    assert dataset.x[:, 0].tolist() == [-1, 1, 2, 0.5, -2]  # standardised on the training nodes alone
    assert pairs(dataset) == [(0, 1), (1, 0), (1, 2), (2, 1), (3, 4), (4, 3)]
    assert pairs(load(directed=True)) == [(0, 1), (1, 2), (4, 3)]
    assert not capsys.readouterr().err


def each_line(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines())


def header(change):
    return lambda text: change(text.split("\n")[0]) + text[text.index("\n") :]


SAVED = {
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs and decimal commas": lambda text: text.replace(",", "\t").replace(".", ","),
    "quoted": each_line(lambda line: ",".join(f'"{cell}"' for cell in line.split(","))),
    "quoted decimal commas": each_line(lambda line: ", ".join(f'"{c.replace(".", ",")}"' for c in line.split(","))),
    "thousands": lambda text: text.replace("1200.5", '"1,200.5"'),
    "thousands with spaces": lambda text: text.replace("1200.5", "1\u202f200.5"),
    "typeset minus": lambda text: text.replace("-", "−"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "no last line break": str.rstrip,
    "header case": header(str.upper),
    "spaces": each_line(lambda line: " " + line.replace(",", " , ") + " "),
    "no-break spaces": lambda text: text.replace("é o", "é\xa0o").replace("a b,7", "a\xa0b,7"),
    "separate accents": lambda text: text.replace("Zoë\n", unicodedata.normalize("NFD", "Zoë\n")),
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n,,\n \n"),
    "spare delimiters": each_line(lambda line: line + ",,"),
    "spare delimiters below the header": lambda text: text.replace("\n", ",\n").replace(",\n", "\n", 1),
    "title": lambda text: "My graph\n# id,label,source,target\n\n" + text,
    "comments below": lambda text: text.replace("\n", "\n# a remark\n"),
    "two exports joined": lambda text: text.replace("\nNA", "\n" + text.split("\n")[0] + "\nNA"),
    "currency": lambda text: text.replace("1200.5", '"$1,200.5"').replace("-2.5", "-$2.5").replace("0.5\n", "$0.5\n"),
    "other digits": lambda text: text.replace("50", "\uff15\uff10"),
    "sep line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "split names": lambda text: text.replace(",val,", ",Validation,").replace("train", "TRAIN"),
    "column order": each_line(lambda line: ",".join([*line.split(",")[1:], line.split(",")[0]])),
}


@pytest.mark.parametrize("change", SAVED.values(), ids=SAVED)
def test_files_as_people_save_them(load, change):
    assert_same(load(change(NODES), change(EDGES)), load())


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_block_of_text_may_end_anywhere(load, folder, end, monkeypatch):
    rows = "".join(f'{i}" nail,  "a\n""b"", c",test,{i},1.5\n# a remark\n\n' for i in range(4))
    nodes = (NODES + rows).replace("\n", end)
    expected = load(nodes)
    assert f'a{end}"b", c' in expected.classes and expected.ids[-1] == '3" nail'
    monkeypatch.setattr("thanos_gnn.harness.datasets.tables.lines._FEW_LINES", 0)
    for size in range(31, 43):
        monkeypatch.setattr("thanos_gnn.harness.datasets.tables.lines._BYTES_AT_ONCE", size)
        assert_same(load(nodes), expected)
        for last, cause in (("x,a,test,1", "this row has 4"), ('"x,a', "cannot split"), ("7,a,test,1,1", "is also on")):
            assert "line 23: " in (message := refusal(folder(nodes + last))) and cause in message


def test_a_refused_file_leaves_no_thread_reading_it(folder, monkeypatch):
    monkeypatch.setattr("thanos_gnn.harness.datasets.tables.lines._BYTES_AT_ONCE", 40)
    before = {*threading.enumerate()}
    with pytest.raises(UserError, match="line 3") as caught:  # which keeps the reader's frames alive
        load_dataset(folder(NODES.replace("1.25", "1,25") + NODES * 9), "unused")
    assert caught.value and not [thread for thread in {*threading.enumerate()} - before if not thread.daemon]


def test_a_row_without_an_end_is_refused(folder, monkeypatch):
    monkeypatch.setattr("thanos_gnn.harness.datasets.tables.lines.MOST_ROW_BYTES", 1000)
    monkeypatch.setattr("thanos_gnn.harness.datasets.tables.lines._BYTES_AT_ONCE", 100)
    assert "a row may be at most" in refusal(folder(NODES + "x" * 2000))


BAD_NODES = [
    ("50,1.25", "old,1.25", "line 3: the feature 'age' holds 'old'"),
    ("1.25", "inf", "line 3: the feature 'score' holds 'inf'"),
    ("1.25", "#DIV/0!", "line 3: the feature 'score' holds '#DIV/0!'"),
    ("1.25", "1e99", "line 3: the feature 'score' holds '1e99'"),
    ("1.25", "2024_01", "line 3: the feature 'score' holds '2024_01'"),
    ("1.25", "1.2.2024", "line 3: the feature 'score' holds '1.2.2024'"),
    ("1.25", '"1,250"', "line 3: '1,250' in the feature 'score' may be a fraction or a number of thousands"),
    ("1.25", '"1,25"', "line 5: '1.125' in the feature 'score' may be"),
    ("1.25", "1,25", "line 3: the header has 5 cells and this row has 6"),
    ("0.5\nNA", "0,5\nNA", "line 2: the header has 5 cells and this row has 6"),
    ("0.5\nNA", "0.5,\nNA", "line 2: the header has 5 cells and this row has 6"),
    (",1.25", "", "line 3: the header has 5 cells and this row has 4"),
    (",0.5", "", "line 2: the header has 5 cells and this row has 4"),
    ("Zoë", "\n\n007", "line 6: the id '007' is also on line 2"),
    ("Zoë", "", "line 4: the id is empty"),
    ("Zoë", '"Zoë', "line 4: cannot split this row"),
    ("1.25\nZoë,retired,val,60,-2.5", '"1.25\nZoë,retired,val,60,"-2.5', "line 3: cannot split this row"),
    ("retired,train,50,1.25\nZoë,retired,val", '"a\nb",train,50,1.25\n,\n,,,,\nZoë,retired,x', "line 7: the split is"),
    ("retired,val", '"two\nlines",tune', "line 4: the split is 'tune'"),
    ("retired,val", ",val", "no labelled node in its val split"),
    ("retired", "café owner", "the same label"),
    ("café owner", "", "has 2 labelled nodes"),
    ("age", "Score", "line 1: two columns are called 'score'"),
    ("age", "", "line 2: column 4 holds '30' but has no name"),
    ("age", "Unnamed: 0", "line 2: column 4 holds '30' but has no name"),
    ("label", "class", "line 1: there is no column 'label', only 'id', 'class', 'split', 'age', 'score'; name"),
    ("id,", "key,", "line 1: found 'key', 'label', 'split', 'age', 'score', but no column 'id'"),
    (",age,score", "", "line 2: the header has 3 cells and this row has 5"),
    ("id,", "1,x,train,2,3\nid,", "line 1: this row stands above the header"),
    ("1200.5\n", "1200.5\nTotal,,,205,1200.9\n", "line 7: 'Total' looks like a row of totals"),
    (NODES, "id,label,age\n", "line 1: no row follows the header"),
    (NODES, "A title\nid,label,age", "line 2: no row follows the header"),
    (NODES, "\n", "nodes.csv is empty"),
    (NODES, "id;label;age\n007;a;1.200\nNA;b;950\n", "line 2: '1.200' in the feature 'age' may be"),
]


@pytest.mark.parametrize(("old", "new", "message"), BAD_NODES)
def test_bad_nodes_are_named(folder, old, new, message):
    found = refusal(folder(nodes=NODES.replace(old, new)))
    assert message in found
    assert not message.startswith("line") or f"nodes.csv, {message}" in found


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("7,7", "7,07", "line 5: the target '07' is not an id in nodes.csv"),
        ("NA,Zoë", "\n,Zoë", "line 5: the source is empty"),
        ("7,7", "7", "line 5: the header has 2 cells and this row has 1"),
        ("7,7", "7,7,0.5", "line 5: the header has 2 cells and this row has 3"),
        ("target", "target,weight", "line 2: the header has 3 cells and this row has 2"),
        ("source,target\n007", "08", "line 1: the source '08' is not an id in nodes.csv"),
        (EDGES, "payer,payee,sum\n007,NA,3\n", "line 1: found 'payer', 'payee', 'sum'; name the two ends with"),
    ],
)
def test_bad_edges_are_named(folder, old, new, message):
    assert f"edges.csv, {message}" in refusal(folder(edges=EDGES.replace(old, new)))


@pytest.mark.parametrize(
    ("encoding", "blank_rows", "line"), [("cp1252", 0, 2), ("cp1252", 20_000, 20_002), ("utf-16", 0, 1)]
)
def test_other_encodings_are_refused(folder, encoding, blank_rows, line):
    nodes = NODES.replace("\n", "\n" * (1 + blank_rows), 1).encode(encoding)
    assert f"nodes.csv, line {line}: this is not UTF-8" in refusal(folder(nodes))


def test_wrong_paths_are_explained(folder, tmp_path):
    folder()
    assert "give the folder" in refusal(tmp_path / "nodes.csv")
    (tmp_path / "edges.csv").unlink()
    assert "has no edges.csv" in refusal(tmp_path)


@pytest.mark.parametrize("name", ["nodes.csv", "edges.csv"])
def test_a_huge_file_is_refused_unread(folder, tmp_path, name):
    folder()
    with (tmp_path / name).open("r+b") as file:
        file.truncate(2**40)  # a hole, which takes no disk
    message = refusal(tmp_path)
    (tmp_path / name).unlink()
    assert "GB of memory to load" in message


@pytest.mark.parametrize(
    ("label", "note"),
    [
        ("None", "line 5: 'None' is read as a class"),
        ("-1.0", "leave the cell empty"),
        ("Retired", "spell it 'Retired'"),
        ("retired.", "spell it 'retired'"),
        ("\uff52etired", "spell it 'retired'"),
    ],
)
def test_doubtful_labels_are_classes_and_get_a_note(load, capsys, label, note):
    assert label in load(NODES.replace("7,,", f"7,{label},")).classes
    assert note in capsys.readouterr().err


def test_labels_that_differ_by_a_sign_get_no_note(load, capsys):
    assert "retired+" in load(NODES.replace("7,,", "7,retired+,")).classes
    assert not capsys.readouterr().err


def test_no_edges_get_a_note(load, capsys):
    assert load(edges="source,target\n").graph.num_edges == 0
    assert "lists no edges" in capsys.readouterr().err


def test_several_labels(load):
    dataset = load(NODES.replace("Zoë,retired", "Zoë,retired | poet"))
    assert_well_formed(dataset)
    assert dataset.classes == ["café owner", "poet", "retired"]
    assert dataset.y.tolist() == [[1, 0, 0], [0, 0, 1], [0, 1, 1], [0, 0, 0], [1, 0, 0]]
    assert dataset.test.tolist() == [4]


def test_many_ids_keep_their_edges_and_the_seed_sets_the_split(load):
    nodes = "id,label,time,same,flag\n" + "".join(f"n{i},{i % 2},{1.7e9 + i},0.1,{i % 3 == 0}\n" for i in range(500))
    wanted = sorted({(i, (7 * i + 1) % 500) for i in range(500)})
    edges = "source target\n" + "".join(f"n{s} n{t}\n" for s, t in wanted)
    dataset = load(nodes, edges, directed=True)
    assert (pairs(dataset), sizes(dataset)) == (wanted, (300, 100, 100))
    assert (dataset.x[:, 0].diff() > 0).all()  # float32 cannot tell these times apart before the shift
    assert not dataset.x[:, 1].any()
    assert (dataset.x[:, 2] > 0).tolist() == [i % 3 == 0 for i in range(500)]
    assert_same(load(nodes, edges, directed=True), dataset)
    assert not torch.equal(load(nodes, edges, seed=1).train, dataset.train)


def test_a_schema_reads_another_graph_as_in_training(load):
    trained = load()
    schema = json.loads(json.dumps(trained.schema))
    assert_same(load(schema=schema), trained)
    other = load("Score,id,Age\n0.5,p,30\n-2.5,q,60\n", "source,target\np,q\n", schema=schema)
    assert torch.equal(other.x, trained.x[[0, 2]])
    assert (other.ids, other.classes) == (["p", "q"], trained.classes)
    assert (other.y.tolist(), sizes(other)) == ([-1, -1], (0, 0, 0))


@pytest.mark.parametrize(
    ("trained_on", "labels", "y", "count"),
    [
        ("retired", ["retired", "pilot", ""], [1, -1, -1], 1),
        ("retired", ["retired", "retired|café owner", "retired|pilot"], [1, -1, -1], 1),
        ("retired|poet", ["poet", "pilot", ""], [[0, 1, 0], [0, 0, 0], [0, 0, 0]], 1),
        ("retired|poet", ["poet|retired", "poet|pilot", ""], [[0, 1, 1], [0, 0, 0], [0, 0, 0]], 1),
    ],
)
def test_a_schema_keeps_the_classes_of_training(load, trained_on, labels, y, count):
    schema = load(NODES.replace("retired", trained_on)).schema
    nodes = "id,label,age,score\n" + "".join(f"{i},{label},1,2\n" for i, label in enumerate(labels))
    other = load(nodes, "source,target\n0,1\n", schema=schema)
    assert (other.y.tolist(), sum(sizes(other))) == (y, count)


def test_a_schema_refuses_other_features_and_formats(load, folder, tmp_path):
    schema = load().schema
    assert "needs the feature 'age'" in refusal(folder(NODES.replace("age", "years")), schema=schema)
    assert "has no feature 'rank'" in refusal(folder(NODES.replace("split", "rank")), schema=schema)
    assert "format 99" in refusal(folder(), schema=schema | {"version": 99})
    np.savez(tmp_path / "g.npz", x=np.ones((2, 3)), edge_index=[[0], [1]])
    assert "has 3 features and the model was trained on 2" in refusal(tmp_path / "g.npz", schema=schema)
