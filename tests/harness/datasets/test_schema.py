"""What a trained model's schema changes in the reading of a graph, and the schemas of earlier releases."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from tests.graphs import planted, planted_tables
from tests.harness.datasets.helpers import pairs, sizes, written
from thanos_gnn.harness.datasets import load_dataset
from thanos_gnn.harness.datasets.schema import check_version
from thanos_gnn.harness.training.convert import convert

STORED = Path(__file__).parents[1]


@pytest.mark.parametrize("name", ["format_1/tables", "format_2"])
def test_a_stored_schema_has_todays_keys_and_loses_nothing(name):
    stored = torch.load(STORED / name / "checkpoint.pt", weights_only=True)["schema"]
    schema, fresh = check_version(stored), load_dataset(STORED / "format_1/tables", "unused").schema
    assert schema.keys() == fresh.keys() and (schema["version"], schema["sizes"]) == (fresh["version"], None)
    assert all(schema[key] == value for key, value in stored.items() if key not in ("version", "links"))
    assert load_dataset(STORED / name, "unused", schema=stored).schema == schema


def test_only_training_holds_links_out(tmp_path):
    folder = written(tmp_path, edges="source,target\n" + "".join(f"{i},{i + 1}\n" for i in range(40)))
    trained = load_dataset(folder, "unused", task="links")
    used, resumed = (load_dataset(folder, "unused", schema=trained.schema, refit=refit) for refit in (False, True))
    assert (sizes(trained), sizes(used), len(pairs(used))) == ((34, 2, 4), (40, 0, 0), 80)
    assert pairs(resumed) == pairs(trained)


def test_a_feature_of_another_size_is_named_in_a_file_and_in_its_converted_folder(tmp_path):
    np.savez(tmp_path / "first.npz", **(arrays := planted()))
    schema = load_dataset(tmp_path / "first.npz", "unused").schema
    arrays["x"][:, 5] *= 1000
    np.savez(tmp_path / "later.npz", **arrays)
    convert({"dataset": str(tmp_path / "later.npz")}, tmp_path / "mapped")
    for name, count in (("first.npz", 0), ("later.npz", 1), ("mapped", 1)):
        notes = load_dataset(tmp_path / name, "unused", schema=schema).notes
        assert ["the feature in column 5 " in note for note in notes] == [True] * count


def test_features_that_were_made_from_the_graph_have_no_size_to_compare(tmp_path):
    folder = planted_tables(tmp_path / "tables")
    pd.read_csv(folder / "nodes.csv")[["id", "label"]].to_csv(folder / "nodes.csv", index=False)
    first = convert({"dataset": str(folder)}, tmp_path / "mapped")
    assert load_dataset(tmp_path / "mapped", "unused", schema=first.schema).notes == first.notes


def test_a_converted_graph_of_an_earlier_release_has_no_sizes():
    folder = STORED / "format_2" / "mapped"
    stored = torch.load(folder / "checkpoint.pt", weights_only=True)["schema"]
    for schema in (None, stored):
        assert load_dataset(folder, "unused", task="regression", schema=schema).schema["sizes"] is None
