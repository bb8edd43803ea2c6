"""Jobs that check a peer's batches as they stream them. They run in the peer's interpreter."""

import sys
from importlib import import_module
from pkgutil import resolve_name

import torch

from thanos_gnn.harness.benchmarks import peers, streams


def sampling(seeds, adapter, folder, form, fanouts, policy, gather=""):
    files = peers.Files(folder, seeds.device)
    draw = resolve_name(adapter)(files, fanouts, policy, form)
    first, second = (draw(row) for row in seeds[:2].to(getattr(torch, form.split()[-1])))
    check(first, seeds[0], files, fanouts, policy == "weighted")
    if gather:
        read, x = peers.gatherer(files, gather), peers.load(files, "x")
        held, latest = read(first.nodes), read(second.nodes)
        assert held.equal(x[first.nodes.long()]) and latest.equal(x[second.nodes.long()]), "wrong features"
        assert (read(first.nodes).data_ptr() == held.data_ptr()) == (gather == "reused"), "wrong memory"
    return peers.sampling(seeds, adapter, folder, form, gather, fanouts=fanouts, policy=policy)


def stepping(seeds, adapter, folder, **options):
    files, losses, cross_entropy = peers.Files(folder, seeds.device), [], torch.nn.functional.cross_entropy
    step = resolve_name(adapter)(files, **options)

    def watched(*arguments):
        losses.append(cross_entropy(*arguments))
        return losses[-1]

    torch.nn.functional.cross_entropy = watched
    batches = [step(row) for row in seeds[:20]]
    torch.nn.functional.cross_entropy = cross_entropy
    check(batches[0], seeds[0], files, options["fanouts"])
    assert losses[-1] < losses[0] / 2, "it does not learn"
    return peers.stepping(seeds, adapter, folder, **options)


def first_neighbours(files, fanouts, policy, form):
    """An adapter that needs no library."""
    indptr, indices = peers.load(files, "indptr"), peers.load(files, "indices")
    return lambda seeds: peers.Subgraph(torch.cat([seeds, indices[indptr[seeds]]]), len(seeds), None)


def listing_modules(seeds, **options):
    for name in ("modes", "peer_model", "peer_pyg"):
        import_module(f"thanos_gnn.harness.benchmarks.{name}")
    return streams.Work(peers.sampling(seeds, **options), lambda: {"modules": list(sys.modules)})


def check(batch, seeds, files, fanouts, weighted=False):
    nodes = batch.nodes.long()
    assert nodes[: len(seeds)].equal(seeds) and len(nodes.unique()) == len(nodes), "wrong nodes"
    sources, targets = (torch.cat(ends).long() for ends in zip(*local_edges(batch.edges), strict=True))
    assert set(sources.tolist()) >= set(range(len(seeds), len(nodes))), "a node was reached by no edge"
    assert len(set(zip(sources.tolist(), targets.tolist(), strict=True))) <= batch.num_edges <= len(sources)
    rows = peers.load(files, "indices").view(len(peers.load(files, "x")), -1)  # the graph is regular
    assert (targets.bincount()[: len(seeds)] >= min(fanouts[0], rows.shape[1])).all(), "a seed has too few neighbours"
    found = rows[nodes[targets]] == nodes[sources, None]
    assert found.any(1).all(), "an edge is not in the graph"
    light = found & (peers.load(files, "weights").view_as(rows)[nodes[targets]] < 1)
    assert bool(light.sum() < len(sources) / 10) == weighted, "wrong use of the weights"


def local_edges(edges):
    """Pairs of sources and targets, from any library's form."""
    if hasattr(edges, "edge_index"):
        return [edges.edge_index]
    if isinstance(edges, tuple):
        return [edges]
    if hasattr(edges[0], "edges"):  # DGL's blocks, with or without their Python wrapper
        return [getattr(block, "_graph", block).edges(0)[:2] for block in edges]
    pairs, first = [], 0
    for offsets, sources in edges:
        pairs.append((sources, first + torch.repeat_interleave(offsets.diff())))
        first += len(offsets) - 1
    return pairs
