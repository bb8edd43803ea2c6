"""On pure noise, no loader at its defaults shows a held-out answer. Each control shows that the probe would see one.

The probe is a linear fit, on half of the inputs, to what a batch shows of each. On the other half, the area under its
ROC curve has a standard error of 0.013 at chance, so `CHANCE` fails falsely once in 10,000 cases.
"""

import pytest
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import LinkLoader, NodeLoader

from thanos_gnn.sampler.loader import PygSampler, ThanosLinkLoader, ThanosLoader

pytestmark = pytest.mark.filterwarnings("ignore::thanos_gnn.sampler.StepSizeWarning")
CHANCE, FANOUTS, BUYS = pytest.approx(0.5, abs=0.05), [5, 2], ("user", "buys", "item")
TIMES = {
    "timeless": {},
    "uniform": {"time_attr": "time"},
    "last": {"time_attr": "time", "temporal_strategy": "last"},
    "on nodes": {"time_attr": "time"},
}
every_time = pytest.mark.parametrize("times", TIMES)
both_ways = pytest.mark.parametrize("adapter", [False, True], ids=["ours", "pygs"])


def held_out_auc(loader_of, shown):
    """`loader_of(half)` is a loader and what learns from it, and `shown(batch)` the probe's features and labels."""
    halves = []
    for half in (0, 1):
        (loader, learner), rows = loader_of(half), []
        for batch in loader:
            rows.append(shown(batch))
            if half == 0:
                learner.update(batch)
        features, labels = map(torch.cat, zip(*rows, strict=True))
        halves.append((torch.nn.functional.pad(features.double(), (0, 1), value=1), labels.double()))
    scores, labels = halves[1][0] @ (halves[0][0].pinverse() @ halves[0][1]), halves[1][1]
    return float((scores[labels == 1, None] - scores[labels == 0]).sign().mean() + 1) / 2


def into(batch, node_type, seeds):
    """For each type of edge into `seeds`: a [seeds, edges] mask, the edges' store, and that of their sources."""
    for key, store in batch.edge_items() if node_type else [(None, batch)]:
        if key is None or key[2] == node_type:
            yield seeds[:, None] == store.edge_index[1], store, batch[key[0]] if key else batch


def random_links(kind, times):
    """The graph, the type of its 2,000 links, those links, and their times."""
    random = torch.Generator().manual_seed(0)
    links, when = torch.randint(500, (2, 2000), generator=random), torch.randint(50, (2000,), generator=random)
    x, born = torch.randn(500, 2, generator=random), torch.randint(50, (500,), generator=random)
    if kind in ("directed", "undirected"):
        edges = links if kind == "directed" else torch.cat([links, links.flip(0)], dim=1)
        data = Data(x=x, edge_index=edges)
    else:
        data = HeteroData(user={"x": x}, item={"x": x})
        data[BUYS].edge_index, data["item", kind, "user"].edge_index = links, links.flip(0)
        data["item", "seen_by", "user"].edge_index = torch.randint(500, (2, 2000), generator=random)
    for store in data.node_stores if times == "on nodes" else data.edge_stores:
        store.time = born if times == "on nodes" else when.repeat(store.num_edges // 2000)
    return data, None if isinstance(data, Data) else BUYS, links, born[links].amax(0) if times == "on nodes" else when


def link_auc(kind, times, adapter, **control):
    data, key, links, when = random_links(kind, times)

    def loader_of(half):
        own, drawing = links[:, half::2], {"num_neighbors": FANOUTS, "seed": half, **TIMES[times], **control}
        inputs = {"edge_label_index": (key, own) if key else own, "neg_sampling": "binary", "batch_size": 50}
        inputs |= {"edge_label_time": when[half::2]} if TIMES[times] else {}
        if adapter:
            return LinkLoader(data, sampler := PygSampler(data, **drawing), **inputs), sampler
        return (loader := ThanosLinkLoader(data, **drawing, **inputs)), loader

    def shown(batch):
        """For each end: whether the other end is among its neighbours, their number, and the number it stands for."""
        labelled, types, columns = batch[key] if key else batch, key[::2] if key else (None, None), []
        ends = labelled.edge_label_index
        for end in (0, 1):
            others = (batch[types[1 - end]] if key else batch).n_id[ends[1 - end]]
            for mask, edges, sources in into(batch, types[end], ends[end]):
                meets = mask & (sources.n_id[edges.edge_index[0]] == others[:, None])
                columns += [meets.sum(1), mask.sum(1), (mask * edges.get("edge_scale", 1)).sum(1)]
        return torch.stack(columns, dim=1), labelled.edge_label

    return held_out_auc(loader_of, shown)


@both_ways
@every_time
@pytest.mark.parametrize("kind", ["directed", "undirected", "rev_buys", "bought_by"])
def test_random_links_cannot_be_told_from_their_negatives(kind, times, adapter):
    assert link_auc(kind, times, adapter) == CHANCE
    assert link_auc(kind, times, adapter, exclude=None) > 0.85


def node_auc(typed, times, adapter, told):
    """Nodes 0 and 1 have their numbers as features, and each sends a late edge to the nodes that have it as a label.

    If the loader is to be `told`, those edges are just early enough. With no times, they are there only then.
    """
    random, count = torch.Generator().manual_seed(0), 4000
    y, asked = torch.randint(2, (count,), generator=random), 10 + torch.randint(40, (count,), generator=random)
    noise, seeds = 2 + torch.randint(count - 2, (2, 3 * count), generator=random), torch.arange(2, count)
    x = torch.randn(count, 1, generator=random).index_copy_(0, torch.arange(2), torch.tensor([[-9.0], [9.0]]))
    edges = torch.cat([noise, torch.stack([y[seeds], seeds])], dim=1) if told or TIMES[times] else noise
    data = Data(x=x, y=y, edge_index=edges)
    if times == "on nodes":
        data.time, asked = torch.cat([torch.tensor([50, 50]), asked[2:]]), torch.full((count,), 49 + told)
    elif TIMES[times]:
        data.time = torch.cat([torch.randint(50, (3 * count,), generator=random), asked[seeds] + 1 - int(told)])
    if typed:
        kinds = torch.randint(2, (data.num_edges,), generator=random)
        data = data.to_heterogeneous(edge_type=kinds, node_type_names=["a"])
    sampler = PygSampler(data, FANOUTS, seed=0, **TIMES[times])

    def loader_of(half):
        own, drawing = seeds[half::2], sampler.frozen() if half else sampler
        inputs = {"input_nodes": ("a", own) if typed else own, "batch_size": 100}
        inputs |= {"input_time": asked[own]} if TIMES[times] else {}
        if adapter:
            return NodeLoader(data, drawing, **inputs), drawing
        return (loader := ThanosLoader(data, neighbor_sampler=drawing, **inputs)), loader

    def shown(batch):
        nodes = batch["a"] if typed else batch
        columns = [nodes.x[: nodes.batch_size, 0]]
        for mask, edges, sources in into(batch, typed and "a", torch.arange(nodes.batch_size)):
            columns += [(mask * sources.x[edges.edge_index[0], 0]).sum(1), (mask * edges.get("edge_scale", 1)).sum(1)]
        return torch.stack(columns, dim=1), nodes.y[: nodes.batch_size]

    return held_out_auc(loader_of, shown)


@both_ways
@every_time
@pytest.mark.parametrize("typed", [False, True], ids=["plain", "typed"])
def test_random_labels_cannot_be_told_from_a_nodes_batch(typed, times, adapter):
    assert node_auc(typed, times, adapter, told=False) == CHANCE
    assert node_auc(typed, times, adapter, told=True) > 0.85
