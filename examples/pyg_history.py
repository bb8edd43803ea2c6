"""History around PyG's own layers, with neighbours drawn by agreement: `python examples/pyg_history.py`."""

import torch
from synthetic import NUM_CLASSES, communities
from torch.nn.functional import cross_entropy
from torch_geometric.data import Data
from torch_geometric.nn import SAGEConv

from thanos_gnn.models import History
from thanos_gnn.sampler.loader import ThanosLoader

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
x, edge_index, y, train_mask = communities()
data = Data(x=x, edge_index=edge_index, y=y, train_mask=train_mask).to(device)

loader = ThanosLoader(data, [3, 3], data.train_mask, batch_size=256, shuffle=True, policy="agreement")
everything = ThanosLoader(data, None, batch_size=4096, neighbor_sampler=loader.node_sampler.frozen())
convs = torch.nn.ModuleList([SAGEConv(data.num_features, 64), SAGEConv(64, NUM_CLASSES)]).to(device)
optimizer = torch.optim.Adam(convs.parameters(), lr=0.01)
history = History(loader.node_sampler.graph)
history.store(data.x)  # the first layer's messages never change


def forward(batch):
    h = batch.x
    for layer, conv in enumerate(convs):
        h = h.relu() if layer else h
        mean = history.mean(h, batch, layer)  # over all neighbours
        h = conv((mean, h[: len(mean)]), torch.arange(len(mean), device=device).expand(2, -1))  # as the only neighbour
    return h[: batch.batch_size]


for epoch in range(1, 16):
    for batch in loader:
        optimizer.zero_grad()
        cross_entropy(forward(batch), batch.y[: batch.batch_size]).backward()
        optimizer.step()
    with torch.no_grad():
        logits = torch.cat([forward(batch) for batch in everything])
    loader.observe(logits)
    accuracy = (logits.argmax(1) == data.y)[~data.train_mask].float().mean()
    print(f"epoch {epoch}  accuracy {accuracy:.3f}  entropy {loader.node_sampler.stats()['entropy_ratio']:.4f}")
