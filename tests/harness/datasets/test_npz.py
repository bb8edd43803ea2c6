import zipfile

import numpy as np
import pytest
from scipy.sparse import csr_array

from tests.harness.datasets.helpers import assert_same, assert_well_formed, pairs, refusal, sizes
from thanos_gnn.harness.datasets import Layout, load_dataset

X, Y = np.arange(12.0).reshape(6, 2), np.array([0, 1, 0, 1, -1, 1])
EDGES = np.array([[0, 0, 2, 4], [1, 1, 2, 3]])
MASKS = {"train_mask": np.arange(6) < 3, "val_mask": np.arange(6) == 3, "test_mask": np.arange(6) > 3}


@pytest.fixture
def save(tmp_path):
    def write(**changes):
        arrays = {"x": X, "edge_index": EDGES, "y": Y} | changes
        np.savez_compressed(tmp_path / "graph.npz", **{k: v for k, v in arrays.items() if v is not None})
        return tmp_path / "graph.npz"

    return write


def load(path, **options):
    return load_dataset(str(path), "unused", **options)


def test_a_clean_file(save):
    dataset = load(save(**MASKS))
    assert_well_formed(dataset)
    assert (dataset.x.tolist(), dataset.y.tolist(), dataset.ids) == (X.tolist(), Y.tolist(), None)
    assert (dataset.train.tolist(), dataset.val.tolist(), dataset.test.tolist()) == ([0, 1, 2], [3], [5])
    assert pairs(dataset) == [(0, 1), (1, 0), (3, 4), (4, 3)]
    assert pairs(load(save(), directed=True)) == [(0, 1), (4, 3)]
    assert sizes(load(save())) == (3, 1, 1)


@pytest.mark.parametrize(
    "change",
    [
        {"x": np.asfortranarray(X, ">f2")},
        {"x": X.astype(np.uint8)},
        {"edge_index": EDGES.T},
        {"edge_index": EDGES.astype(np.uint64)},
        {"edge_index": EDGES.astype(float)},
        {"y": Y[:, None].astype(np.int8)},
        {"y": np.where(Y < 0, np.nan, Y)},
        {"val_mask": MASKS["val_mask"].astype(int)},
    ],
)
def test_other_types_and_layouts_give_the_same(save, change):
    assert_same(load(save(**MASKS | change)), load(save(**MASKS)))


def test_classes_keep_their_numbers_as_names(save):
    dataset = load(save(y=np.array([10**12, 3, 3, 20, 20, -1])))
    assert (dataset.classes, dataset.y.tolist()) == (["3", "20", str(10**12)], [2, 0, 0, 1, 1, -1])


def test_several_labels(save):
    dataset = load(save(y=[[1, 1], [0, 0], [0, 1], [1, 0], [-1, -1], [1, 0]], **MASKS))
    assert_well_formed(dataset)
    assert dataset.y.tolist() == [[1, 1], [0, 0], [0, 1], [1, 0], [0, 0], [1, 0]]
    assert sizes(dataset) == (3, 1, 1)


def test_a_schema_needs_no_labels(save):
    schema = load(save()).schema
    dataset = load(save(y=None), schema=schema)
    assert (dataset.classes, dataset.y.tolist(), sizes(dataset)) == (["0", "1"], [-1] * 6, (0, 0, 0))


def test_unused_arrays_get_a_note(save, capsys):
    load(save(edge_weight=np.ones(4)))
    assert "not using ['edge_weight']" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": None}, "has no array 'y'"),
        ({"x": X.astype(object)}, "x holds pickled objects"),
        ({"y": list("abcabc")}, "y holds <U1"),
        ({"x": X[:, 0]}, "x has shape [6]"),
        ({"x": np.where(X == 5, np.nan, X)}, "x[2, 1] is nan"),
        ({"x": X * 1e300}, "x[0, 1] is 1e+300"),
        ({"edge_index": EDGES + 2}, "edge_index[0, 3] is 6"),
        ({"edge_index": EDGES - 1}, "edge_index[0, 0] is -1"),
        ({"edge_index": EDGES / 2}, "edge_index[1, 0] is 0.5"),
        ({"edge_index": np.eye(6)}, "edge_index has shape [6, 6]"),
        ({"y": Y[:5]}, "y has shape [5]"),
        ({"y": Y / 2}, "y[1] is 0.5"),
        ({"y": Y * 100}, "y[4] is -100"),
        ({"y": X}, "y[1, 0] is 2.0"),
        ({"train_mask": MASKS["train_mask"]}, "has no val_mask"),
        (MASKS | {"val_mask": [3]}, "val_mask has shape [1]"),
        (MASKS | {"train_mask": np.arange(6)}, "train_mask[2] is 2"),
        (MASKS | {"test_mask": np.arange(6) > 2}, "test_mask[3] is True; that node is in another mask"),
        (MASKS | {"test_mask": np.arange(6) == 4}, "no labelled node in its test split"),
    ],
)
def test_bad_arrays_are_named(save, change, message):
    assert message in refusal(save(**change))


def test_damaged_files_are_refused(save):
    path = save()
    whole = path.read_bytes()
    for damaged in (b"", b"id,label\n", whole[:200], whole[:80] + b"oops" + whole[84:]):
        path.write_bytes(damaged)
        assert "cannot read" in refusal(path)


def test_a_huge_header_is_refused_with_the_estimate(tmp_path):
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive, archive.open("x.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (10**9, 10**4)})
    assert "needs about 40,000.0 GB" in refusal(tmp_path / "huge.npz")


def test_the_form_with_several_splits(save):
    masks = {f"{name}s": np.stack([mask, np.roll(mask, 2)]) for name, mask in MASKS.items()}
    clean = load(save(**MASKS))
    path = save(x=None, y=None, edge_index=None, node_features=X, node_labels=Y, edges=EDGES.T, **masks)
    assert_same(load(path), clean)
    assert (load(path, split=1).train.tolist(), load(path, split=1).test.tolist()) == ([2, 3], [0, 1])
    assert "has no --split 2; give one from 0 to 1" in refusal(path, split=2)
    assert load(save(**{name[:-1]: mask.T for name, mask in masks.items()}), split=1).val.tolist() == [5]


def as_parts(prefix, matrix):
    return {f"{prefix}_{part}": getattr(matrix, part) for part in ("data", "indices", "indptr", "shape")}


def test_the_form_with_sparse_matrices(save):
    clean = load(save(), directed=True)
    parts = as_parts("attr", csr_array(X)) | as_parts("adj", csr_array((np.ones(4), EDGES), (6, 6)))
    others = {"x": None, "y": None, "edge_index": None, "labels": Y, "names": np.array([{}], object)}
    assert_same(load(save(**others, **parts), directed=True), clean)
    assert "cannot read" in refusal(save(**others, **parts | {"attr_indices": parts["attr_indices"] + 10**6}))
    assert "has adj_data but no adj_indptr" in refusal(save(**others, **parts | {"adj_indptr": None}))


def test_our_own_names_win_over_the_others(save):
    assert_same(load(save(labels=1 - Y, train_masks=np.ones((2, 6)))), load(save()))


def test_each_task_takes_the_arrays_that_it_needs(save):
    assert "--task regression" in refusal(save(y=Y / 4))
    y = np.array([-1, 0.25, np.nan, 1e9 + 0.5, 3, 4])
    np.testing.assert_array_equal(load(save(y=y), task="regression").y, y)
    assert load(save(x=None)).x.shape == (6, 129)
    assert sizes(load(save(x=None, y=None, edge_index=[[0, 1, 2], [1, 2, 7]]), task="links")) == (1, 1, 1)
    assert "--label-column does not apply" in refusal(save(), layout=Layout(label_column="y"))


def test_published_files_load_as_their_named_data_sets_do(data_root):
    files = {
        "tolokers": "heterophilous/tolokers/raw/tolokers.npz",
        "amazon-computers": "amazon/Computers/raw/amazon_electronics_computers.npz",
    }
    for name, file in files.items():
        assert_same(load(data_root / file), load_dataset(name, data_root))
