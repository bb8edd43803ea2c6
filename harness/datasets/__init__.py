"""Named data sets and users' own graphs. PyG, ogb, pandas and pyarrow are imported only to parse files."""

from thanos_gnn.harness.datasets.dataset import Dataset, Layout
from thanos_gnn.harness.datasets.load import DATASETS, load_dataset

__all__ = ["DATASETS", "Dataset", "Layout", "load_dataset"]
