"""Predicting synthetic purchases from earlier ones alone: `python examples/recommender.py`."""

import torch
from synthetic_typed import purchases
from torch.nn.functional import softplus
from torch_geometric.nn import GraphSAGE, to_hetero

from thanos_gnn.sampler.loader import ThanosLinkLoader

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
data, buys = purchases().to(device), ("user", "buys", "item")


def loader_of(period, shuffle):
    """Each purchase is asked about at its own time, and its batch holds neither it nor any later one."""
    return ThanosLinkLoader(
        data,
        num_neighbors=[5, 5],
        edge_label_index=(buys, data[buys].edge_index[:, period]),
        edge_label_time=data[buys].time[period],
        time_attr="time",
        temporal_strategy="last",  # the default draws among all earlier purchases, and learns from `update`
        neg_sampling="triplet",
        batch_size=256,
        shuffle=shuffle,
    )


past, future = loader_of(slice(10_000), shuffle=True), loader_of(slice(10_000, None), shuffle=False)
model = to_hetero(GraphSAGE((-1, -1), 32, num_layers=2), data.metadata()).to(device)
model(data.x_dict, data.edge_index_dict)  # gives the lazy layers their sizes
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)


def margins(batch):
    """How far each item that was bought scores above a random one."""
    h, items = model(batch.x_dict, batch.edge_index_dict), batch["item"]
    return (h["user"][batch["user"].src_index] * (h["item"][items.dst_pos_index] - h["item"][items.dst_neg_index])).sum(
        1
    )


for epoch in range(1, 4):
    for batch in past:
        optimizer.zero_grad()
        softplus(-margins(batch)).mean().backward()
        optimizer.step()
    with torch.no_grad():
        ranked = torch.cat([margins(batch) for batch in future]).gt(0).float().mean()
    print(f"epoch {epoch}  ranked above a random item {ranked:.3f}")
