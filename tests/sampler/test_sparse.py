"""Sparse matrices in and out, and the loader against PyG's own. Tests that need torch-sparse skip without it."""

import pytest
import torch
import torch_geometric.transforms as T
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import GCN as StockGCN
from torch_geometric.nn import GraphSAGE

from thanos_gnn.models import GAT, GCN
from thanos_gnn.sampler import FullSampler, Graph, ThanosSampler
from thanos_gnn.sampler.loader import ThanosLoader

N = 40
pytestmark = pytest.mark.filterwarnings("ignore:Sparse CS. tensor support", "ignore:Converting sparse tensor")


@pytest.fixture
def dense():
    """A directed graph's weights, with a row for each target. The last rows are empty."""
    torch.manual_seed(0)
    weights = (torch.rand(N, N) + 1) * (torch.rand(N, N) < 0.2)
    weights[-3:] = 0
    return weights.fill_diagonal_(0)


@pytest.fixture(params=["coo", "csr", "csc", "torch_sparse"])
def adj_t(request, dense):
    if request.param == "torch_sparse":
        return pytest.importorskip("torch_sparse").SparseTensor.from_dense(dense)
    return dense.to_sparse(layout=getattr(torch, f"sparse_{request.param}"))


def values_of(matrix):
    return matrix.values() if torch.is_tensor(matrix) else matrix.storage.value()


def test_edges_are_numbered_in_storage_order(adj_t, dense):
    graph = Graph.from_sparse(adj_t)
    sources, targets = graph.edge_index()
    assert graph.num_nodes == N and torch.equal(dense[targets, sources], values_of(adj_t))


@pytest.mark.parametrize("torch_sparse", [False, True])
def test_a_batchs_matrix_sums_its_messages(dense, torch_sparse):
    kind = pytest.importorskip("torch_sparse").SparseTensor if torch_sparse else torch.Tensor
    edges = dense.nonzero().T.flip(0).repeat(1, 2)  # every edge twice
    sampler = ThanosSampler(Graph.from_edge_index(edges, N), [6, 3], seed=0)
    for batch in (sampler.sample([5, 1, 5, N - 1]), sampler.sample([5, -1], static=True)):
        x, weights = torch.randn(len(batch.nodes), 4), torch.rand(len(batch.probs), requires_grad=True)
        sources, targets = batch.edge_index
        for values in (None, weights):
            real = (batch.edge_ids >= 0) * (1 if values is None else values)
            expected = torch.zeros_like(x).index_add(0, targets, real[:, None] * x[sources])
            matrix = batch.adj_t(values, torch_sparse=torch_sparse)
            assert isinstance(matrix, kind)
            torch.testing.assert_close(matrix @ x, expected)
        torch.testing.assert_close(*(torch.autograd.grad(out.sum(), weights) for out in (matrix @ x, expected)))
    # No product here: torch-sparse divides by the number of rows, which kills the process.
    assert sampler.sample([]).adj_t(torch_sparse=torch_sparse).to_dense().shape == (0, 0)


def test_the_loader_keeps_edge_attributes_in_the_order_of_adj_t(adj_t, dense):
    data = Data(x=torch.randn(N, 4), adj_t=adj_t, edge_value=values_of(adj_t))
    loader = ThanosLoader(data, [3, 2], batch_size=10, seed=0)
    twin = ThanosSampler(loader.node_sampler.graph, [3, 2], eta=0.1, reward="normalized", seed=0)
    for batch, seeds in zip(loader, torch.arange(N).split(10), strict=True):
        drawn = twin.sample(seeds)
        weights = values_of(adj_t)[drawn.edge_ids]
        assert type(batch.adj_t) is type(adj_t) and "edge_index" not in batch
        assert torch.equal(batch.adj_t.to_dense(), drawn.adj_t(weights).to_dense())
        assert torch.equal(values_of(batch.adj_t), batch.edge_value)
        assert torch.equal(batch.edge_prob[batch.e_id.argsort()], drawn.probs[drawn.edge_ids.argsort()])
        loader.update(batch, edge_weight=batch.edge_value)
        twin.update(drawn, batch.x, weights)
    assert twin.log_weights().any() and torch.equal(loader.node_sampler.log_weights(), twin.log_weights())
    empty = loader([])
    assert GraphSAGE(4, 8, 2, 3)(empty.x, empty.adj_t).shape == (0, 3)


def test_stock_models_infer_from_adj_t(adj_t, dense):
    x, model = torch.randn(N, 4), StockGCN(4, 8, 2, 3, normalize=False).eval()
    edges = dense.nonzero().T
    exact = model(x, edges.flip(0), dense[edges[0], edges[1]])
    data = Data(x=x, adj_t=adj_t)
    view = ThanosLoader(data, [3]).node_sampler.frozen([-1])
    torch.testing.assert_close(model.inference(ThanosLoader(data, batch_size=16, neighbor_sampler=view)), exact)


def test_trim_to_layer_on_a_sparse_tensor(dense):
    pytest.importorskip("torch_sparse")
    data = T.ToSparseTensor()(Data(x=torch.randn(N, 4), edge_index=dense.nonzero().T.flip(0)))
    batch, model = next(iter(ThanosLoader(data, [3, 2], batch_size=5))), GraphSAGE(4, 8, 2, 3)
    hops = {"num_sampled_nodes_per_hop": batch.num_sampled_nodes, "num_sampled_edges_per_hop": batch.num_sampled_edges}
    torch.testing.assert_close(model(batch.x, batch.adj_t, **hops)[:5], model(batch.x, batch.adj_t)[:5])


@pytest.mark.parametrize("model", [GCN, GAT])
def test_our_models_run_on_a_graph_from_a_matrix(adj_t, model):
    graph, x, model = Graph.from_sparse(adj_t), torch.randn(N, 4), model(4, 8, 2, 3)
    batch = FullSampler(graph, 2).sample(range(10))
    logits = model(x[batch.nodes], batch)
    torch.testing.assert_close(logits, model.inference(x, graph)[:10])
    logits.sum().backward()
    assert all(parameter.grad is not None for parameter in model.parameters())


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("inputs", [None, torch.arange(N) % 3 == 0, torch.tensor([7, N - 1, 2, 30, 4])])
def test_batches_equal_neighbor_loaders_up_to_their_order_within_a_hop(dense, inputs, sparse):
    pytest.importorskip("pyg_lib")
    edges = dense.nonzero().T[:, torch.randperm(int(dense.count_nonzero()))]
    data = Data(torch.randn(N, 4), edges, torch.randn(edges.shape[1], 2), edge_weight=torch.rand(edges.shape[1]))
    data.name = "toy"
    if sparse:
        pytest.importorskip("torch_sparse")
        data = T.ToSparseTensor()(data)

    def canonical(batch):
        nodes, edges = batch.n_id.argsort(), batch.e_id.argsort()
        matrix = batch.adj_t.to_dense()[nodes][:, nodes] if sparse else batch.n_id[batch.edge_index[:, edges]]
        return [
            [hop.sort().values for hop in batch.n_id.split(batch.num_sampled_nodes)],
            [hop.sort().values for hop in batch.e_id.split(batch.num_sampled_edges)],
            [batch.n_id[: batch.batch_size], batch.input_id, batch.x[nodes], batch.edge_attr[edges], matrix],
        ]

    loaders = (loader(data, [-1, -1], inputs, batch_size=3) for loader in (ThanosLoader, NeighborLoader))
    for ours, theirs in zip(*loaders, strict=True):
        assert set(ours.keys()) == {*theirs.keys(), "edge_prob", "edge_scale"}
        torch.testing.assert_close(canonical(ours), canonical(theirs), rtol=0, atol=0)
