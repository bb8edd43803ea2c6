"""The peer table, its plot and its targets, drawn from `sampling.csv`."""

from itertools import product
from pathlib import Path
from typing import Any

from thanos_gnn.harness.benchmarks import PARTS
from thanos_gnn.harness.benchmarks.compiling import FIRST_BATCH, FIRST_UPDATE
from thanos_gnn.harness.benchmarks.lineup import DRAW, DRAW_MANY, LOADER, OURS, REUSE
from thanos_gnn.harness.benchmarks.workloads import MODE_WORKLOADS, MODES, POLICIES
from thanos_gnn.harness.reporting.results import read_csv
from thanos_gnn.harness.reporting.tables import count, number, publish
from thanos_gnn.harness.reporting.timings import Target, first, matching, plot_timings, time_cells, write_targets


def report(folder: Path) -> None:
    table = read_csv(folder / "sampling.csv").astype({"form": "string", "policy": "string"})
    table = table.fillna({"form": "", "policy": ""})
    table["extrapolated"] = table.reindex(columns=["extrapolated"]).eq(True)  # older files lack the column
    table.loc[table.extrapolated, "task"] += ", extrapolated"
    title = f"{table.dataset[0]} at scale {table.scale.max():g}"
    if len(timed := table[table.part != "state"]):
        publish(title, [_cells(row) for row in timed.itertuples()], folder / "sampling.md")
    if table.device.str.startswith("cuda").any():
        write_targets(f"GPU targets, set for an H100 at scale 1, on {title}", gpu_targets(table), folder)
    else:
        write_targets(f"CPU targets, set for products-shaped at scale 1, on {title}", cpu_targets(table), folder)

    labels = [f"{r.library} ({r.form}), {r.policy} {r.task}: {count(r.edges)} edges" for r in table.itertuples()]
    table = table.assign(label=labels, ours=table.library == OURS)
    panels = {own.panel: rows for part, own in PARTS.items() if own.panel and len(rows := matching(table, part=part))}
    plot_timings(
        f"{title}. Learned and sharp include the update. Edges are per batch.", panels, folder / "sampling.png"
    )


def cpu_targets(table: Any) -> list[Target]:
    """Ratios of medians. A restart counts as O(1), and the hub as no stall, up to a ratio of 2."""
    ours = table[(table.library == OURS) & (table.device == "cpu") & (table.form != "torch")]
    peers = table[table.library != OURS]
    uniform, weighted = peers[peers.policy == "uniform"], peers[peers.policy == "weighted"]

    def speed_up(name: str, least: float, part: str, policy: str, rivals: Any, **task: str) -> Target:
        return _speed_up(f"{part}: {name}", least, matching(ours, part=part, policy=policy, **task), rivals, part)

    def slow_down(name: str, most: float, rows: Any, column: str, slow: Any, fast: Any) -> Target:
        ratio = first(matching(rows, **{column: slow})) / first(matching(rows, **{column: fast}))
        return Target(f"{name}, time ratio", ratio, at_most=most)

    targets = []
    for part, least, least_many in (("paper", 4, 1.5), ("common", 3, 1.2)):
        drawn, many = matching(ours, part=part, task=DRAW), "learned by sample_many over the fastest uniform peer"
        targets += [
            speed_up("learned over the fastest weighted peer", least, part, "learned", weighted, task=DRAW),
            speed_up("learned over the fastest uniform peer", 1, part, "learned", uniform, task=DRAW),
            slow_down(f"{part}: sharp to learned", 2, drawn, "policy", "sharp", "learned"),
            speed_up("uniform over the fastest uniform peer", 2, part, "uniform", uniform, task=DRAW),
            speed_up(many, least_many, part, "learned", uniform, task=DRAW_MANY),
        ]
    for part, policy, least, least_reusing in (
        ("paper-loader", "uniform", 2, 1.5),
        ("paper-loader", "learned", 1, 1),
        ("common-loader", "uniform", 2, 1.6),
        ("common-loader", "learned", 1, 1.1),
    ):
        name, reusing = f"{policy} over the fastest uniform peer", uniform.task == REUSE
        targets += [
            speed_up(name, least, part, policy, uniform[~reusing]),
            speed_up(f"{name} that reuses its buffer", least_reusing, part, policy, uniform[reusing]),
        ]
    shared, plain = (matching(ours, part="common-loader", policy=policy) for policy in ("shared", "uniform"))
    nodes = first(shared, "nodes") / first(plain, "nodes")
    targets += [
        Target("common-loader: shared to our uniform, ratio of nodes", nodes, at_most=0.55),
        Target("common-loader: shared over our uniform, speed-up", first(plain) / first(shared), at_least=1.3),
        *_mode_targets(table, large_typed=1.3),
    ]
    epochs, state, growth = (matching(ours, part=part) for part in ("epoch", "state", "growth"))
    targets += [
        speed_up("Thanos over the fastest uniform peer", 1.1, "epoch", "learned", uniform),
        speed_up("Thanos over PyG's stock GCN", 3, "epoch", "learned", peers[peers.form == "trim_to_layer"]),
        slow_down("epoch: Thanos to our GraphSAGE", 1.3, epochs, "policy", "learned", "uniform"),
        Target("epoch: peak RSS of Thanos, GB", first(matching(epochs, policy="learned"), "rss_peak_gb"), at_most=3.2),
        Target("state: bytes an edge", first(state, "bytes_an_edge"), at_most=5),
        Target("state: bytes a node", first(state, "bytes_a_node"), at_most=32),
    ]
    for task, most in ((FIRST_BATCH, 15), (FIRST_UPDATE, 35)):
        targets.append(Target(f"{task}, CPU seconds", first(matching(ours, task=task)) / 1000, at_most=most))
    scales = table[table.part == "growth"].scale
    for task in ("draw", "training step", "restart", "draw after a restart"):
        rows = matching(growth, task=task)
        targets.append(slow_down(f"growth: {task} at 10 times the size", 2, rows, "scale", scales.max(), scales.min()))
    for policy in POLICIES:
        rows, name = matching(ours, part="hub", policy=policy), f"hub: {policy}, with to without"
        targets.append(slow_down(name, 2, rows, "task", "with the hub", "without the hub"))
    return targets


def gpu_targets(table: Any) -> list[Target]:
    """On plain graphs, a peer counts only if it ran on the GPU."""
    learned = matching(table[table.form != "torch"], library=OURS, policy="learned")
    peers = table[(table.library != OURS) & (table.policy == "uniform") & (table.device != "cpu")]
    targets = []
    for part, least, most in (("paper-loader", 3, 150), ("common-loader", 1, 1000)):
        ours = matching(learned, part=part)
        targets += [
            _speed_up(f"{part}: learned over the fastest uniform GPU peer", least, ours, peers, part),
            Target(f"{part}: a learned batch with its update, µs", 1000 * first(ours), at_most=most),
        ]
    return targets + _mode_targets(table)


def _mode_targets(table: Any, large_typed: float = 2) -> list[Target]:
    targets = []
    for part, size in product(MODES, MODE_WORKLOADS):
        rows = table[(table.task == f"{LOADER}, {size}") & (table.policy == "uniform")]
        ours, name = matching(rows, part=part, library=OURS), f"{part}, {size}: uniform over PyG's loader on the CPU"
        least = large_typed if (part, size) == ("typed", "large") else 2
        targets.append(_speed_up(name, least, ours, rows[rows.library != OURS], part))
    return targets


def _speed_up(name: str, least: float, ours: Any, peers: Any, part: str) -> Target:
    """Over the fastest of `peers` in `part`. The note names it, with its edges a batch, and those that are absent."""
    absent = peers[(peers.part == part) & (peers.status != "ok")].library.unique()
    fastest = matching(peers, part=part).head(1)
    own = f" to our {count(first(ours, 'edges'))}" if len(ours) else ""
    against = [f"{row.library} ({row.form}), {count(row.edges)} edges a batch{own}" for row in fastest.itertuples()]
    note = ", ".join(against + [f"without {library}" for library in absent])
    return Target(f"{name}, speed-up", first(fastest) / first(ours), at_least=least, against=note)


def _cells(row: Any) -> dict[str, str]:
    return {
        "Part": row.part,
        "Task": f"{row.task} at scale {row.scale:g}" if row.part == "growth" else row.task,
        "Library": f"{row.library} ({row.form})" if row.form else row.library,
        "Policy": row.policy,
        **time_cells(row),
        "Edges a batch": count(row.edges),
        "Nodes a batch": count(row.nodes),
        "Peak RSS, GB": number(row.rss_peak_gb),
    }
