"""PyG's adapters for `peers.py`. Its samplers run on a CPU only."""

from functools import cache, partial
from itertools import accumulate, count, pairwise
from typing import Any

import torch
from torch import Tensor

from thanos_gnn.harness.benchmarks.peer_model import AggregateFirst, Stack, learner
from thanos_gnn.harness.benchmarks.peers import Draw, Files, Subgraph, load
from thanos_gnn.harness.benchmarks.streams import Stream
from thanos_gnn.models.dropout import relu_dropout


def pyg_lib(files: Files, fanouts: list[int], policy: str, form: str) -> Draw:
    """`form` is the type of ids. Edge ids are not asked for, which saves time."""
    from pyg_lib.sampler import neighbor_sample

    indptr, indices = load(files, "indptr", form), load(files, "indices", form)
    weights = load(files, "weights") if policy == "weighted" else None

    def draw(seeds: Tensor) -> Subgraph:
        sources, targets, nodes, *_ = neighbor_sample(
            indptr, indices, seeds, fanouts, edge_weight=weights, csc=True, return_edge_id=False
        )
        return Subgraph(nodes, len(sources), (sources, targets))

    return draw


def torch_sparse(files: Files, fanouts: list[int], policy: str, form: str) -> Draw:
    """It takes no weights, and no ids but int64."""
    import torch_sparse  # noqa: F401  (registers the operator)

    indptr, indices = load(files, "indptr", form), load(files, "indices", form)

    def draw(seeds: Tensor) -> Subgraph:
        nodes, sources, targets, _ = torch.ops.torch_sparse.neighbor_sample(
            indptr, indices, seeds, fanouts, False, True
        )
        return Subgraph(nodes, len(sources), (sources, targets))

    return draw


def loader_of(seeds: Tensor, folder: str, mode: str, batch_size: int, fanouts: list[int], form: str) -> Any:
    """`form` is "main process", or "workers" for one a thread."""
    from torch_geometric.loader import LinkNeighborLoader, NeighborLoader

    from thanos_gnn.harness.benchmarks import modes

    data = modes.data_of(Files(folder, seeds.device), mode)
    workers = {"num_workers": torch.get_num_threads(), "persistent_workers": True} if form == "workers" else {}
    arguments = modes.arguments_of(data, mode, seeds.unique(), batch_size) | workers
    return (LinkNeighborLoader if mode == "links" else NeighborLoader)(data, fanouts, **arguments)


def loading(seeds: Tensor, **options: Any) -> Stream:
    """A job for the runner: a user's loop over PyG's own loader, epoch after epoch."""
    from thanos_gnn.harness.benchmarks import modes

    loader = loader_of(seeds, **options)
    return ((*sizes, 1) for _ in count() for sizes in modes.epoch(loader))


@cache
def _loader(files: Files, fanouts: tuple[int, ...]) -> Any:
    """Of the edges alone, since a step gathers the features into a kept buffer."""
    from torch_geometric.data import Data
    from torch_geometric.loader import NeighborLoader

    from thanos_gnn.harness.benchmarks import modes

    data = modes.data_of(files, "nodes")
    return NeighborLoader(Data(edge_index=data.edge_index, num_nodes=data.num_nodes), list(fanouts), is_sorted=True)


def training(
    files: Files, fanouts: list[int], policy: str, form: str, model: str, sizes: list[int], dropout: float, lr: float
) -> Draw:
    """A step on `NeighborLoader`'s batch, with PyG's own model or with layers that compute only their targets.

    Those sum over a list of edges, or as a product with a CSR matrix.
    """
    from torch_geometric.nn import GCN, GraphSAGE, SimpleConv
    from torch_geometric.utils import spmm

    loader, stock, summed = _loader(files, tuple(fanouts)), form == "trim_to_layer", SimpleConv("sum")
    if stock:
        kind = GraphSAGE if model == "sage" else partial(GCN, normalize=False)
        activate = partial(relu_dropout, rate=dropout, training=True)
        network = kind(sizes[0], sizes[1], len(fanouts), sizes[-1], dropout=0, act=activate)
    else:

        def aggregate(block: tuple[Tensor, int], h: Tensor) -> Tensor:
            edges, rows = block
            if form == "aggregate first":
                return summed((h, h[:rows]), edges)
            rowptr = torch._convert_indices_from_coo_to_csr(edges[1], rows)
            return spmm(torch.sparse_csr_tensor(rowptr, edges[0], h.new_ones(edges.shape[1]), (rows, len(h))), h)

        network = Stack((AggregateFirst(model, aggregate, *shape) for shape in pairwise(sizes)), dropout)
    learn = learner(files, network, lr)

    def step(seeds: Tensor) -> Subgraph:
        batch = loader(seeds)
        edge_index, nodes, edges = batch.edge_index, batch.num_sampled_nodes, batch.num_sampled_edges
        if stock:
            learn(seeds, batch.n_id, edge_index, num_sampled_nodes_per_hop=nodes, num_sampled_edges_per_hop=edges)
        else:
            hops = zip(accumulate(edges), accumulate(nodes[:-1]), strict=True)
            learn(seeds, batch.n_id, [(edge_index[:, :end], rows) for end, rows in hops][::-1])
        return Subgraph(batch.n_id, edge_index.shape[1], batch)

    return step
