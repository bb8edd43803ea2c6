"""The figures of this folder, each from whole commands: `python results/events/measure.py --help`."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import typer

from thanos_gnn.harness.reporting.environment import environment
from thanos_gnn.harness.reporting.results import write_csv, write_json

Row = dict[str, object]
SEEDS = {"bitcoin otc": 10}
"""Where more than three are needed to tell a score from its target."""


def command(*words: object) -> Row:
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, "-m", "thanos_gnn.harness", *map(str, words)]) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{words} failed")
    return {"seconds": time.perf_counter() - start, "rss_peak_gb": usage.ru_maxrss * 1024 / 1e9}


def trained(run: Path, *options: object) -> Row:
    row, metrics = command("train", *options, "--out", run), json.loads((run / "metrics.json").read_text())
    row |= {"strategy": metrics["settings"]["temporal_strategy"], "epochs": len(metrics["epochs"])}
    row |= {"epoch_seconds": metrics["epochs"][0]["seconds"], "val": metrics["val_score"]}
    row |= {"roc_auc": metrics["test_score"]}
    return row | {f"{name}_roc_auc": found["test"]["roc_auc"] for name, found in metrics["baselines"].items()}


def movielens(data: Path, folder: Path, seed: int, *options: object) -> Row:
    ratings = pd.read_csv(data / "movielens" / "ratings.csv").sort_values(["timestamp", "userId", "movieId"])
    by_user = ratings.groupby("userId")
    is_held = by_user.cumcount() >= 0.8 * by_user["userId"].transform("size")
    ratings[~is_held].to_csv(edges := folder / "ratings.csv", index=False)
    row = trained(folder, "--edges", edges, "--task", "links", "--two-sided", "--seed", seed, *options)
    command("predict", "--run", folder)

    seen, held = (
        part[["userId", "movieId"]].set_axis(["source", "target"], axis=1)
        for part in (ratings[~is_held], ratings[is_held])
    )
    popular = seen["target"].value_counts().index
    plain = [
        (user, movie)
        for user, own in seen.groupby("source")["target"]
        for movie in popular.difference(own, sort=False)[:10]
    ]

    def recall(listed: pd.DataFrame) -> float:
        hits = held.merge(listed[["source", "target"]], how="left", indicator=True)
        return hits["_merge"].eq("both").groupby(hits["source"]).mean().mean()

    row["recall@10"] = recall(pd.read_csv(folder / "predictions.csv"))
    return row | {"popularity_recall@10": recall(pd.DataFrame(plain, columns=held.columns))}


def bitcoin(data: Path, folder: Path, seed: int) -> Row:
    files = data / "bitcoin_otc"
    return trained(folder, "--edges", files / "ratings.csv", "--labels", files / "labels.csv", "--seed", seed)


def synthetic(folder: Path, events: int, users: int, items: int, *options: object) -> Row:
    """Over a year, users buy items of their own group among 20, and some items far more than others."""
    random = np.random.default_rng(0)
    who, what = random.integers(users, size=events), (random.random(events) ** 3 * (items // 20)).astype(int)
    log = pd.DataFrame({"user_id": who, "item_id": 20 * what + who % 20, "price": random.integers(100, size=events)})
    log["timestamp"] = (1.7e9 + np.sort(random.random(events)) * 3e7).round(3)
    log.to_csv(edges := folder / "log.csv", index=False)
    return trained(folder, "--edges", edges, "--task", "links", "--two-sided", *options)


def top(folder: Path) -> Row:
    """Ten links for each of 100,000 nodes, beside the matrix product alone."""
    pd.DataFrame(np.random.default_rng(0).integers(100_000, size=(600_000, 2))).to_csv(
        edges := folder / "edges.csv", header=["source", "target"], index=False
    )
    command(
        "train",
        "--edges",
        edges,
        "--task",
        "links",
        "--epochs",
        1,
        "--batch-size",
        8192,
        "--fanouts",
        "2,2",
        "--out",
        folder,
    )
    row, vectors, product = command("predict", "--run", folder), torch.randn(100_000, 128), torch.empty(200, 100_000)
    start = time.perf_counter()
    for rows in vectors.split(200):
        torch.mm(rows, vectors.T, out=product)
    return row | {"product_seconds": time.perf_counter() - start}


def main(part: str, data_root: Path = Path("data"), out: Path = Path(__file__).parent) -> None:
    """PART is scores, scale or top."""
    genres = "--target-nodes", data_root.absolute() / "movielens" / "movies.csv"
    each = {
        "movielens": lambda folder, seed: movielens(data_root, folder, seed),
        "movielens with genres": lambda folder, seed: movielens(data_root, folder, seed, *genres),
        "bitcoin otc": lambda folder, seed: bitcoin(data_root, folder, seed),
    }
    jobs = {
        "scores": [(name, seed, run) for name, run in each.items() for seed in range(SEEDS.get(name, 3))],
        "scale": [
            (
                f"{n:,} events (synthetic)",
                0,
                lambda folder, _, n=n: synthetic(folder, n, n // 20, n // 100, "--epochs", 1),
            )
            for n in (10**6, 10**7)  # a child's peak RSS starts from this process's
        ],
        "top": [("100,000 nodes (synthetic)", 0, lambda folder, _: top(folder))],
    }
    rows = []
    for name, seed, run in jobs[part]:
        with tempfile.TemporaryDirectory() as folder:
            rows.append({"log": name, "seed": seed} | run(Path(folder), seed))
    write_csv(rows, out / f"{part}.csv")
    write_json(
        environment(torch.device("cpu")) | {"command": f"python results/events/measure.py {part}"},
        out / f"environment-{part}.json",
    )


if __name__ == "__main__":
    typer.run(main)
