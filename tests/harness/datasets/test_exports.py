"""Tables as other programs write them: Spark's parts, R's, NumPy's, Matrix Market and JODIE's."""

import gzip
import io
import resource
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet
from scipy import sparse
from scipy.io import mmwrite

from tests.harness.datasets.helpers import assert_same, pairs, refusal, written
from tests.harness.datasets.tables import COUNT, EDGES, MIXED, NODES, read
from thanos_gnn.harness.datasets import Layout, load_dataset
from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.training import build_trainer, dataset_of, resolve
from thanos_gnn.harness.training.convert import convert


def write_parts(path, parts, suffix=".parquet", header=True):
    path.mkdir(parents=True)
    for hidden in ("_SUCCESS", ".part-0.crc"):
        (path / hidden).write_bytes(b"\xff")
    for number, rows in enumerate(parts):
        file = path / f"part-{number:05}{suffix.removeprefix('bare parquet')}"
        if "parquet" in suffix:
            rows.to_parquet(file, index=False)
        else:
            rows.to_csv(file, index=False, header=header)


@pytest.mark.parametrize("name", ["{}", "{}.csv"])
@pytest.mark.parametrize("suffix", [".snappy.parquet", "bare parquet", ".csv", ".csv.gz", ""])
def test_a_folder_of_parts_is_one_table(load, tmp_path, name, suffix):
    write_parts(tmp_path / name.format("nodes"), [MIXED[:0], MIXED[:7], MIXED[7:].iloc[:, ::-1]], suffix)
    write_parts(tmp_path / name.format("edges"), [EDGES[:0], EDGES[:7], EDGES[7:]], suffix, header=False)
    assert_same(read(tmp_path, directed=True), load(MIXED, directed=True))


@pytest.mark.parametrize("suffix", [".parquet", ".csv"])
@pytest.mark.parametrize("first", ["missing", None, np.nan])
def test_parts_have_the_union_of_their_columns(load, tmp_path, suffix, first):
    late, whole = ["city", "income", "joined"], MIXED.astype({"city": object})
    whole.loc[:9, late] = None
    top = whole[:10].drop(columns=late) if first == "missing" else whole[:10].assign(**dict.fromkeys(late, first))
    write_parts(tmp_path / "tables" / "nodes", [top, whole[10:].astype({"age": float})], suffix)
    found = read(written(tmp_path / "tables", edges=EDGES.to_csv(index=False)))
    assert_same(found, load(whole[["id", "label", *found.schema["features"]]]))
    assert sorted(found.schema["features"]) == sorted(["age", "active", *late])
    assert convert({"dataset": str(tmp_path / "tables")}, tmp_path / "mapped").checksums == found.checksums


@pytest.mark.parametrize("suffix", [".parquet", ".csv"])
def test_a_part_that_names_the_ends_otherwise_is_refused(tmp_path, suffix):
    write_parts(tmp_path / "edges", [EDGES[:20], EDGES[20:].set_axis(["src", "dst"], axis=1)], suffix)
    assert f"part-00001{suffix} has no column 'source'" in refusal(tmp_path, task="links")


@pytest.mark.parametrize("kind", [pa.binary(), pa.string_view()], ids=str)
def test_splits_and_addresses_are_found_in_parquets_other_kinds_of_text(load, tmp_path, kind):
    texts = {"fold": ["train", "train", "val", "test"] * 10, "ip": ["192.168.102.230", "192.168.102.231"] * 20}
    if kind == pa.string_view():
        pytest.importorskip("pyarrow", minversion="21", reason="an older pyarrow may not write it")
    (root := tmp_path / "tables").mkdir()
    written(root, edges=EDGES.to_csv(index=False))
    columns = NODES.to_dict("list") | {name: pa.array(cells, kind) for name, cells in texts.items()}
    parquet.write_table(pa.table(columns), root / "nodes.parquet")
    assert_same(found := read(root), load(NODES.assign(**texts)))
    assert found.schema["features"] == ["age", "ip"]


def test_pythons_none_beside_true_and_false_is_no_label(load):
    found = load(NODES.assign(label=["True", "False", "None", "True"] * 10))
    assert found.classes == ["False", "True"] and (found.y == -1).sum() == 10


def test_parts_of_numbers_and_of_text_make_a_column_of_text(load, tmp_path):
    write_parts(tmp_path / "nodes", [NODES[:7], NODES[7:].astype(str)])
    assert_same(read(written(tmp_path, edges=EDGES.to_csv(index=False))), load())
    NODES[:1].assign(age=[[1, 2]]).to_parquet(tmp_path / "nodes" / "part-9.parquet")
    assert "part-9.parquet, header: the column 'age' holds list" in refusal(tmp_path)


def test_folders_on_the_way_to_a_part_are_columns(load, tmp_path):
    root, nodes = tmp_path / "day=1", NODES.assign(city=["Los Olmos"] * 20 + [None] * 20)
    root.mkdir()
    nodes.to_parquet(root / "nodes", partition_cols=["city"], index=False)
    assert_same(read(written(root, edges=EDGES.to_csv(index=False))), load(nodes))


def test_a_header_of_the_users_own_is_no_edge_in_any_part(load, tmp_path):
    edges = EDGES.set_axis(["payer", "payee"], axis=1)
    write_parts(tmp_path / "edges", [edges[:7], edges[7:]], ".csv")
    assert_same(read(tmp_path, task="links"), load(None, task="links"))


def test_faults_in_parts_are_named(tmp_path):
    write_parts(parts := tmp_path / "edges", [EDGES[:7], EDGES[7:].replace(110, 7)], ".csv")
    written(tmp_path, nodes=NODES.to_csv(index=False))
    assert "edges, part-00001.csv, line 5: the source '7' is not an id" in refusal(tmp_path)
    (parts / "part-00001.csv").write_text("100,101\n")
    assert "begin differently" in refusal(tmp_path)
    (parts / "README.md").write_text("two words\n")
    assert "README.md and" in refusal(tmp_path)


def test_more_parts_than_a_process_may_have_open_files_convert(tmp_path):
    write_parts(tmp_path / "tables" / "edges", [EDGES] * 300, ".csv")
    written(tmp_path / "tables", nodes=NODES.to_csv(index=False))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        assert convert({"dataset": str(tmp_path / "tables")}, tmp_path / "mapped").graph.num_edges == 2 * COUNT
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_names_in_capitals(load, tmp_path):
    for name, table in (("NODES.CSV.GZ", NODES), ("EDGES.CSV.GZ", EDGES)):
        (tmp_path / name).write_bytes(gzip.compress(table.to_csv(index=False).encode()))
    assert_same(read(tmp_path), load())


def as_r_writes(table, delimiter=" ", quoting=2, first=1):
    rows = table.set_axis((table.index + first).astype(str))
    return rows.to_csv(sep=delimiter, quoting=quoting, index_label=False)


@pytest.mark.parametrize("form", [{}, {"delimiter": "\t"}, {"first": 77}, {"delimiter": ",", "quoting": 0}], ids=str)
def test_rs_row_names_have_no_name_in_the_header(load, form):
    for names in (["source", "target"], ["V1", "V2"]):
        edges = as_r_writes(EDGES.set_axis(names, axis=1), **form)
        assert_same(load(as_r_writes(NODES, **form), edges, directed=True), load(directed=True))


def test_cells_that_shifted_are_no_row_names(folder):
    weighted = "source,target\n" + EDGES.assign(weight=101).to_csv(index=False, header=False)
    quoted = as_r_writes(EDGES).replace('"2"', '"1"')
    for edges in (weighted, quoted):
        assert "the header has 2 cells and this row has 3" in refusal(folder(edges=edges))


def test_rs_row_names_may_be_the_ids(load):
    assert_same(load(as_r_writes(NODES.drop(columns="id"), first=100)), load())


@pytest.mark.parametrize("form", ["%.2e", "%.18e"])
def test_ids_with_an_exponent_are_whole_numbers(load, form):
    np.savetxt(edges := io.StringIO(), EDGES, form)
    assert_same(load(edges=edges.getvalue(), directed=True), load(directed=True))
    assert_same(load(None, edges.getvalue(), task="links"), load(None, task="links"))
    assert pairs(load(NODES.assign(id=[form % own for own in NODES.id]))) == pairs(load())


def test_only_an_exact_exponent_is_a_number(folder, load):
    found = load(None, "source,target\n1e+05,100000\n1e5,1.5e+00\n1.0e+00,1\n1,1e5\n1,1e+05\n", task="links")
    assert found.ids == ["1", "1e5", "100000", "1.5e+00"]
    rounded = "source,target\n100,101\n101,1.23457e+06\n"
    assert "line 3: the id '1.23457e+06' was rounded" in refusal(folder(None, rounded), task="links")
    assert "'1.23457e+06' is not an id" in refusal(folder(NODES.replace(139, 1234570), rounded))


def matrix_market(matrix, **options):
    mmwrite(file := io.BytesIO(), matrix, **options)
    return file.getvalue()


RING = sparse.coo_array((np.ones(COUNT), (EDGES.source - 100, EDGES.target - 100)), (COUNT + 2, COUNT + 2))
RING_PAIRS = sorted(zip(RING.row.tolist(), RING.col.tolist(), strict=True))


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("edges.mtx", matrix_market(RING, field="pattern")),
        ("edges.txt", matrix_market(RING * 2.5)),
        ("edges.mtx", matrix_market(RING.toarray())),
        ("edges.mtx", b"\xef\xbb\xbf" + matrix_market(RING)[1:].replace(b"\n", b"\r\n")),
        ("edges.mtx.gz", gzip.compress(matrix_market(RING))),
    ],
    ids=range(5),
)
def test_a_matrix_market_file_has_its_size_in_nodes_and_its_entries_as_edges(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    found = read(tmp_path, task="links", directed=True)
    assert found.ids == [str(row + 1) for row in range(COUNT + 2)]
    assert [*map(tuple, found.links.T.tolist())] == RING_PAIRS
    named = NODES.reindex(range(COUNT + 2)).assign(id=lambda rows: [f"gene {99 - row}" for row in rows.index])
    for nodes in (NODES.assign(id=NODES.index), NODES.assign(id=NODES.index + 1), named):
        written(tmp_path, nodes=nodes.to_csv(index=False))
        assert pairs(read(tmp_path, directed=True)) == RING_PAIRS


def test_a_symmetric_matrix_has_both_directions(tmp_path):
    (tmp_path / "graph.mtx").write_bytes(matrix_market(RING + RING.T, symmetry="symmetric"))
    assert read(tmp_path / "graph.mtx", task="links", directed=True).links.shape == (2, 2 * COUNT)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("3 4 1\n1 2\n", "3 rows and 4 columns"),
        ("3 3 2\n1 2\n", "cannot read"),
        ("3 3 1\n1 2\n2 3\n", "cannot read"),
        ("3 3 1\n0 2\n", "cannot read"),
        ("", "cannot read"),
        (f"3 3 {10**13}\n1 2\n", "GB of memory"),
        (f"{10**13} {10**13} 1\n1 2\n", "GB of memory"),
    ],
)
def test_a_matrix_that_is_no_graph_is_refused(tmp_path, body, message):
    (tmp_path / "edges.mtx").write_text(f"%%MatrixMarket matrix coordinate pattern general\n{body}")
    assert message in refusal(tmp_path, task="links")


def jodie(edges, width):
    rows = (f"{user},{item},{time}.0,0{',-0.17' * width}\n" for time, (user, item) in enumerate(edges.to_numpy()))
    return "user_id,item_id,timestamp,state_label,comma_separated_list_of_features\n" + "".join(rows)


@pytest.mark.parametrize("width", [1, 2, 172])
def test_jodies_last_name_stands_for_many_cells(folder, load, width):
    options = {"task": "links", "two_sided": True}
    expected = load(None, EDGES.assign(timestamp=EDGES.index), **options)
    for named in ("", "user_id,item_id"):
        assert_same(load(None, jodie(EDGES, width), edge_columns=named, **options), expected)
    assert expected.ids == [*map(str, NODES.id)] * 2 and expected.links.shape == (2, COUNT)


@pytest.mark.parametrize("sides", ["one_sided", "two_sided"])
def test_pairs_are_read_as_the_edges_were(folder, tmp_path, sides):
    path = folder(None, jodie(EDGES, 2) + "100,NA,0,0,1,1\n-1,100,0,0,1,1\n100.0,137,0,0,1,1\n")
    settings = resolve(dataset=path, task="links", hidden=8, device="cpu", **{sides: True})
    trainer = build_trainer(dataset_of(settings), settings)
    logits = trainer.logits()

    def scored(file):
        found = trainer.task.predictions(logits, pairs=file)
        return list(zip(found["source"], found["target"], strict=True))

    expected = [(str(user), str(item)) for user, item in EDGES.to_numpy()]
    assert scored(Path(path, "edges.csv")) == [*expected, expected[0]]
    for header in ("source,target", "user_id,item_id"):
        (asked := tmp_path / "pairs.csv").write_text(f"{header}\n100,137\n")
        assert scored(asked) == expected[:1]
    asked.write_text("user_id,item_id\n100,7\n")
    with pytest.raises(UserError, match="line 2: the target '7' is not an id"):
        scored(asked)


def test_a_list_in_the_last_cells_gives_features_and_decimal_commas_do_not(folder, load):
    wide = NODES[["id", "label"]].assign(**{"features[0]": NODES.age, "features[1]": NODES.age % 3})
    rows = wide.to_csv(index=False, header=False)
    assert_same(load("id,label,features\n" + rows), load(wide))
    assert_same(load("id,label,features\n" + rows, ignore="features"), load(NODES[["id", "label"]]))
    assert "the header has 3 cells and this row has 4" in refusal(folder("id,label,score\n" + rows))


def test_paths_may_be_text_or_not(folder, load):
    path = folder()
    layout = Layout(edges=Layout(edges="edges.csv").file(path, "edges"))
    assert_same(load_dataset(path, "unused", layout=layout), load())
