"""The kernel table, its plot and the GPU targets, drawn from `kernels.csv`."""

from pathlib import Path
from typing import Any

from thanos_gnn.harness.reporting.results import read_csv
from thanos_gnn.harness.reporting.tables import count, number, publish
from thanos_gnn.harness.reporting.timings import Target, first, matching, plot_timings, time_cells, write_targets


def report(folder: Path) -> None:
    table = _with_captured(read_csv(folder / "kernels.csv"))
    title = f"{table.dataset[0]} at scale {table.scale[0]:g} on {table.device[0]}"
    publish(title, [_cells(row, table) for row in table.itertuples()], folder / "kernels.md")
    write_targets(f"GPU targets, set for an H100 at scale 1, on {title}", gpu_targets(table), folder)

    labels = [f"{row.operation} ({_form(row)}): {count(row.items)} edges" for row in table.itertuples()]
    timed = table.assign(label=labels, ours=table.backend != "torch")[table.q10_ms.notna()]
    panels = {
        name: rows.sort_values("operation", kind="stable") for name, rows in timed.groupby("workload", sort=False)
    }
    plot_timings(title, panels, folder / "kernels.png")


def gpu_targets(table: Any) -> list[Target]:
    """Only Triton's rows count, so a run on the CPU leaves every target not measured."""
    table = _with_captured(table)
    triton, targets = matching(table, backend="triton"), []
    for workload, most_loading, most in (("paper", 150, 60), ("common", 1000, 500)):
        loader = matching(triton, workload=workload, operation="loader, learned")
        batch = {"workload": workload, "operation": "batch, learned"}
        captured, plain = (matching(triton, **batch, captured=flag) for flag in (True, False))
        speed_up = first(matching(table, backend="torch", **batch, captured=False)) / first(plain)
        targets += [
            _microseconds(f"{workload}: loader batch with update", loader, most_loading),
            _microseconds(f"{workload}: draw plus update, captured", captured, most),
            Target(
                f"{workload}: draw plus update, speed-up", speed_up, at_least=10, against="torch back end, both plain"
            ),
        ]
    capping = matching(triton, workload="all edges", operation="exp3m_probabilities")
    share = _bandwidth(capping) / _bandwidth(matching(table, operation="copy"))
    counted = "8 bytes an edge and 8 a node, against the copy's 8 an edge"
    return [
        *targets,
        Target("capping all edges, % of copy bandwidth", 100 * share, at_least=60, against=counted),
        Target("Thanos GCN epoch, s", first(matching(triton, operation="Thanos GCN epoch")) / 1000, at_most=0.5),
    ]


def _microseconds(name: str, rows: Any, most: float) -> Target:
    edges = f"{count(first(rows, 'items'))} edges a batch" if len(rows) else ""
    return Target(f"{name}, µs", 1000 * first(rows), at_most=most, against=edges)


def _with_captured(table: Any) -> Any:
    """`cuda_graph` is empty for a single operation, which is never captured."""
    return table.assign(captured=table.cuda_graph.eq(True))


def _form(row: Any) -> str:
    return row.backend + (", captured" if row.captured else "")


def _bandwidth(rows: Any) -> float:
    """In GB/s."""
    return first(rows, "bytes_counted") / first(rows) / 1e6


def _cells(row: Any, table: Any) -> dict[str, str]:
    same = matching(table, workload=row.workload, operation=row.operation, captured=row.captured)
    bandwidth = _bandwidth(matching(same, backend=row.backend))
    return {
        "Workload": row.workload,
        "Operation": row.operation,
        "Back end": _form(row),
        **time_cells(row),
        "Edges": count(row.items),
        "Speed-up over torch": number(first(matching(same, backend="torch")) / row.median_ms),
        "GB/s": number(bandwidth),
        "% of copy": number(100 * bandwidth / _bandwidth(matching(table, operation="copy"))),
    }
