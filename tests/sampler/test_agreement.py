"""The policy follows the beliefs, and batches estimate the sums that it weighs."""

import io
import pickle

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

from tests.graphs import random_edges
from tests.sampler.kinds import same
from thanos_gnn.kernels import reference
from thanos_gnn.sampler import AgreementSampler, Graph, UniformSampler, agreement
from thanos_gnn.sampler.loader import ThanosLoader

EDGES = random_edges()
GRAPH = Graph.from_edge_index(EDGES, 60)
FIRST, SECOND = 3 * torch.randn(2, 60, 4, generator=torch.Generator().manual_seed(0))


def expected(beliefs, k=3):
    weights, probs = (beliefs[EDGES[0]] * beliefs[EDGES[1]]).sum(1) + 0.02, np.zeros(EDGES.shape[1])
    for node in EDGES[1].unique():
        own = (EDGES[1] == node).numpy()
        probs[own] = reference.exp3m_probabilities(weights[own].log().numpy(), k, 0.1)[0]
    return torch.tensor(probs).float()


def test_probabilities_follow_the_running_mean_and_are_not_corrected_away(backend, device, monkeypatch):
    monkeypatch.setattr(agreement, "_EDGES_AT_ONCE", 200)
    sampler = AgreementSampler(GRAPH.to(device), [3], backend=backend, seed=0)
    torch.testing.assert_close(sampler.probabilities().cpu(), UniformSampler(GRAPH, [3]).probabilities())
    sampler.observe(FIRST)
    sampler.observe(SECOND.requires_grad_())
    probs = expected(0.7 * FIRST.softmax(1) + 0.3 * SECOND.detach().softmax(1))
    for static in (False, True):
        batch = sampler.sample(range(60), static).to("cpu")
        real, degrees = batch.edge_ids >= 0, batch.degrees[batch.edge_index[1]]
        torch.testing.assert_close(batch.probs[real], probs[batch.edge_ids[real]], rtol=1e-4, atol=0)
        torch.testing.assert_close(batch.scale, (degrees / 3).clamp(min=1) * real, rtol=1e-4, atol=0)
    whole = sampler.frozen([-1]).sample(range(60)).to("cpu")
    attention = probs * (GRAPH.degrees[EDGES[1]] / 3).clamp(min=1)
    torch.testing.assert_close(whole.scale, attention[whole.edge_ids], rtol=1e-4, atol=0)


def test_some_nodes_wait_for_a_refresh_and_bad_rows_are_dropped():
    sampler, beliefs = AgreementSampler(GRAPH, [3]), torch.full((60, 4), 0.25)
    sampler.observe(torch.cat([FIRST[:3], torch.full((1, 4), torch.nan)]), [0, 7, 0, 9])
    beliefs[[0, 7]] = FIRST[:2].softmax(1)
    torch.testing.assert_close(sampler.beliefs, beliefs)
    assert sampler.stats()["entropy_ratio"] == 1
    sampler.observe(FIRST[10:14], range(10, 14))
    beliefs[10:14] = FIRST[10:14].softmax(1)
    torch.testing.assert_close(sampler.probabilities(), expected(beliefs))


@pytest.mark.parametrize("observed", [[], [None], [None, [4, 2]]], ids=["nothing", "all", "some pending"])
def test_a_state_or_a_copy_goes_on_alike(observed):
    sampler, other = AgreementSampler(GRAPH, seed=0), AgreementSampler(GRAPH, seed=1)
    other.observe(SECOND)
    for nodes in observed:
        sampler.observe(FIRST if nodes is None else SECOND[:2], nodes)
    torch.save(sampler.state_dict(), file := io.BytesIO())
    other.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    samplers = sampler, other, pickle.loads(pickle.dumps(sampler))
    for _ in range(2):
        first, *rest = (own.sample(range(20)) for own in samplers)
        assert all(same(first, batch) for batch in rest)
        for own in samplers:
            own.observe(SECOND[:4], [1, 3, 5, 7])
    assert pickle.loads(pickle.dumps(first)).attention is None


@pytest.mark.filterwarnings("error")
def test_the_loader_passes_beliefs_on_and_expects_no_update():
    loader = ThanosLoader(Data(x=FIRST, edge_index=EDGES), [3], batch_size=30, policy="agreement")
    loader.observe(FIRST)
    for batch in [*loader, *loader]:
        torch.testing.assert_close(batch.edge_prob, expected(FIRST.softmax(1))[batch.e_id], rtol=1e-4, atol=0)


def test_mistakes_are_named_and_change_nothing():
    sampler = AgreementSampler(GRAPH)
    sampler.observe(FIRST)
    for logits, nodes in ((FIRST[:5], None), (FIRST[:, :3], None), (FIRST[:, 0], None), (FIRST[:1], [60])):
        with pytest.raises(ValueError, match=r"logits must|seeds must"):
            sampler.observe(logits, nodes)
    with pytest.raises(ValueError, match="no beliefs"):
        sampler.load_state_dict(UniformSampler(GRAPH).state_dict())
    with pytest.raises(RuntimeError, match="frozen"):
        sampler.frozen().observe(FIRST)
    torch.testing.assert_close(sampler.beliefs, FIRST.softmax(1))
    sampler.replace = True
    with pytest.raises(ValueError, match="replace"):
        sampler.sample([0])


@pytest.mark.gpu
def test_a_frozen_view_moves_no_tensor_and_shares_later_beliefs():
    """Torch says of any tensor on a GPU that it is in shared memory."""
    sampler = AgreementSampler(GRAPH.to("cuda"))
    places = [own.data_ptr() for own in sampler.attention]
    view = sampler.frozen()
    sampler.observe(FIRST.cuda())
    assert [own.data_ptr() for own in sampler.attention] == places and torch.equal(view.beliefs, sampler.beliefs)


@pytest.mark.parametrize("compatibility", [False, True])
def test_compatibility_finds_the_class_that_edges_lead_to(compatibility):
    """Each node has four neighbours of the next class and two of its own."""
    nodes = torch.arange(30)
    sources = (nodes[:, None] + torch.tensor([1, 4, 7, 10, 3, 6])) % 30
    graph = Graph.from_csc(torch.arange(31) * 6, sources.flatten())
    sampler = AgreementSampler(graph, [1], gamma=0.1, compatibility=compatibility)
    sampler.observe(50.0 * torch.eye(3)[nodes % 3])
    weights = torch.tensor([1.0] * 4 + [0.5] * 2 if compatibility else [0.0] * 4 + [1.0] * 2) + 0.02
    expected = (0.9 * weights / weights.sum() + 0.1 / 6).repeat(30)
    torch.testing.assert_close(sampler.probabilities(), expected, atol=1e-4, rtol=0)
