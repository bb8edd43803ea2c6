"""An option that is given twice drops no file and no column."""

import pytest

from tests.graphs import planted_tables


@pytest.mark.parametrize("option", ["--edges", "--nodes", "--dataset", "--label-column"])
def test_two_names_for_one_thing_are_refused(command, option):
    status, _, errors = command("inspect", option, "a.csv", option, "b.csv")
    assert status == 2 and f"{option} is given as 'a.csv' and as 'b.csv'" in errors


@pytest.mark.parametrize("option", ["--ignore", "--features"])
def test_lists_of_columns_add_up(command, tmp_path, option):
    graph = "inspect", "--dataset", planted_tables(tmp_path / "graph")
    twice = command(*graph, option, "x0", option, "x1,x2")
    assert twice[0] == 0 and twice == command(*graph, option, "x0,x1,x2") != command(*graph, option, "x1,x2")
