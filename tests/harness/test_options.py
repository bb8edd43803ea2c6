"""`--help` and `--version`; and an option that is given twice drops no file and no column."""

import re
from dataclasses import fields

import pytest

from tests.graphs import planted_tables
from thanos_gnn.harness.commands.options import PANELS
from thanos_gnn.harness.training.settings import Settings, flag


def test_every_setting_is_in_one_panel():
    assert sorted(name for names in PANELS.values() for name in names) == sorted(spec.name for spec in fields(Settings))


def test_help_shows_the_panels_in_order_and_the_data_set_first(command):
    _, text, _ = command("train", "--help")
    shown = [title or option for title, option in re.findall(r"^╭─ (.+?) ─|^│ (--[\w-]+)", text, re.MULTILINE)]
    grouped = [line for title, names in PANELS.items() for line in (title, *map(flag, names))]
    assert shown == ["Options", "--out", "--resume", "--tensorboard", "--help", *grouped] and grouped[1] == "--dataset"
    assert "list[" not in text


def test_the_version_is_that_of_the_installed_package(command, tmp_path, monkeypatch):
    (folder := tmp_path / "thanos_gnn-9.8.7.dist-info").mkdir()
    (folder / "METADATA").write_text("Name: thanos-gnn\nVersion: 9.8.7\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert command("--version") == (0, "thanos-gnn 9.8.7\n", "")


@pytest.mark.parametrize("option", ["--edges", "--nodes", "--dataset", "--label-column"])
def test_two_names_for_one_thing_are_refused(command, option):
    status, _, errors = command("inspect", option, "a.csv", option, "b.csv")
    assert status == 2 and f"{option} is given as 'a.csv' and as 'b.csv'" in errors


@pytest.mark.parametrize("option", ["--ignore", "--features"])
def test_lists_of_columns_add_up(command, tmp_path, option):
    graph = "inspect", "--dataset", planted_tables(tmp_path / "graph")
    twice = command(*graph, option, "x0", option, "x1,x2")
    assert twice[0] == 0 and twice == command(*graph, option, "x0,x1,x2") != command(*graph, option, "x1,x2")
