"""The trials of `bench-scaling` that one process can run, and its table."""

from dataclasses import replace

import pytest

from thanos_gnn.harness.benchmarks import scaling_trials as trials
from thanos_gnn.harness.benchmarks.scaling import report
from thanos_gnn.harness.reporting.results import write_csv
from thanos_gnn.harness.training import dataset_of, resolve


def test_the_trials_measure_one_graph_in_memory_and_on_disk(tmp_path):
    settings, watch = resolve(scale=0.0005, data_root=str(tmp_path), device="cpu", epochs=1, hidden=8), bool
    trials.write_parquet(settings, tmp_path / "tables", watch)
    assert trials.converting(tmp_path / "tables", tmp_path / "mapped", watch).keys() == {"seconds", "open_seconds"}
    mapped = replace(settings, dataset=str(tmp_path / "mapped"), scale=1.0)
    assert dataset_of(mapped).graph.fingerprint == dataset_of(settings).graph.fingerprint
    found = trials.epochs({"in_memory": settings, "mapped": mapped}, None, 0, 1, watch)
    assert found["mapped_held_bytes"] == found["in_memory_held_bytes"] > found["mapped_policy_bytes"] > 0


@pytest.mark.parametrize(
    ("figure", "value", "met"),
    [("Mapped: an epoch", 1.1, "yes"), ("Mapped: anonymous", 0.4, "no"), ("Two partitioned", 1.6, "no")],
)
def test_targets_are_judged_by_the_slowest_rank_of_a_made_up_table(tmp_path, figure, value, met):
    sent = {"frontiers_bytes": 1, "features_bytes": 1, "rewards_bytes": 1}
    made_up = [
        ("idle", {"anonymous_peak_gb": 0.2}),
        ("convert", {"anonymous_peak_gb": 1, "seconds": 9, "open_seconds": 0.1}),
        ("epochs", {"in_memory_seconds": 2, "mapped_seconds": 2.2, "mapped_policy_bytes": 5e8, "mapped_held_bytes": 8}),
        ("mapped alone", {"anonymous_peak_gb": 1.1}),
        ("whole run", {"anonymous_peak_gb": 2}),
        ("2 ranks", sent | {"replicated_seconds": 5, "partitioned_seconds": 7, "gradients_bytes": 1}),
        ("2 ranks", {"replicated_seconds": 5, "partitioned_seconds": 8}),
        ("4 ranks", sent | {"partitioned_held_bytes": 2}),
    ]
    rows = [{"trial": trial, "figure": key, "value": n, "scale": 1} for trial, own in made_up for key, n in own.items()]
    write_csv(rows, tmp_path / "scaling.csv")
    report(tmp_path)
    (line,) = (line for line in (tmp_path / "scaling.md").read_text().splitlines() if figure in line)
    _, found, _, verdict = (cell.strip() for cell in line.strip("|").split("|"))
    assert (float(found), verdict) == (pytest.approx(value), met)
