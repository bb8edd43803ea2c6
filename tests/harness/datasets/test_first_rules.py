"""Files that mean something else today still mean to a run of format 2 what they meant when it was trained."""

import json
from pathlib import Path

import pytest

from tests.harness.datasets.tables import EDGES, NODES, with_column
from thanos_gnn.harness.datasets import Layout, load_dataset

READINGS = Path(__file__).parents[1] / "format_2" / "readings.json"
"""For each case, the `reading` that the release of format 2 gave."""

_PARTS = ["train", "train", "val", "test"]
_BORN = ["17/05/85", "23/01/60", "28/02/04", "19/03/99"] * 10
_MATRIX = "%%MatrixMarket matrix coordinate real general\n200 200 40\n"
CASES = {
    "parts as a feature": ({"nodes.csv": with_column(_PARTS)}, {}),
    "parts left out": ({"nodes.csv": with_column(_PARTS)}, {"features": "age"}),
    "masks": ({"nodes.csv": NODES.assign(is_train=NODES.index < 30, is_test=NODES.index >= 30)}, {}),
    "labels": ({"nodes.csv": with_column(["1", "2", "unknown", "1.0", "-1"], "label")}, {}),
    "births": ({"nodes.csv": with_column(_BORN)}, {}),
    "addresses": ({"nodes.csv": with_column(["192.168.102.230", "192.168.102.231"])}, {}),
    "versions": ({"nodes.csv": with_column(["15.1.11", "14.2.10"])}, {}),
    "parts": ({"nodes.parquet/0.parquet": NODES[:9], "nodes.parquet/1.parquet": NODES[9:].assign(late=1)}, {}),
    "keys": ({f"nodes.parquet/day=0{day}/0.parquet": NODES[day::2] for day in (0, 1)}, {"categories": "day"}),
    "gaps": ({"edges.csv": EDGES.replace({105: "NA", 109: "None"})}, {}),
    "more gaps": ({"edges.csv": EDGES.replace({105: "nil", 109: "-1"})}, {}),
    "row numbers": ({"edges.csv": EDGES.to_csv(header=False)}, {}),
    "sizes": ({"edges.csv": "200 40\n" + EDGES.to_csv(sep=" ", header=False, index=False)}, {}),
    "words": ({"nodes.csv": with_column(["1", "2", "UNK", "other"], "label")}, {}),
    "dev": ({"nodes.csv": with_column(["train", "dev"]).assign(is_train=NODES.index < 30)}, {}),
    "exponents": ({"edges.csv": EDGES.map("{:.2e}".format)}, {}),
    "items": ({"edges.csv": EDGES.set_axis(["user_id", "item_id"], axis=1)}, {"edge_columns": "user_id,item_id"}),
    "times": ({"edges.csv": EDGES.assign(at=_BORN)}, {"time_column": "at"}),
    "matrix": ({"edges.txt": _MATRIX + EDGES.assign(value=1).to_csv(sep=" ", header=False, index=False)}, {}),
}


def reading(case, folder, **options):
    files, layout = CASES[case]
    task = "links" if all(name.startswith("edges") for name in files) else "classes"
    for name, table in (files if task == "links" else files | {"edges.csv": EDGES}).items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".parquet"):
            table.to_parquet(path, index=False)
        else:
            path.write_text(table if isinstance(table, str) else table.to_csv(index=False))
    dataset = load_dataset(str(folder), "unused", task=task, layout=Layout(**layout), **options)
    checksums = {part: dataset.checksums[part] for part in ("edges", "labels", "split")}
    return {"schema": dataset.schema, "ids": " ".join(dataset.ids), "x": dataset.x[:4, :8].ravel().tolist()} | checksums


@pytest.mark.parametrize("case", CASES)
def test_a_stored_run_reads_its_files_as_it_did(case, tmp_path):
    stored = json.loads(READINGS.read_text())[case]
    resumed = reading(case, tmp_path, schema=(schema := stored.pop("schema")), refit=True)
    again = reading(case, tmp_path, schema=resumed["schema"], refit=True)
    for found in (resumed, again):
        assert {key: found[key] for key in stored} == stored | {"x": pytest.approx(stored["x"], abs=1e-5)}
        assert all(found["schema"][key] == schema[key] for key in ("features", "kinds", "classes"))
    used = reading(case, tmp_path, schema=schema)
    assert all(used[key] == stored[key] for key in ("ids", "edges", "labels"))
    assert schema["task"] == "links" or used["x"] == pytest.approx(stored["x"], abs=1e-5)
