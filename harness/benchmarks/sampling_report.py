"""The peer table, its plot and the CPU targets, drawn from `sampling.csv`."""

from pathlib import Path
from typing import Any

from thanos_gnn.harness.benchmarks.targets import Target, draw_bars, first, matching, number, publish, write_targets
from thanos_gnn.harness.benchmarks.workloads import POLICIES
from thanos_gnn.harness.results import plotting, read_csv

OURS = "thanos-gnn"
_PANELS = {"paper": "A batch, paper workload", "common": "A batch, common workload", "epoch": "A GCN epoch"}


def report(folder: Path) -> None:
    table = read_csv(folder / "sampling.csv").fillna({"form": "", "policy": ""})
    title = f"{table.dataset[0]} at scale {table.scale.max():g}"
    if len(timed := table[table.part != "state"]):
        publish(title, [_cells(row) for row in timed.itertuples()], folder / "sampling.md")
    write_targets(f"CPU targets, set for products-shaped at scale 1, on {title}", cpu_targets(table), folder)

    panels = {name: rows for part, name in _PANELS.items() if len(rows := matching(table, part=part))}
    heights = [len(rows) + 3 for rows in panels.values()]
    with plotting(folder / "sampling.png", 9, 0.6 + 0.24 * sum(heights)) as figure:
        figure.suptitle(f"{title}. Learned and sharp include the update.", parse_math=False)
        grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)[:, 0] if panels else []
        for axes, (name, rows) in zip(grid, panels.items(), strict=True):
            labels = [f"{row.library} ({row.form}), {row.policy}" for row in rows.itertuples()]
            draw_bars(axes, name, labels, rows, rows.library == OURS)


def cpu_targets(table: Any) -> list[Target]:
    """Ratios of medians. A restart counts as O(1), and the hub as no stall, up to a ratio of 2."""
    ours = table[(table.library == OURS) & (table.device == "cpu") & (table.form != "torch")]
    peers = table[table.library != OURS]

    def speed_up(name: str, least: float, part: str, policy: str, rivals: Any) -> Target:
        absent = rivals[(rivals.part == part) & (rivals.status != "ok")].library.unique()
        rivals = matching(rivals, part=part)
        against = [f"{row.library} ({row.form})" for row in rivals.head(1).itertuples()]
        ratio = first(rivals) / first(matching(ours, part=part, policy=policy))
        note = ", ".join(against + [f"without {library}" for library in absent])
        return Target(f"{name}, speed-up", ratio, at_least=least, against=note)

    def slow_down(name: str, most: float, rows: Any, column: str, slow: Any, fast: Any) -> Target:
        ratio = first(matching(rows, **{column: slow})) / first(matching(rows, **{column: fast}))
        return Target(f"{name}, time ratio", ratio, at_most=most)

    uniform, weighted = peers[peers.policy == "uniform"], peers[peers.policy == "weighted"]
    targets = []
    for part, least in (("paper", 4), ("common", 3)):
        targets += [
            speed_up(f"{part}: learned over the fastest weighted peer", least, part, "learned", weighted),
            speed_up(f"{part}: learned over the fastest uniform peer", 1, part, "learned", uniform),
            slow_down(f"{part}: sharp to learned", 2, matching(ours, part=part), "policy", "sharp", "learned"),
            speed_up(f"{part}: uniform over the fastest uniform peer", 2, part, "uniform", uniform),
        ]
    epochs, state, growth = (matching(ours, part=part) for part in ("epoch", "state", "growth"))
    targets += [
        speed_up("epoch: Thanos over PyG", 3, "epoch", "learned", peers[peers.library == "PyG"]),
        speed_up("epoch: Thanos over PyG's stock GCN", 3, "epoch", "learned", peers[peers.form == "trim_to_layer"]),
        speed_up("epoch: Thanos over DGL", 1, "epoch", "learned", peers[peers.library == "DGL"]),
        slow_down("epoch: Thanos to our GraphSAGE", 1.3, epochs, "policy", "learned", "uniform"),
        Target("epoch: peak RSS of Thanos, GB", first(matching(epochs, policy="learned"), "rss_peak_gb"), at_most=3),
        Target("state: bytes an edge", first(state, "bytes_an_edge"), at_most=5),
        Target("state: bytes a node", first(state, "bytes_a_node"), at_most=32),
    ]
    scales = table[table.part == "growth"].scale
    for task in ("draw", "training step", "restart", "draw after a restart"):
        rows = matching(growth, task=task)
        targets.append(slow_down(f"growth: {task} at 10 times the size", 2, rows, "scale", scales.max(), scales.min()))
    for policy in POLICIES:
        rows, name = matching(ours, part="hub", policy=policy), f"hub: {policy}, with to without"
        targets.append(slow_down(name, 2, rows, "task", "with the hub", "without the hub"))
    return targets


def _cells(row: Any) -> dict[str, str]:
    measured = row.status == "ok"
    return {
        "Part": row.part,
        "Task": f"{row.task} at scale {row.scale:g}" if row.part == "growth" else row.task,
        "Library": f"{row.library} ({row.form})",
        "Policy": row.policy,
        "Median, ms": number(row.median_ms) if measured else row.status,
        "10 % to 90 %": f"{number(row.q10_ms)} to {number(row.q90_ms)}" if measured else "",
        "Nodes": f"{row.nodes:,.0f}" if measured else "",
        "Edges": f"{row.edges:,.0f}" if measured else "",
        "Peak RSS, GB": number(row.rss_peak_gb),
    }
