"""`thanos-gnn bench-loading`: time and memory to load a synthetic graph from each kind of file, at two sizes."""

import gzip
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import torch
from pyarrow import csv, parquet

from thanos_gnn.harness.benchmarks.workers import measure_alone
from thanos_gnn.harness.datasets import load_dataset
from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.reporting.console import say
from thanos_gnn.harness.reporting.environment import environment
from thanos_gnn.harness.reporting.results import read_csv, write_csv, write_json
from thanos_gnn.harness.reporting.tables import number, publish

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


def time_loading(folder: Path, watch: Callable[[bool], None]) -> dict[str, Any]:
    idle = psutil.Process().memory_info().rss / 1e9
    watch(True)
    start = time.perf_counter()
    load_dataset(str(folder), folder)
    return {"seconds": time.perf_counter() - start, "rss_idle_gb": idle}


def bench_loading(num_edges: int, repeats: int, out: Path) -> None:
    rows = []
    for size in (num_edges // 4, num_edges):
        with tempfile.TemporaryDirectory() as folder:
            write_graph(Path(folder), size)
            for kind in KINDS * repeats:
                say(f"{size:,} edges from {kind}")
                rows.append({"file": kind, "edges": size} | measure_alone(time_loading, Path(folder, kind)))
                if rows[-1]["status"] != "ok":
                    raise UserError(f"loading {size:,} edges from {kind} ended as {rows[-1]['status']}; try fewer")
    write_csv(rows, out / "loading.csv")
    write_json(environment(torch.device("cpu")), out / "environment.json")
    report(out)


def report(out: Path) -> None:
    table: pd.DataFrame = read_csv(out / "loading.csv").eval("rise = rss_peak_gb - rss_idle_gb")
    medians = table.groupby(["edges", "file"], sort=False)[["seconds", "rise"]].median()
    lines = [
        {"file": kind, "edges": f"{edges:,}", "seconds": number(seconds), "rise in peak RSS (GB)": number(rise)}
        | {"time over CSV's": number(seconds / medians.seconds[edges, "csv"])}
        for (edges, kind), seconds, rise in medians.itertuples()
    ]
    publish("Loading synthetic tables: medians of fresh processes", lines, out / "loading.md")
