"""Which synthetic customers will return an order? From three related tables: `python examples/related_tables.py`."""

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import roc_auc_score
from torch.nn.functional import binary_cross_entropy_with_logits
from torch_geometric.data import HeteroData
from torch_geometric.nn import GraphSAGE, to_hetero

from thanos_gnn.sampler.loader import ThanosLoader

torch.manual_seed(0)
random = np.random.default_rng(0)
customers = pd.DataFrame({"age": random.normal(size=300)}, index=[f"C{i}" for i in range(300)])
products = pd.DataFrame({"fragile": random.random(100) < 0.15}, index=[f"P{i}" for i in range(100)])
orders = pd.DataFrame({"customer": random.choice(customers.index, 12_000), "day": random.integers(360, size=12_000)})
orders = orders.assign(product=random.choice(products.index, 12_000), amount=random.normal(size=12_000))

# A row of a table is a node, and a foreign key is an edge in each direction, with the time of its order.
data = HeteroData()
for name, table in (("customer", customers), ("product", products), ("order", orders[["amount"]])):
    data[name].x = torch.tensor(table.to_numpy("float32"))
for name, table in (("customer", customers), ("product", products)):
    keys = torch.tensor(np.stack([orders.index, table.index.get_indexer(orders[name])]))
    data["order", "of", name].update({"edge_index": keys, "time": torch.tensor(orders.day.to_numpy())})
    data[name, "in", "order"].update({"edge_index": keys.flip(0), "time": torch.tensor(orders.day.to_numpy())})


def examples(days):
    """Each customer on each of these days. One who ordered something fragile in the last 30 will return it."""
    fragile = orders[products.fragile[orders["product"]].to_numpy()]
    y = [customers.index.isin(fragile.customer[fragile.day.between(day - 30, day)]) for day in days]
    nodes, times = torch.arange(300).repeat(len(days)), torch.tensor(days).repeat_interleave(300)
    loader = ThanosLoader(data, [8, 1], ("customer", nodes), times, time_attr="time", time_window=30, batch_size=100)
    return loader, torch.tensor(np.concatenate(y)).float()


(past, y), (future, y_future) = examples(range(30, 300, 30)), examples([330, 360])
model = to_hetero(GraphSAGE((-1, -1), 16, num_layers=2, out_channels=1), data.metadata())
model(data.x_dict, data.edge_index_dict)  # gives the lazy layers their sizes
optimizer = torch.optim.Adam(model.parameters(), lr=0.03)


def logits(batch):
    return model(batch.x_dict, batch.edge_index_dict)["customer"][: batch["customer"].batch_size, 0]


for epoch in range(1, 4):
    for batch in past:
        optimizer.zero_grad()
        binary_cross_entropy_with_logits(logits(batch), y[batch["customer"].input_id]).backward()
        optimizer.step()
    with torch.no_grad():
        print(f"epoch {epoch}  ROC AUC {roc_auc_score(y_future, torch.cat([*map(logits, future)])):.3f}")
