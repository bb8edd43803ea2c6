"""No command loses a byte that was in its folder, whoever put it there and under whatever name."""

import errno
import resource
import shutil
from contextlib import contextmanager
from itertools import count, islice
from pathlib import Path

import pandas as pd
import pytest

from tests.graphs import converted, planted_tables
from thanos_gnn.harness.benchmarks import scaling
from thanos_gnn.harness.commands import COMMANDS
from thanos_gnn.harness.experiments import compare, regret
from thanos_gnn.harness.reporting.files import one_command
from thanos_gnn.harness.reporting.results import read_csv, write_text
from thanos_gnn.harness.training import Checkpoint, train

TINY = "--hidden 4 --epochs 1"
GENERATED = "--scale 0.0002 --data-root data --device cpu"
RUNS = {
    "train": (f"train --dataset graph {TINY}", "--seed 1"),
    "train on a converted graph": (f"train --dataset mapped --sampler thanos {TINY}", "--epochs 2"),
    "predict": ("predict --run run", "--probabilities"),
    "embed": ("embed --run run", "--dataset other"),
    "compare": (f"compare --dataset graph {TINY} --seeds 2", "--seeds 3"),
    "experiment": ("experiment regret --seeds 2", "--seeds 3"),
    "bench": (f"bench --dataset graph {TINY} --models gcn --samplers graphsage,thanos", "--models gat"),
    "bench-loading": ("bench-loading --edges 10000 --repeats 1", "--edges 12000"),
    "bench-scaling": (f"bench-scaling {GENERATED}", "--scale 0.0003"),
    "bench-sampling": (f"bench-sampling {GENERATED} --parts state", "--scale 0.0003"),
    "bench-kernels": (f"bench-kernels {GENERATED} --budget 1e-6", "--scale 0.0003"),
}
"""A command line, and other options for it."""
BYSTANDERS = (
    *("notes.txt", ".lock", "previous-1/metrics.json", "previous-2", ".20240101.metrics.json"),
    *("policy-20240101/notes.txt", "policy-0123abcd/.metadata", "policy-0123abcd/__0_0.distcp", "policy/notes.txt"),
    *("policy-0123abcd.npy", "policy.npy"),
)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    planted_tables(folder / "other", 90)
    for graph, run in ((planted_tables(folder / "graph", 60), "run"), (converted(folder), "mapped-run")):
        train({"dataset": graph, "sampler": "thanos", "hidden": 4, "epochs": 1}, folder / run)
    return folder


@pytest.fixture
def succeeds(command, inputs, no_workers, monkeypatch):
    """Runs a command line among the inputs. Benchmarks start no workers, and experiments are short."""

    def run(line, *more):
        status, _, errors = command(*line.split(), *more)
        assert status == 0, errors

    trials = scaling._trials  # the later ones need processes for their ranks
    monkeypatch.setattr(scaling, "_trials", lambda *arguments: islice(trials(*arguments), 2))
    monkeypatch.setattr(regret, "HORIZONS", [10, 20])
    monkeypatch.setattr(compare, "_TRIED", ["graphsage", "thanos"])
    monkeypatch.chdir(inputs)
    return run


def test_every_command_that_writes_is_tried():
    tried = {line.split()[0].replace("-", "_") for line, _ in RUNS.values()}
    assert set(COMMANDS) - tried == {"inspect", "check", "convert"}


@pytest.mark.parametrize("name", [pytest.param(own, marks=[pytest.mark.slow] * ("kernels" in own)) for own in RUNS])
def test_every_byte_is_found_again(name, succeeds, tmp_path):
    (line, other), numbers = RUNS[name], count()

    def run(*options):
        before = contents(tmp_path)
        succeeds(line, *options, "--out", tmp_path)
        after = contents(tmp_path)
        for path, held in before.items():
            gained_rows = line.startswith(("compare", "experiment")) and after.get(path, b"").startswith(held)
            assert held in after.values() or gained_rows, path

    run()
    ours = [*contents(tmp_path)]
    for path in (*ours, *(folder / name for folder in {ours[0].parent, tmp_path} for name in BYSTANDERS)):
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(b'\xff a stranger\'s "file" %d\n,\n' % next(numbers))
    run()
    assert (tmp_path / "policy-20240101" / "notes.txt").exists()
    run(*other.split())


def test_convert_takes_no_folder_that_holds_anything(command, inputs, tmp_path):
    for name in ("graph.json", ".hidden"):
        (file := tmp_path / f"for {name}" / name).parent.mkdir()
        file.write_text("mine")
        for out in (file.parent, file):
            assert command("convert", "--dataset", inputs / "graph", "--out", out)[0] == 2
    assert [*contents(tmp_path).values()] == [b"mine"] * 2


@pytest.mark.parametrize("kind", ["folder", "link", "broken link"])
def test_folders_and_links_under_our_names_are_kept(kind, succeeds, tmp_path):
    out, mine, names = tmp_path / "out", tmp_path / "mine", (".lock", "checkpoint.pt", "metrics.json")
    out.mkdir()
    mine.write_text("mine")
    for name in names:
        if kind == "folder":
            (out / name).mkdir()
        else:
            (out / name).symlink_to(mine if kind == "link" else tmp_path / "nowhere")
    succeeds(f"train --dataset graph {TINY} --out", out)
    assert {path.name for path in (out / "previous-1").iterdir()} == {*names}
    assert mine.read_text() == "mine" and {*tmp_path.iterdir()} == {out, mine}


def test_the_same_answer_moves_nothing_and_an_edited_one_is_kept(succeeds, tmp_path):
    for _ in range(2):
        succeeds("predict --run run --out", tmp_path)
    ours = contents(tmp_path)
    assert sorted(path.name for path in ours) == ["predictions.csv", "predictions.parquet"]
    pd.read_csv(table := tmp_path / "predictions.csv").assign(checked=True).to_csv(table, index=False)
    edited = table.read_bytes()
    succeeds("predict --run run --out", tmp_path)
    assert contents(tmp_path) == ours | {tmp_path / "previous-1" / table.name: edited}


def test_an_experiment_goes_on_in_its_table_unless_that_was_edited(succeeds, tmp_path):
    for seeds in (2, 3):
        succeeds("experiment regret --seeds", seeds, "--out", tmp_path)
    (table,) = tmp_path.rglob("regret.csv")
    pd.read_csv(table).assign(mine=0.123456789).to_csv(table, index=False)
    edited = table.read_bytes()
    succeeds("experiment regret --seeds 4 --out", tmp_path)
    assert edited in contents(tmp_path).values() and read_csv(table).seed.nunique() == 4


def test_a_file_that_is_edited_while_its_command_runs_is_kept(tmp_path):
    with one_command():
        for text in ("1", "1 2"):
            write_text(text, tmp_path / "rows")
        (tmp_path / "rows").write_text("1 2 mine")
        write_text("1 2 3", tmp_path / "rows")
    assert sorted(contents(tmp_path).values()) == [b"1 2 3", b"1 2 mine"]


@pytest.mark.parametrize("stored", ["format_2", "format_3"])
def test_resuming_deletes_only_the_policy_that_it_replaces(stored, succeeds, tmp_path):
    run = shutil.copytree(Path(__file__).parent / stored / "mapped", tmp_path / "run")
    theirs = [run / "policy-387b1068" / "__9_9.distcp", run / "policy-20240101.npy"]  # the first among format 2's
    for path in theirs:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    succeeds("train --resume --epochs 3 --dataset", run, "--out", run)
    latest = run / Checkpoint.load(run).trainer["sampler"]["policy"]["file"]
    assert {path for path in contents(run) if "policy-" in str(path.relative_to(run))} == {latest, *theirs}


def test_a_checkpoint_cannot_have_another_file_deleted_as_its_policy(command, inputs, tmp_path):
    saved = Checkpoint.load(run := shutil.copytree(inputs / "mapped-run", tmp_path / "run"))
    saved.trainer["sampler"]["policy"] |= {"file": "metrics.json", "ranges": []}
    saved.save(run)
    status, _, errors = command("train", "--resume", "--epochs", 3, "--out", run)
    assert status == 2 and "damaged" in errors and (run / "metrics.json").exists()


def test_an_earlier_run_is_moved_with_its_policy_and_still_resumes(succeeds, inputs, tmp_path):
    run = shutil.copytree(inputs / "mapped-run", tmp_path / "run")
    succeeds(f"train --dataset mapped --sampler thanos {TINY} --out", run)
    succeeds("train --resume --epochs 2 --out", run / "previous-1")


@contextmanager
def room_for(size):
    """To a writer, this is a disk that fills up."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("fails", ["policy", "checkpoint", "second answer", "arrays", "tables"])
def test_a_full_disk_is_named_and_nothing_changes(fails, command, inputs, tmp_path, monkeypatch):
    if fails in ("arrays", "tables"):  # so that the disk fills while they are read
        monkeypatch.setattr("thanos_gnn.sampler.memory.SMALL", 1)
    run = tmp_path / "run"
    train({"dataset": inputs / "mapped", "sampler": "thanos", "hidden": 256, "epochs": 1}, run)
    train({"epochs": 2}, run, resume=True)  # so that Numba has nothing more to compile and store
    command("predict", "--run", run)
    size, *line = {
        "policy": (700, "train", "--resume", "--epochs", 3, "--out", run),
        "checkpoint": ((run / "checkpoint.pt").stat().st_size // 2, "train", "--resume", "--epochs", 3, "--out", run),
        "second answer": (14_000, "predict", "--probabilities", "--run", run),
        "arrays": (700, "convert", "--dataset", inputs / "planted.npz", "--out", run / "new"),
        "tables": (700, "convert", "--dataset", inputs / "graph", "--out", run / "new"),
    }[fails]
    before = contents(tmp_path), {*tmp_path.rglob("*")}
    with room_for(size):
        status, _, errors = command(*line)
    assert status == 2 and errors.splitlines()[-1].startswith(f"error: [Errno {errno.EFBIG}] cannot write {run}")
    assert (contents(tmp_path), {*tmp_path.rglob("*")}) == before
