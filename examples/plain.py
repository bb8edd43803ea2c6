"""A plain torch loop: `python examples/plain.py`."""

import torch
from synthetic import NUM_CLASSES, communities
from torch.nn.functional import cross_entropy

from thanos_gnn.models import GCN
from thanos_gnn.sampler import Graph, ThanosSampler

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
x, edge_index, y, train_mask = (tensor.to(device) for tensor in communities())
train_ids = train_mask.nonzero().flatten()

graph = Graph.from_edge_index(edge_index, num_nodes=len(x))
sampler = ThanosSampler(graph, fanouts=[3, 3], reward="normalized", eta=0.1)
model = GCN(in_channels=x.shape[1], hidden_channels=64, num_layers=2, out_channels=NUM_CLASSES).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

for epoch in range(1, 16):
    for seeds in sampler.split(train_ids, 256):
        batch = sampler.sample(seeds)
        logits, (h, edge_weight) = model(x[batch.nodes], batch, return_messages=True)
        sampler.update(batch, h, edge_weight)
        optimizer.zero_grad()
        cross_entropy(logits, y[seeds]).backward()
        optimizer.step()
    accuracy = (model.inference(x, graph).argmax(1) == y)[~train_mask].float().mean()
    print(f"epoch {epoch}  accuracy {accuracy:.3f}  entropy {sampler.stats()['entropy_ratio']:.4f}")
