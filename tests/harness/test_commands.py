"""What all commands share, and `check`."""

import os
import shlex
import subprocess
import sys

import numpy as np
import pytest
import torch
import typer

from thanos_gnn.harness.cli import app
from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.reporting.files import claiming
from thanos_gnn.harness.reporting.tables import markdown_table, show_table
from thanos_gnn.kernels import torch_ops
from thanos_gnn.kernels.check import Comparison

COMMANDS = typer.main.get_command(app).commands


@pytest.mark.parametrize("name", COMMANDS)
def test_help_shows_every_default(name, command):
    status, text, _ = command(name, "--help")
    optional = [parameter for parameter in COMMANDS[name].params if not parameter.required]
    assert status == 0 and text.count("[default:") == len(optional) and "None" not in text


@pytest.mark.parametrize("arguments", [["train"], ["train", "--resume"], ["compare", "--seeds", 2]], ids=str)
def test_a_folder_has_one_writer_at_a_time(arguments, command, small_graph, tmp_path):
    arguments = *arguments, "--dataset", small_graph, "--epochs", 1, "--out", tmp_path / "run"
    with claiming(tmp_path / "run"):
        status, _, errors = command(*arguments)
    assert status == 2 and "another command is writing" in errors and not list(tmp_path.glob("run/[!.]*"))
    assert command(*arguments)[0] == 0


def test_a_run_that_is_refused_makes_no_folder(command, tmp_path):
    assert command("train", "--dataset", "croa", "--out", tmp_path / "run")[0] == 2 and not (tmp_path / "run").exists()


def out_of_memory_while_reading():
    try:
        np.empty(2**60, np.uint8)
    except MemoryError:
        raise UserError("the file is damaged") from None


@pytest.mark.parametrize(
    "work",
    [lambda: torch.empty(2**58), lambda: torch.empty(2**62, 8), lambda: bytes(2**60), out_of_memory_while_reading],
)
def test_a_lack_of_memory_gets_one_line(work, command, monkeypatch):
    monkeypatch.setattr("thanos_gnn.harness.training.run.train", lambda *_: work())
    status, _, errors = command("train", "--dataset", "cora")
    assert status == 2 and errors.startswith("error: the command ran out of memory") and errors.count("\n") == 1


def test_a_fault_of_ours_keeps_its_traceback(command, monkeypatch):
    monkeypatch.setattr("thanos_gnn.harness.training.run.train", lambda *_: torch.ones(2) @ torch.ones(3))
    with pytest.raises(RuntimeError, match="size"):
        command("train", "--dataset", "cora")


@pytest.mark.skipif(sys.platform != "linux", reason="others do not enforce the limit")
def test_a_limit_on_memory_that_torch_cannot_load_under_gets_one_line():
    line = f"ulimit -v 150000; {shlex.quote(sys.executable)} -m thanos_gnn.harness train --dataset cora"
    done = subprocess.run(line, shell=True, capture_output=True, text=True)
    assert done.returncode == 2 and "ran out of memory" in done.stderr and done.stderr.count("\n") == 1


def test_a_wide_table_goes_on_below_and_loses_no_cell(capsys):
    rows = [{"name": name, **{f"column {i}": f"[b]{name}{i}" * 3 for i in range(9)}} for name in "xy"]
    show_table("title", rows, 60)
    printed = capsys.readouterr().out
    assert max(map(len, printed.splitlines())) <= 60 and all(cell in printed for row in rows for cell in row.values())


def test_markdown_cells_stay_as_they_were_written():
    *_, row = markdown_table([{"a": "007", "b": "1.50", "c": "x|y\n*z*", "d": 3}]).splitlines()
    assert " ".join(row.split()) == r"| 007 | 1.50 | x\|y \*z\* | 3 |"


def test_check_names_each_back_end_that_it_skipped(command):
    status, printed, _ = command("check", "--device", "cpu")
    assert status == 0 and printed.count("skipped") == 1 and "triton back end was skipped: it needs a GPU" in printed
    status, _, errors = command("check", "--device", "cpu", "--backend", "triton")
    assert status == 2 and "needs a GPU" in errors


def test_check_fails_on_a_mismatch(command, monkeypatch):
    monkeypatch.setattr(torch_ops, "gather", lambda values, ids, workspace: values[ids] + 1)
    status, printed, _ = command("check", "--backend", "torch")
    assert status == 1 and printed.count("MISMATCH") == 1


@pytest.mark.parametrize("compiler", ["", "cc"])
def test_check_says_when_triton_has_no_c_compiler(compiler, command, monkeypatch):
    failure = Comparison("triton", "draw", float("inf"), 1e-4, "RuntimeError")
    monkeypatch.setattr("thanos_gnn.harness.commands.check.check_kernels", lambda *_: [failure])
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("CC", compiler)
    status, printed, _ = command("check")
    assert status == 1 and ("needs a C compiler" in printed) == (not compiler)


@pytest.mark.slow
def test_check_runs_the_kernels_in_tritons_interpreter():
    pytest.importorskip("triton")
    command = [sys.executable, "-m", "thanos_gnn.harness", "check", "--device", "cpu", "--backend", "triton"]
    done = subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True)
    assert done.returncode == 0 and "triton" in done.stdout and "MISMATCH" not in done.stdout, done.stdout + done.stderr
