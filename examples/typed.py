"""Classifying the papers of a synthetic typed graph with `to_hetero`: `python examples/typed.py`."""

import torch
from synthetic import NUM_CLASSES
from synthetic_typed import papers
from torch.nn.functional import cross_entropy
from torch_geometric.nn import GraphSAGE, to_hetero

from thanos_gnn.sampler.loader import ThanosLoader

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
data = papers().to(device)
y, train_mask = data["paper"].y, data["paper"].train_mask

fanouts = {edge_type: [3, 3] for edge_type in data.edge_types} | {("author", "writes", "paper"): [2, 0]}
loader = ThanosLoader(data, fanouts, input_nodes=("paper", train_mask), batch_size=256, shuffle=True)
model = to_hetero(GraphSAGE((-1, -1), 64, num_layers=2, out_channels=NUM_CLASSES), data.metadata()).to(device)
model(data.x_dict, data.edge_index_dict)  # gives the lazy layers their sizes
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

for epoch in range(1, 16):
    for batch in loader:
        optimizer.zero_grad()
        seeds = slice(batch["paper"].batch_size)
        logits = model(batch.x_dict, batch.edge_index_dict)["paper"]
        cross_entropy(logits[seeds], batch["paper"].y[seeds]).backward()
        optimizer.step()
        loader.update(batch)  # every (edge type, target) learns from its sources' x
    with torch.no_grad():
        accuracy = (model(data.x_dict, data.edge_index_dict)["paper"].argmax(1) == y)[~train_mask].float().mean()
    print(f"epoch {epoch}  accuracy {accuracy:.3f}  entropy {loader.node_sampler.stats()['entropy_ratio']:.4f}")
