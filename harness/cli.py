"""The `thanos-gnn` command."""

import re
import sys
import warnings
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any

import typer

from thanos_gnn.harness.console import say, show_table
from thanos_gnn.harness.devices import choose_device
from thanos_gnn.harness.errors import UserError, blaming_options
from thanos_gnn.harness.experiments import EXPERIMENTS
from thanos_gnn.harness.options import listed, with_settings
from thanos_gnn.harness.settings import Settings

app = typer.Typer(
    help="Train and measure GNNs with a learned neighbour sampler. A named data set brings its own defaults.",
    add_completion=False,
    pretty_exceptions_enable=False,
)

Out = Annotated[Path, typer.Option(help="The folder to write to.")]


@app.command()
@with_settings(without=("model", "sampler"))
def bench(
    given: dict[str, Any],
    models: Annotated[str, typer.Option(help="Models, with commas between.")] = "gcn,gat",
    samplers: Annotated[str, typer.Option(help="Samplers, likewise.")] = "vanilla,graphsage,bandit,thanos",
    budget: Annotated[float, typer.Option(help="Seconds of timed training a row.")] = 30,
    out: Out = Path("runs/bench"),
) -> None:
    """The efficiency table: feature nodes, memory and time an epoch."""
    from thanos_gnn.harness.benchmarks.efficiency import efficiency

    if not efficiency(given, listed(models), listed(samplers), budget, out):
        raise typer.Exit(1)


@app.command("bench-sampling")
@with_settings(only=("dataset", "data_root", "scale", "device"))
def bench_sampling(
    given: dict[str, Any],
    peers: Annotated[Path, typer.Option(help="The folder of the peers' environments.")] = Path(".peers"),
    parts: Annotated[str, typer.Option(help="What to measure, with commas.")] = (
        "paper,common,paper-loader,common-loader,links,typed,temporal,epoch,growth,hub,state"
    ),
    budget: Annotated[float, typer.Option(help="Seconds of timing in all, loading aside.")] = 600,
    out: Out = Path("runs/bench-sampling"),
) -> None:
    """Our samplers and loader beside their peers, by default on the CPU; exit with 1 if one fails."""
    from thanos_gnn.harness.benchmarks.sampling import bench_sampling

    if not bench_sampling(given, peers, listed(parts), budget, out):
        raise typer.Exit(1)


@app.command("bench-kernels")
@with_settings(only=("dataset", "data_root", "scale", "device"))
def bench_kernels(
    given: dict[str, Any],
    budget: Annotated[float, typer.Option(help="Seconds of timing a row.")] = 1,
    out: Out = Path("runs/bench-kernels"),
) -> None:
    """Each kernel beside the torch back end on the same device and beside its copy bandwidth; and the loader."""
    from thanos_gnn.harness.benchmarks.kernel_times import bench_kernels

    bench_kernels(given, budget, out)


@app.command()
@with_settings()
def train(
    given: dict[str, Any],
    out: Annotated[Path | None, typer.Option(help="The run's folder; by default runs/DATASET-MODEL-SAMPLER.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the run in --out.")] = False,
) -> None:
    """Train one model, and score it by exact inference at its best validation epoch."""
    from thanos_gnn.harness.train import train

    if "dataset" not in given and not (resume and out):
        raise UserError("say what to train on, such as --dataset cora or --dataset PATH")
    if out is None:
        s = Settings(**given)
        out = Path("runs") / re.sub(r"[^\w.-]", "_", f"{Path(s.dataset).resolve().stem}-{s.model}-{s.sampler}")
    if metrics := train(given, out, resume):
        summary = "{dataset}: test {metric} {test_score:.4f}, validation {val_score:.4f} at epoch {best_epoch}"
        print(f"{summary.format(**metrics)}; saved in {out}")


@app.command()
@with_settings(only=("dataset", "data_root", "device", "backend", "host_features"))
def predict(
    given: dict[str, Any],
    run: Annotated[Path, typer.Option(help="The folder of a training run.")],
    out: Annotated[Path | None, typer.Option(help="The folder to write to; by default the run's.")] = None,
) -> None:
    """Write every node's class to predictions.csv, for the run's graph or another with the same features."""
    from thanos_gnn.harness.predict import predict

    path = (out or run) / "predictions.csv"
    predict(run, path, **given)
    print(f"saved {path}")


@app.command()
@with_settings(only=("device", "backend"))
def check(given: dict[str, Any]) -> None:
    """Compare every kernel with the float64 reference; exit with 1 on a mismatch."""
    from thanos_gnn.harness.check import check_kernels

    with blaming_options():
        comparisons = check_kernels(choose_device(given.get("device", "auto")), given.get("backend"))
    rows = [
        {
            "Back end": c.backend,
            "Operation": c.operation,
            "Error": f"{c.error:.2g}",
            "Tolerance": f"{c.tolerance:.2g}",
            "Result": "ok" if c.ok else f"MISMATCH {c.note}",
        }
        for c in comparisons
    ]
    show_table("Kernels against the reference", rows)
    if not all(comparison.ok for comparison in comparisons):
        raise typer.Exit(1)


@app.command()
@with_settings(without=("dataset", "model", "sampler", "seed"))
def experiment(
    given: dict[str, Any],
    name: Annotated[str, typer.Argument(help=f"One of {', '.join(EXPERIMENTS)}.")],
    dataset: Annotated[str | None, typer.Option(help="Data sets, with commas; by default its own.")] = None,
    seeds: Annotated[int, typer.Option(min=1, help="Runs of each setting.")] = 5,
    out: Annotated[Path, typer.Option(help="The folder to write NAME/ in.")] = Path("results"),
) -> None:
    """One figure or table, as CSV and plot. It resumes if interrupted, and redraws if finished."""
    from thanos_gnn.harness.experiments.runner import Request

    if name not in EXPERIMENTS:
        raise UserError(f"there is no experiment {name!r}; choose one of {', '.join(EXPERIMENTS)}")
    run = resolve_name(f"thanos_gnn.harness.experiments.{EXPERIMENTS[name]}")
    run(Request(out / name, given, None if dataset is None else listed(dataset), seeds))
    print(f"saved in {out / name}")


@app.command()
@with_settings(without=("dataset", "sampler", "seed"))
def compare(
    given: dict[str, Any],
    dataset: Annotated[str, typer.Option(help="A folder of CSV files, an .npz file, or a data set's name.")],
    seeds: Annotated[int, typer.Option(min=2, help="Runs of each sampler.")] = 3,
    out: Out = Path("runs/compare"),
) -> None:
    """Short runs of every sampler on one graph: score against time and feature nodes."""
    from thanos_gnn.harness.experiments.compare import run
    from thanos_gnn.harness.experiments.runner import Request

    run(Request(out, given, [dataset], seeds))
    print(f"saved in {out}")


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        sys.exit(app(standalone_mode=False, prog_name="thanos-gnn"))
    except (UserError, OSError) as error:
        _fail(str(error))
    except Exception as error:
        # Usage errors are click's classes or typer's own copies of them, depending on typer's version.
        if not hasattr(error, "format_message"):
            raise
        _fail(f"{error.format_message()} See thanos-gnn --help.")


def _fail(message: str) -> None:
    say("error: " + " ".join(message.splitlines()))
    sys.exit(2)
