"""The table of what goes with what. Each refusal is also tested where it is made."""

import pytest

from tests.graphs import random_edges
from thanos_gnn.sampler import Graph, LearningSampler, support
from thanos_gnn.sampler.support import Need, Part


def test_a_refusal_names_both_parts_and_the_cause_in_either_order():
    message = "--history needs the whole graph on each rank, so it cannot go with a partitioned graph"
    parts = support.HISTORY.called("--history"), None, support.ANY_SAMPLER, support.PARTITIONED
    assert support.refusal(*parts) == support.refusal(*parts[::-1]) == message
    with pytest.raises(ValueError, match=message):
        support.check(*parts)
    support.check(*parts[:-1])


@pytest.mark.parametrize("need", Need)
def test_every_need_has_words_and_no_part_refuses_itself(need):
    assert support.refusal(Part("one", needs=need), Part("other", denies=need)).startswith("one needs ")
    assert support.refusal(Part("both", need, need)) is None


@pytest.mark.parametrize("name", support.SAMPLERS)
def test_each_name_builds_a_sampler_from_the_options_that_it_can_use(name):
    kind, offered = support.SAMPLERS[name], {"fanouts": [2, 2, 2], "num_hops": 3, "num_parts": 2, "gamma": 0.25}
    sampler = kind.build(Graph.from_edge_index(random_edges()), offered, seed=5)
    assert (len(sampler.fanouts), sampler.seed) == (3, 5)
    assert kind.holds_policy == (isinstance(sampler, LearningSampler) or sampler.attention is not None)
    assert getattr(sampler, "gamma", None) == (0.25 if kind.holds_policy else None)
    assert all(getattr(sampler, option) == value for option, value in kind.fixed.items())


def test_the_matrix_gives_each_refusal_in_a_column_or_by_name():
    table = support.matrix([Part("Attention", Need.ONE_TYPE, Need.LINEAR_LAYERS)])
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
    cells = {row[0]: dict(zip(header, row, strict=True)) for row in rows}
    assert [name for name, cell in cells["Attention"].items() if cell == "no"] == ["types"]
    assert cells["Attention"]["nor with"] == "history, an exact first layer"
    assert (cells["`thanos`"]["a partitioned graph"], cells["`cluster`"]["a partitioned graph"]) == ("yes", "no")
