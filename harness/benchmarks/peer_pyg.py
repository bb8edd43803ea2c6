"""PyG's adapters for `peers.py`. Its samplers run on a CPU only."""

from functools import cache, partial
from itertools import count
from typing import Any

import torch
from torch import Tensor, nn

from thanos_gnn.harness.benchmarks.peers import Draw, Files, Subgraph, load
from thanos_gnn.harness.benchmarks.streams import Stream
from thanos_gnn.models.dropout import relu_dropout


def pyg_lib(files: Files, fanouts: list[int], weighted: bool, form: str) -> Draw:
    """`form` is the type of ids. Edge ids are not asked for, which saves time."""
    from pyg_lib.sampler import neighbor_sample

    indptr, indices = load(files, "indptr", form), load(files, "indices", form)
    weights = load(files, "weights") if weighted else None

    def draw(seeds: Tensor) -> Subgraph:
        sources, targets, nodes, *_ = neighbor_sample(
            indptr, indices, seeds, fanouts, edge_weight=weights, csc=True, return_edge_id=False
        )
        return Subgraph(nodes, len(sources), (sources, targets))

    return draw


def torch_sparse(files: Files, fanouts: list[int], weighted: bool, form: str) -> Draw:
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
    """A factory for `streams.build`: a user's loop over PyG's own loader, epoch after epoch."""
    from thanos_gnn.harness.benchmarks import modes

    loader = loader_of(seeds, **options)
    return ((*sizes, False) for _ in count() for sizes in modes.epoch(loader))


@cache
def _loader(files: Files, fanouts: tuple[int, ...]) -> Any:
    from torch_geometric.loader import NeighborLoader

    from thanos_gnn.harness.benchmarks import modes

    return NeighborLoader(modes.data_of(files, "nodes"), list(fanouts), is_sorted=True)


def training(files: Files, fanouts: list[int], sizes: list[int], dropout: float, lr: float, form: str) -> Draw:
    """A step on `NeighborLoader`'s batch, with PyG's own model or with layers that compute only their targets.

    Both take a plain sum or mean of the neighbours, which spares them the work of GCN's normalisation, and both
    have our dropout.
    """
    from torch_geometric.nn import GCN, SimpleConv

    loader, activate = _loader(files, tuple(fanouts)), partial(relu_dropout, rate=dropout, training=True)
    inputs, hidden, classes = sizes
    stock = form == "trim_to_layer"
    if stock:
        model = GCN(inputs, hidden, 2, classes, dropout=0, act=activate, normalize=False)
    else:
        model, mean = nn.ModuleList([nn.Linear(inputs, hidden), nn.Linear(hidden, classes)]), SimpleConv("mean")
    optimizer = torch.optim.Adam(model.parameters(), lr, fused=True)

    def step(seeds: Tensor) -> Subgraph:
        batch = loader(seeds)
        x, edge_index, nodes, edges = batch.x, batch.edge_index, batch.num_sampled_nodes, batch.num_sampled_edges
        if stock:
            logits = model(x, edge_index, num_sampled_nodes_per_hop=nodes, num_sampled_edges_per_hop=edges)
        else:
            h = activate(model[0](mean((x, x[: nodes[0] + nodes[1]]), edge_index)))
            logits = model[1](mean((h, h[: nodes[0]]), edge_index[:, : edges[0]]))
        optimizer.zero_grad()
        nn.functional.cross_entropy(logits[: len(seeds)], batch.y[: len(seeds)]).backward()
        optimizer.step()
        return Subgraph(batch.n_id, edge_index.shape[1], batch)

    return step
