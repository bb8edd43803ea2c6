"""`make simulate`: the simulated time of each Triton kernel in a batch, and what a loader's batch asks of the host."""

import shlex
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
import torch
import typer
from torch_geometric.data import Data, HeteroData

from tests import simulator
from thanos_gnn.harness.benchmarks.workloads import WORKLOADS, seeded_log_weights
from thanos_gnn.harness.datasets import load_dataset
from thanos_gnn.harness.reporting.environment import environment
from thanos_gnn.harness.reporting.files import claiming
from thanos_gnn.harness.reporting.results import write_csv, write_json
from thanos_gnn.harness.reporting.tables import Row, count, publish
from thanos_gnn.sampler import Batch, Graph, Sampler, StepSizeWarning, ThanosSampler, UniformSampler
from thanos_gnn.sampler.loader import ThanosLinkLoader, ThanosLoader

DRAWS = "uniform", "learned", "sharp", "shared"
LOOKAHEAD = 8
CUDA = torch.device("cuda", 0)


def build_sampler(graph: Graph, draw: str) -> Sampler:
    if draw in ("uniform", "shared"):
        return UniformSampler(graph, shared=draw == "shared", seed=0)
    sampler = ThanosSampler(graph, restart_every=None, seed=0)
    sampler.set_log_weights(seeded_log_weights(draw, graph.num_edges))
    return sampler


def time_batch(sampler: Sampler, size: int) -> tuple[Batch, list[simulator.Timing]]:
    """The third batch with its update. The first fills the L2 cache, and the second runs twice as it is recorded."""
    generator = torch.Generator().manual_seed(0)
    for _ in range(3):
        seeds = torch.randperm(sampler.graph.num_nodes, generator=generator)[:size]
        with simulator.timing() as launches:
            batch = sampler.sample(seeds)
            if sampler.learns:
                sampler.update_rewards(batch, 0.01 * torch.rand(len(batch.probs), generator=generator).cuda())
    return batch, launches


def time_kernels(graph: Graph, draws: list[str], workloads: list[str], lines: bool) -> Iterator[Row]:
    for draw in draws:
        sampler = build_sampler(graph, draw)
        for workload in workloads:
            sampler.fanouts = list(WORKLOADS[workload].fanouts)
            batch, launches = time_batch(sampler, WORKLOADS[workload].batch_size)
            print(f"{workload}, {draw}: {sum(launch.microseconds for launch in launches):.0f} simulated µs", flush=True)
            for launch in launches:
                if lines:
                    print_profile(launch)
                yield {
                    "workload": workload,
                    "draw": draw,
                    "nodes": len(batch.nodes),
                    "edges": len(batch.probs),
                    "kernel": launch.kernel.removesuffix("_kernel"),
                    "simulated_us": launch.microseconds,
                    "warp_instructions": launch.instructions,
                    **{f"{resource}_bound_us": bound for resource, bound in launch.bounds.items()},
                }


def print_profile(launch: simulator.Timing) -> None:
    bounds = ", ".join(f"{resource} {bound:.1f}" for resource, bound in launch.bounds.items())
    cycles = launch.cycles_by_line
    print(f"  {launch.kernel}: {launch.microseconds:.1f} µs ({bounds}), {launch.instructions:,} instructions")
    print("   ", ", ".join(f"{line} {spent / cycles.total():.0%}" for line, spent in cycles.most_common(6)))


def build_loaders() -> dict[str, Any]:
    """On a small random graph, since the counts do not depend on its size."""
    torch.manual_seed(0)
    nodes = 3000
    x, edges = torch.randn(nodes, 16).cuda(), torch.randint(nodes, (2, 10 * nodes)).cuda()
    plain, typed = Data(x=x, y=torch.zeros(nodes).long().cuda(), edge_index=edges), HeteroData(a={"x": x}, b={"x": x})
    typed["a", "to", "b"].edge_index, typed["b", "rev_to", "a"].edge_index = edges, edges.flip(0)
    options: dict[str, Any] = {"num_neighbors": [2, 2], "batch_size": 8, "lookahead": LOOKAHEAD, "policy": "thanos"}
    return {
        "nodes": ThanosLoader(plain, **options),
        "typed": ThanosLoader(typed, input_nodes="a", **options),
        "links": ThanosLinkLoader(plain, neg_sampling="binary", exclude="both", shuffle=True, **options),
    }


def count_calls(lines: bool) -> Iterator[Row]:
    warm_up, counted = 9 * LOOKAHEAD, 2 * LOOKAHEAD  # the first updates check the step size
    for name, loader in build_loaders().items():
        batches = iter(loader)
        for _ in range(warm_up):
            loader.update(next(batches))
        with simulator.counting() as counts:
            for _ in range(counted):
                loader.update(next(batches))
        if lines:
            print(f"{name}, for each batch:")
            for event, times in counts.events.most_common():
                print(f"  {times / counted:6.3f}", *event)
        yield {"loader": name, "launches": counts.launches / counted, "waits": counts.waits / counted}


def kernel_table(launches: list[Row]) -> list[Row]:
    rows, table = [], pd.DataFrame(launches)
    for (workload, draw, nodes), batch in table.groupby(["workload", "draw", "nodes"], sort=False):
        spent = batch.groupby("kernel").simulated_us.sum().reindex(table.kernel.unique())
        row = {"Workload": workload, "Draw": draw, "Nodes": count(nodes)}
        rows.append(row | spent.map(count).to_dict() | {"All": count(spent.sum())})
    return sorted(rows, key=lambda row: list(WORKLOADS).index(row["Workload"]))


def chosen(names: str, known: Any) -> list[str]:
    if unknown := [name for name in names.split(",") if name not in known]:
        raise typer.BadParameter(f"{unknown[0]!r} is not one of {', '.join(known)}")
    return names.split(",")


def main(
    scale: Annotated[float, typer.Option(help="Of products-shaped.")] = 1,
    data_root: Path = Path("data"),
    draws: Annotated[str, typer.Option(help="With commas between.")] = ",".join(DRAWS),
    workloads: Annotated[str, typer.Option(help="Likewise.")] = ",".join(WORKLOADS),
    lines: Annotated[bool, typer.Option("--lines", help="Print the lines of source behind each figure.")] = False,
    out: Path = Path("runs/simulated"),
) -> None:
    """Simulated microseconds of each kernel, and launches and waits of each kind of loader."""
    cases = chosen(draws, DRAWS), chosen(workloads, WORKLOADS)
    warnings.simplefilter("ignore", StepSizeWarning)
    dataset = load_dataset("products-shaped", data_root, scale=scale)
    with simulator.simulated_gpu(), simulator.unchecked():
        launches = list(time_kernels(dataset.graph.to(CUDA), *cases, lines))
        calls = list(count_calls(lines))
        hardware, gpu = environment(CUDA), torch.cuda.get_device_name()

    command = shlex.join(["python", "-m", "tests.simulator.measure", *sys.argv[1:]])
    tables = {
        f"Simulated microseconds in Triton's kernels for a batch of {dataset.label}, on a {gpu}. "
        "The learned and sharp draws include their update.": kernel_table(launches),
        f"Launches and waits for a loader's batch and its update, at a lookahead of {LOOKAHEAD}, on a {gpu}.": [
            {name.capitalize(): value for name, value in row.items()} for row in calls
        ],
    }
    with claiming(out):
        write_csv([{"dataset": dataset.label, "device": gpu} | row for row in launches], out / "kernels.csv")
        write_csv([{"device": gpu} | row for row in calls], out / "calls.csv")
        write_json(hardware | {"command": command}, out / "environment.json")
        publish(out / "simulated.md", tables)


if __name__ == "__main__":
    typer.run(main)
