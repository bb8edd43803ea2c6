"""A PyG script with one line changed, and one added so that the sampler learns: `python examples/pyg.py`."""

import torch
from synthetic import NUM_CLASSES, communities
from torch.nn.functional import cross_entropy
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE

from thanos_gnn.sampler.loader import ThanosLoader

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
x, edge_index, y, train_mask = communities()
data = Data(x=x, edge_index=edge_index, y=y, train_mask=train_mask).to(device)

loader = ThanosLoader(data, num_neighbors=[3, 3], input_nodes=data.train_mask, batch_size=256, shuffle=True)  # changed
everything = ThanosLoader(data, num_neighbors=[-1], batch_size=1024)
model = GraphSAGE(data.num_features, hidden_channels=64, num_layers=2, out_channels=NUM_CLASSES).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

for epoch in range(1, 16):
    model.train()
    for batch in loader:
        optimizer.zero_grad()
        logits = model(batch.x, batch.edge_index)[: batch.batch_size]
        cross_entropy(logits, batch.y[: batch.batch_size]).backward()
        optimizer.step()
        loader.update(batch)  # added
    model.eval()
    predictions = model.inference(everything, device=device, embedding_device=device).argmax(1)
    accuracy = (predictions == data.y)[~data.train_mask].float().mean()
    print(f"epoch {epoch}  accuracy {accuracy:.3f}  entropy {loader.node_sampler.stats()['entropy_ratio']:.4f}")
