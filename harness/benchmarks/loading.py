"""`thanos-gnn bench-loading`: time and memory to load a synthetic graph from each kind of file, at two sizes."""

import gzip
import shutil
import tempfile
from collections.abc import Generator
from contextlib import closing
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
from pyarrow import csv, parquet

from thanos_gnn.harness.benchmarks.runner import Case, Schedule
from thanos_gnn.harness.benchmarks.streams import once
from thanos_gnn.harness.benchmarks.trials import Trial, run_trials
from thanos_gnn.harness.datasets import load_dataset

KINDS = ("csv", "csv.gz", "parquet")
EDGES_A_NODE, FEATURES = 20, 10


def write_graph(folder: Path, num_edges: int) -> None:
    """A sub-folder for each of `KINDS`. The edges are random, and ids have 11 characters."""
    rng, count = np.random.default_rng(0), num_edges // EDGES_A_NODE
    ids = pa.array([f"user{number:07}" for number in rng.permutation(count)])
    features = {f"f{place}": rng.standard_normal(count).round(6) for place in range(FEATURES)}
    tables = {
        "nodes": pa.table({"id": ids, "label": rng.integers(5, size=count)} | features),
        "edges": pa.table({end: ids.take(rng.integers(count, size=num_edges)) for end in ("source", "target")}),
    }
    for kind in KINDS:
        (folder / kind).mkdir(parents=True)
    for stem, table in tables.items():
        plain, packed, columnar = (folder / kind / f"{stem}.{kind}" for kind in KINDS)
        csv.write_csv(table, plain, csv.WriteOptions(quoting_style="none"))
        with plain.open("rb") as text, gzip.open(packed, "wb", compresslevel=1) as file:
            shutil.copyfileobj(text, file)
        parquet.write_table(table, columnar)


def _load(folder: Path) -> dict[str, float]:
    idle = psutil.Process().memory_info().rss / 1e9
    load_dataset(str(folder), folder)
    return {"rss_idle_gb": idle}


def bench_loading(num_edges: int, repeats: int, out: Path) -> None:
    """Each load is a trial, and so has a fresh process."""

    def trials() -> Generator[Trial, None, None]:
        for size in (num_edges // 4, num_edges):
            with tempfile.TemporaryDirectory() as folder:
                write_graph(Path(folder), size)
                for repeat, kind in product(range(repeats), KINDS):
                    labels = {"form": kind, "device": "cpu", "replica": repeat}
                    case = Case(labels, partial(once, _load, Path(folder, kind)))
                    yield Trial(f"{size:,} edges", [case], Schedule(memory="rss"))

    with closing(trials()) as listed:
        run_trials(listed, {"dataset": "synthetic tables"}, out / "loading.csv", cure="try fewer --edges")
