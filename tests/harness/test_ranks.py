"""Commands on several ranks: none waits for ever, and none repeats another's work."""

import json
import os
import resource
import shutil
import sys
from contextlib import nullcontext
from pathlib import Path

import pandas as pd
import pytest
import torch.distributed as dist

from tests.graphs import converted, planted_tables
from tests.launch import torchrun
from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.training import train
from thanos_gnn.harness.training.predict import predict
from thanos_gnn.harness.training.ranks import failing_together, joined

pytestmark = pytest.mark.slow
RUN = {"sampler": "thanos", "hidden": 4, "epochs": 1, "device": "cpu"}
REJOINS = 100


def main(folder, rank):
    """Each rank works in a folder of its own, as on a machine of its own."""
    dist.init_process_group("gloo")
    os.chdir(folder / str(rank))
    errors, given = {}, RUN | {"dataset": folder / "mapped"}

    def attempt(case, function, *arguments, within=nullcontext):
        try:
            with within():
                function(*arguments)
        except (UserError, OSError) as error:
            errors[case] = str(error)

    attempt("no checkpoint", train, {"epochs": 2}, "only-0", True)
    attempt("no checkpoint, but data", train, given | {"epochs": 2}, "only-0", True)
    attempt("no checkpoint to predict with", predict, "only-0", within=joined)
    attempt("another checkpoint", train, {"epochs": 3}, "unequal", True)
    attempt("no policy", train, {"epochs": 2}, "no-policy", True)
    attempt("no data", train, RUN | {"dataset": "graph-0"}, "new")
    attempt("other data", train, RUN | {"dataset": "graph"}, "new")
    attempt("no shared folder", train, given | {"partition": True}, "new")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for full, partition in ((0, False), (1, True)):
        resource.setrlimit(resource.RLIMIT_FSIZE, (700, limits[1]) if rank == full else limits)
        attempt(f"full disk {full}", train, given | {"partition": partition}, folder / "full")
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    for turn in range(REJOINS):
        attempt(f"turn {turn}", failing_together()(os.listdir), "only-0" if turn % 2 else ".", within=joined)
    Path("errors.json").write_text(json.dumps(errors))
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    train(RUN | {"dataset": converted(folder)}, folder / "run")
    for name in ("0/only-0", "0/unequal", "1/unequal", "0/no-policy", "1/no-policy"):
        shutil.copytree(folder / "run", folder / name)
    train({"epochs": 2}, folder / "1/unequal", resume=True)
    os.remove(*folder.glob("1/no-policy/policy-*"))
    for name, size in (("0/graph-0", 60), ("0/graph", 60), ("1/graph", 90)):
        planted_tables(folder / name, size)
    return folder


@pytest.fixture(scope="module")
def errors(folder):
    torchrun("-m", __name__, folder)
    return [json.loads((folder / str(rank) / "errors.json").read_text()) for rank in range(2)]


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("no checkpoint", "checkpoint.pt does not exist"),
        ("no checkpoint, but data", "do not see the same checkpoint"),
        ("no checkpoint to predict with", "checkpoint.pt does not exist"),
        ("another checkpoint", "do not see the same checkpoint"),
        ("no policy", "damaged or missing"),
        ("no data", "neither a data set nor a path"),
        ("other data", "do not see the same"),
        ("no shared folder", "not all ranks see the same"),
        ("full disk 0", "File too large"),
        ("full disk 1", "File too large"),
    ],
)
def test_a_fault_on_one_rank_is_an_error_on_all(errors, case, cause):
    assert all(cause in own[case] for own in errors)


def test_ranks_can_leave_just_after_an_exchange_and_join_again(errors):
    """Leaving races with gloo's threads, which can deadlock on torch 2.7."""
    for own in errors:
        assert [turn for turn in range(REJOINS) if f"turn {turn}" in own] == list(range(1, REJOINS, 2))


def test_a_policy_that_one_rank_cannot_write_leaves_nothing(errors, folder):
    assert [path.name for path in (folder / "full").iterdir()] == [".lock"]


def test_one_rank_makes_a_named_data_set(tmp_path):
    options = "--dataset=products-shaped", "--scale=0.001", f"--data-root={tmp_path}", "--hidden=4", "--epochs=1"
    assert torchrun("-m", "thanos_gnn.harness", "train", *options, "--out", tmp_path / "run").count("Generating") == 1


def test_predict_runs_under_torchrun(folder, tmp_path):
    torchrun("-m", "thanos_gnn.harness", "--", "predict", "--run", folder / "run", "--partition", "--out", tmp_path)
    alone = predict(folder / "run")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / alone.name), pd.read_csv(alone), atol=1e-5)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(os.environ["RANK"]))
