"""A small graph as tables, and ways to vary and read it."""

import numpy as np
import pandas as pd

from thanos_gnn.harness.datasets import Layout, load_dataset

COUNT = 40
NODES = pd.DataFrame({"id": range(100, 100 + COUNT), "label": ["a", "b"] * 20, "age": np.arange(COUNT) * 7 % 13})
EDGES = pd.DataFrame({"source": NODES.id, "target": np.roll(NODES.id, 3)})
MIXED = NODES.assign(
    joined=pd.date_range("2024-01-30", periods=COUNT),
    city=pd.Categorical(["Oslo", "Lima", None, "Oslo"] * 10),
    income=[1.5, np.nan, 2.25, -4] * 10,
    active=[True, False, False, False] * 10,
)


def read(path, schema=None, task="classes", directed=False, **layout):
    return load_dataset(str(path), "unused", schema=schema, task=task, directed=directed, layout=Layout(**layout))


def with_column(cells, name="c"):
    return NODES.assign(**{name: np.resize(np.array(cells, object), COUNT)})


def values(dataset, place=1):
    """A standardised feature in the user's units again."""
    return dataset.x[:, place].double().numpy() * dataset.schema["std"][place] + dataset.schema["mean"][place]


def notes(dataset):
    return "\n".join(dataset.notes)
