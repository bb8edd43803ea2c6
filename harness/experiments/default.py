"""`train` with no options, beside its baselines and the Thanos paper's GCN."""

import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from thanos_gnn.harness.datasets.dataset import PARTS
from thanos_gnn.harness.experiments.runner import Request, Row, collect, grid
from thanos_gnn.harness.reporting.tables import publish
from thanos_gnn.harness.training import dataset_of, resolve, train
from thanos_gnn.harness.training.baselines import on_test

FRAUD, TABLES = "fraud (synthetic)", "cora, as tables"
DATASETS = [
    *("tolokers", "amazon-computers", "squirrel-filtered", TABLES, FRAUD, "cora", "citeseer", "pubmed"),
    *("chameleon", "chameleon-filtered", "squirrel", "humloc", "github", "cornell5"),
]
WAYS: dict[str, dict[str, Any]] = {
    "default": {},
    "gcn, thanos": {"model": "gcn", "sampler": "thanos"},
    "all neighbours": {"sampler": "vanilla", "model": "residual", "history": False},
}
_SHOWN = ("layers", "hidden", "smoothing")


def run(request: Request) -> None:
    def trial(job: Row) -> list[Row]:
        with tempfile.TemporaryDirectory() as folder:
            given = request.given | WAYS[job["way"]] | _data(request, job, Path(folder))
            start = time.perf_counter()
            found = train(given, Path(folder, "run"))
            seconds = time.perf_counter() - start
        assert found is not None
        metric = found["metric"].replace("-", "_")
        row = {"metric": metric, "test": found["test_score"], "val": found["val_score"], "seconds": seconds}
        row |= on_test(found["baselines"], metric)
        return [row | {name: found["settings"][name] for name in _SHOWN} | {"epochs": len(found["epochs"])}]

    jobs = grid(dataset=request.datasets or DATASETS, seed=range(request.seeds), way=WAYS)
    jobs = [job for job in jobs if job["way"] != "all neighbours" or job["dataset"] == FRAUD]
    report(collect(request, "default", jobs, trial), request.out)


def report(table: pd.DataFrame, out: Path) -> None:
    lines = []
    for (name, metric), rows in table.groupby(["dataset", "metric"], sort=False):
        ours = rows[rows["way"] == "default"]
        line = {"dataset": name, "metric": metric} | {way: _spread(rows["test"][rows["way"] == way]) for way in WAYS}
        line |= {baseline: _spread(ours[baseline]) for baseline in ("trees", "constant") if baseline in ours}
        lines.append(line | {"most seconds": f"{ours['seconds'].max():.0f}"})
    publish(out / "default.md", {"Test score: the mean over seeds ± their standard deviation.": lines})


def _spread(scores: pd.Series) -> str:
    if len(scores := scores.dropna()) < 2:
        return "".join(f"{score:.3f}" for score in scores)
    return f"{scores.mean():.3f} ± {scores.std():.3f}"


def _data(request: Request, job: Row, folder: Path) -> dict[str, Any]:
    """The options that name the job's graph, which is first written to `folder` if it is one of the two made here."""
    name, seed = job["dataset"], job["seed"]
    if name == FRAUD:
        np.savez(name := folder / "fraud.npz", **fraud(seed))
    elif name == TABLES:
        _write_cora(request, name := folder)
    return {"dataset": str(name), "seed": seed} | ({"split": seed} if name == "tolokers" else {})


def fraud(seed: int, nodes: int = 6000, degree: int = 20) -> dict[str, Any]:
    """One node in 50 has each of its 16 normal features shifted by 1.25, and its neighbours are the frauds."""
    random = np.random.default_rng(seed)
    edges, x = random.integers(nodes, size=(2, nodes * degree // 2)), random.normal(size=(nodes, 16))
    is_odd, y = random.random(nodes) < 0.02, np.zeros(nodes, int)
    x[is_odd] += 5 / 4
    y[edges[is_odd[edges[::-1]] & (edges[0] != edges[1])]] = 1
    return {"x": x.astype(np.float32), "edge_index": edges, "y": y}


def _write_cora(request: Request, folder: Path) -> None:
    cora = dataset_of(resolve(**request.given, dataset="cora"))
    split = np.full(len(cora.y), "", object)
    for part in PARTS:
        split[getattr(cora, part).numpy()] = part
    words = pd.DataFrame(cora.x.int().numpy()).add_prefix("word_")
    pd.concat([pd.DataFrame({"label": cora.y.numpy(), "split": split}), words], axis=1).to_csv(
        folder / "nodes.csv", index_label="id"
    )
    pd.DataFrame(cora.graph.edge_index().T.numpy(), columns=["source", "target"]).to_csv(
        folder / "edges.csv", index=False
    )
