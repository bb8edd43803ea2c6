"""The long table: its targets, and the layouts of earlier releases."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from thanos_gnn.harness.benchmarks.lineup import DRAW, DRAW_MANY, GATHER, LOADER, REUSE
from thanos_gnn.harness.benchmarks.report import report
from thanos_gnn.harness.benchmarks.table import COLUMNS, read_cases, read_long
from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.reporting.results import read_csv, write_csv

HERE = Path(__file__).parent
RESULTS = HERE.parents[1] / "results"


@pytest.fixture(autouse=True)
def no_plots(request, monkeypatch):
    """A large one takes seconds."""
    if "plot" not in request.node.name:
        monkeypatch.setattr("thanos_gnn.harness.benchmarks.report._plot", lambda *_: None)


@pytest.fixture
def targets_of(tmp_path):
    """From made-up cases, which have a column for each figure."""

    def judge(name, cases):
        labels = {"dataset": "made up", "scale": 1, "library": "thanos-gnn", "device": "cpu", "status": "ok"}
        cases = cases.assign(**{label: value for label, value in labels.items() if label not in cases})
        long = cases.melt(cases.columns.intersection(COLUMNS), var_name="figure")
        write_csv(long[long.value.notna() | (long.status != "ok")].reindex(columns=COLUMNS), tmp_path / f"{name}.csv")
        report(tmp_path / f"{name}.csv")
        return read_csv(tmp_path / "targets.csv")

    return judge


def redrawn(path, folder):
    report(Path(shutil.copy(path, folder)))
    return read_csv(folder / "targets.csv")


def test_targets_take_the_fastest_peer_and_our_tuned_back_end(targets_of):
    rows = [
        ("thanos-gnn", "numba", "learned", 2.0, "ok"),
        ("thanos-gnn", "numba", "sharp", 5.0, "ok"),
        ("thanos-gnn", "torch", "learned", 1.0, "ok"),
        ("DGL", "int64", "weighted", 20.0, "ok"),
        ("GraphBolt", "int32", "weighted", 8.0, "ok"),
        ("pyg-lib", "int32", "weighted", None, "missing"),
        ("DGL", "int64", "uniform", 1.5, "ok"),
    ]
    cases = pd.DataFrame(rows, columns=["library", "form", "policy", "seconds", "status"])
    targets = targets_of("sampling", cases.assign(part="paper", task=DRAW, edges=1000 + 0 * cases.seconds))
    assert targets[["reached", "holds"]][:3].to_numpy().tolist() == [[4, "yes"], [0.75, "no"], [2.5, "no"]]
    assert targets.against[0] == "GraphBolt (int32), 1,000 edges a batch to our 1,000, without pyg-lib"
    assert set(targets.holds[3:]) == {"not measured"}


def made_up(rows, device):
    cases = pd.DataFrame(rows, columns=["part", "task", "library", "policy", "seconds"])
    return cases.assign(form=[f"form {number}" for number in cases.index], device=device, edges=10)


LOADERS = [
    ("paper-loader", LOADER, "thanos-gnn", "uniform", 1.0),
    ("paper-loader", LOADER, "thanos-gnn", "learned", 2.0),
    ("paper-loader", LOADER, "PyG", "uniform", 9.0),
    ("paper-loader", GATHER, "DGL", "uniform", 3.0),
    ("paper-loader", GATHER, "DGL", "weighted", 0.1),
]


def test_each_target_compares_like_with_like(targets_of):
    rows = [
        *LOADERS,
        ("paper-loader", REUSE, "DGL", "uniform", 1.5),
        ("paper-loader", REUSE, "GraphBolt", "shared", 0.1),
        ("common-loader", LOADER, "thanos-gnn", "uniform", 6.0),
        ("common-loader", LOADER, "thanos-gnn", "shared", 4.0),
        ("common", DRAW, "thanos-gnn", "learned", 8.0),
        ("common", DRAW_MANY, "thanos-gnn", "learned", 2.0),
        ("common", DRAW, "DGL", "uniform", 4.0),
        ("links", "loader, small", "thanos-gnn", "uniform", 2.0),
        ("links", "loader, small, excluding", "thanos-gnn", "uniform", 1.0),
        ("links", "loader, small", "PyG", "uniform", 9.0),
        ("links", "loader, small", "PyG", "uniform", 5.0),
        ("links", "loader, large", "PyG", "uniform", 1.0),
        ("epoch", "epoch", "thanos-gnn", "learned", 100.0),
        ("epoch", "epoch", "DGL", "uniform", 130.0),
        ("epoch", "epoch", "DGL", "uniform", 105.0),
        ("epoch", "epoch", "GraphBolt", "uniform", 120.0),
        ("sage-epoch", "epoch", "DGL", "uniform", 1.0),
        ("typed", "loader, large", "thanos-gnn", "uniform", 2.0),
        ("typed", "loader, large", "PyG", "uniform", 3.0),
    ]
    table = made_up(rows, "cpu")
    table["nodes"] = np.where(table.policy == "shared", 60, 100)
    targets = [t for t in targets_of("sampling", table).itertuples() if t.holds != "not measured"]
    assert {t.name.removesuffix(", speed-up"): (t.reached, t.holds) for t in targets} == {
        "common: learned over the fastest uniform peer": (0.5, "no"),
        "common: learned by sample_many over the fastest uniform peer": (2, "yes"),
        "paper-loader: uniform over the fastest uniform peer": (3, "yes"),
        "paper-loader: uniform over the fastest uniform peer that reuses its buffer": (1.5, "yes"),
        "paper-loader: learned over the fastest uniform peer": (1.5, "yes"),
        "paper-loader: learned over the fastest uniform peer that reuses its buffer": (0.75, "no"),
        "links, small: uniform over PyG's loader on the CPU": (2.5, "yes"),
        "typed, large: uniform over PyG's loader on the CPU": (1.5, "yes"),
        "common-loader: shared to our uniform, ratio of nodes": (0.6, "no"),
        "common-loader: shared over our uniform": (1.5, "yes"),
        "epoch: Thanos over the fastest uniform peer": (1.05, "no"),
    }


def test_only_a_peer_on_the_gpu_counts_there(targets_of):
    table = made_up(LOADERS, "cuda:0")
    targets = targets_of("sampling", table)
    assert list(targets.holds) == ["no"] * 2 + ["not measured"] * 8 and list(targets.reached[:2]) == [1.5, 2e6]
    table.loc[table.library == "DGL", "device"] = "cpu"
    assert targets_of("sampling", table).reached[0] == 4.5


def test_the_kernels_targets_from_a_made_up_table(targets_of):
    rows = [
        ("triton", "paper", "loader, learned", 200e-6, None),
        ("triton", "paper", "batch, learned, captured", 50e-6, None),
        ("triton", "paper", "batch, learned", 100e-6, None),
        ("torch", "paper", "batch, learned", 800e-6, None),
        ("torch", "all edges", "copy", 1, 800),
        ("triton", "all edges", "exp3m_probabilities", 2, 1000),
        ("triton", "paper", "Thanos GCN epoch", 0.75, None),
    ]
    cases = pd.DataFrame(rows, columns=["form", "part", "task", "seconds", "bytes_counted"])
    targets = targets_of("kernels", cases.assign(edges=3000))
    assert list(targets.holds) == ["no", "yes", "no", *["not measured"] * 3, "yes", "no"]
    assert list(targets.reached.dropna()) == pytest.approx([200, 50, 8, 62.5, 0.75])
    assert targets.against[0] == "3,000 edges a batch"


def test_scaling_is_judged_by_the_slowest_rank_of_a_made_up_table(targets_of):
    cases = [
        {"part": "idle", "anonymous_peak_gb": 0.2},
        {"part": "epochs", "form": "in_memory", "seconds": 2},
        {"part": "epochs", "form": "mapped", "seconds": 2.2, "policy_bytes": 5e8},
        {"part": "mapped alone", "anonymous_peak_gb": 1.1},
        {"part": "2 ranks", "form": "replicated", "seconds": 5},
        {"part": "2 ranks", "form": "partitioned", "replica": 0, "seconds": 7, "rewards_bytes": 1000},
        {"part": "2 ranks", "form": "partitioned", "replica": 1, "seconds": 8, "rewards_bytes": 3000},
    ]
    targets = targets_of("scaling", pd.DataFrame(cases)).dropna(subset="reached").fillna({"holds": ""})
    expected = [[2, ""], [1.1, "yes"], [0.4, "no"], [5, ""], [1.6, "no"], [2, ""]]
    assert targets[["reached", "holds"]].to_numpy().tolist() == expected


def test_the_first_releases_peers_are_still_drawn(tmp_path):
    targets = redrawn(HERE / "format_1" / "sampling.csv", tmp_path)
    new = targets.name.str.contains("loader|sample_many|compiling")
    assert new.sum() == 20 and (new == (targets.holds == "not measured")).all()
    assert "3,776 edges a batch to our 3,020" in (tmp_path / "targets.md").read_text()
    assert "extrapolated" not in (tmp_path / "sampling.md").read_text()


def test_the_first_releases_kernels_are_still_drawn_with_their_plot(tmp_path):
    targets = redrawn(HERE / "format_1" / "kernels.csv", tmp_path)
    assert (targets.name.str.contains("loader|speed-up") == (targets.holds == "not measured")).all()
    lines = (tmp_path / "kernels.md").read_text().splitlines()[2:]
    header, _, *rows = ([cell.strip() for cell in line[1:].split("|")] for line in lines)
    speed_ups = {(row[1], row[2]): row[header.index("speed up over torch")] for row in rows}
    assert speed_ups["batch, learned, captured", "triton"] == "" and float(speed_ups["draw, learned", "triton"]) > 1
    assert (tmp_path / "kernels.png").is_file()


@pytest.mark.parametrize("name", ["peers/sampling.csv", "gpu/kernels/kernels.csv"])
def test_the_stored_results_reach_what_their_stored_targets_say(name, tmp_path):
    stored = read_csv((RESULTS / name).with_name("targets.csv"))
    pd.testing.assert_frame_equal(redrawn(RESULTS / name, tmp_path), stored, rtol=1e-4)


def test_the_second_releases_scaling_and_loading_give_the_figures_that_it_published(tmp_path):
    published = [4.28, 1.03, 0.154, 0.485, 0.00536, 75, 1.35, 0.269, 6.01, 1.35, 52.3, 656, 36.2, 78.3, 982, 54.1, 152]
    assert list(redrawn(HERE / "format_2" / "scaling.csv", tmp_path).reached) == pytest.approx(published, rel=0.004)
    report(Path(shutil.copy(HERE / "format_2" / "loading.csv", tmp_path)))
    *_, parquet = (tmp_path / "loading.md").read_text().splitlines()
    assert {"10,000,000", "parquet", "7,164", "0.917"} <= set(parquet.split())


def test_a_stored_long_table_is_drawn_again(tmp_path):
    targets = redrawn(HERE / "format_3" / "scaling.csv", tmp_path)
    assert targets.reached.notna().all() and list(targets.reached[:2]) == pytest.approx([0.014, 1.26], rel=0.01)


@pytest.mark.parametrize("name", ["format_1/kernels.csv", "format_1/sampling.csv", "format_2/loading.csv"])
def test_an_earlier_layout_loses_no_case_and_no_time(name, tmp_path):
    earlier = read_csv(HERE / name)
    write_csv(read_long(HERE / name), tmp_path / "long.csv")
    seconds = earlier.seconds if "seconds" in earlier else earlier.median_ms / 1000
    np.testing.assert_allclose(read_cases(tmp_path / "long.csv").seconds, seconds, rtol=1e-9)


def test_an_extrapolated_epoch_is_marked_and_a_failed_case_kept(tmp_path):
    rows = [{"task": "epoch", "extrapolated": True}, {"status": "out of memory", "median_ms": None}]
    earlier = read_csv(HERE / "format_1" / "sampling.csv").iloc[1].to_dict()
    write_csv([earlier | row for row in rows], tmp_path / "sampling.csv")
    report(tmp_path / "sampling.csv")
    *_, extrapolated, failed = (tmp_path / "sampling.md").read_text().splitlines()
    assert "0.204, extrapolated" in extrapolated and "out of memory" in failed


def test_another_table_is_refused():
    with pytest.raises(UserError, match="not the table of a benchmark"):
        read_cases(HERE / "format_1" / "regret.csv")
