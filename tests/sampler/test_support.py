"""The table of what goes with what. Each refusal is also tested where it is made."""

from itertools import combinations

import pytest
import torch
from torch_geometric.data import Data, HeteroData

from tests.graphs import random_edges
from thanos_gnn.models import History
from thanos_gnn.sampler import Graph, LearningSampler, WeightedSampler, support
from thanos_gnn.sampler.loader import ThanosLoader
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
    explores = isinstance(sampler, LearningSampler) or sampler.attention is not None
    assert getattr(sampler, "gamma", None) == (0.25 if explores else None)
    assert all(getattr(sampler, option) == value for option, value in kind.fixed.items())


MODES = (
    *(support.TYPES, support.TIMES, support.REPLACE, support.LAST, support.DISJOINT),
    *(support.EXCLUDED, support.STATIC, support.INDUCED, support.HISTORY),
)


def draw_with(name, modes):
    edges, key = random_edges(), ("node", "to", "node") if support.TYPES in modes else None
    times = torch.arange(60) if support.TIMES in modes or support.LAST in modes else None
    if key is None:
        graph = Graph.from_edge_index(edges, 60, node_times=times)
        data = Data(edge_index=graph, num_nodes=60)
    else:
        graph = Graph.from_typed_edges(
            {key: edges}, {"node": 60}, node_times=None if times is None else {"node": times}
        )
        data = HeteroData({"node": {"num_nodes": 60}, key: {"edge_index": graph}})
    keywords = {
        "backend": "torch",
        "replace": support.REPLACE in modes,
        "disjoint": support.DISJOINT in modes,
        "temporal_strategy": "last" if support.LAST in modes else "uniform",
        "subgraph_type": "induced" if support.INDUCED in modes else "directional",
    }
    if name == "weights":
        sampler = WeightedSampler(graph, [2], torch.ones(500), **keywords)
    else:
        sampler = support.SAMPLERS[name].build(graph, {"fanouts": [2], "num_hops": 1, "num_parts": 2}, **keywords)
    batch = sampler.sample([0, 9], support.STATIC in modes, excluded=[0] if support.EXCLUDED in modes else None)
    if support.INDUCED in modes:
        ThanosLoader(data, input_nodes=key and "node", neighbor_sampler=sampler)([0, 9])
    if support.HISTORY in modes:
        History(graph).mean(torch.ones(len(batch.nodes), 2), batch)


@pytest.mark.filterwarnings("ignore::thanos_gnn.sampler.StepSizeWarning")
@pytest.mark.parametrize("name", [*support.SAMPLERS, "weights"])
def test_a_sampler_draws_with_any_two_modes_unless_the_table_refuses_them(name):
    part = support.WEIGHTS if name == "weights" else support.SAMPLERS[name].part
    for modes in (*combinations(MODES, 1), *combinations(MODES, 2)):
        try:
            draw_with(name, modes)
            error = None
        except ValueError as refused:
            error = refused
        assert (error is None) == (support.refusal(part, *modes) is None), ([mode.name for mode in modes], error)


def test_the_matrix_gives_each_refusal_in_a_column_or_by_name():
    table = support.matrix([Part("Attention", Need.ONE_TYPE, Need.LINEAR_LAYERS)])
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
    cells = {row[0]: dict(zip(header, row, strict=True)) for row in rows}
    assert [name for name, cell in cells["Attention"].items() if cell == "no"] == ["types"]
    assert cells["Attention"]["nor with"] == "an exact first layer"
    assert (cells["`thanos`"]["a partitioned graph"], cells["`cluster`"]["a partitioned graph"]) == ("yes", "no")
