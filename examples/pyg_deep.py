"""Four of PyG's own layers from one hop of three neighbours: `python examples/pyg_deep.py`."""

from functools import partial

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

loader = ThanosLoader(data, [3], data.train_mask, batch_size=256, shuffle=True)
history = History(loader.node_sampler.graph, from_steps=False)
stem, head = torch.nn.Linear(data.num_features, 32), torch.nn.Linear(32, NUM_CLASSES)
convs = [SAGEConv(32, 32) for _ in range(4)]
optimizer = torch.optim.Adam(torch.nn.ModuleList([stem, *convs, head]).to(device).parameters(), lr=0.003)


def forward(x, mean_of):
    h, pairs = stem(x), torch.arange(len(x), device=device).expand(2, -1)
    for layer, conv in enumerate(convs):
        h = h + conv((mean_of(h, layer=layer), h), pairs).relu()  # the mean is each node's only neighbour
    return head(h)


@torch.no_grad()
def exact_logits():
    """The same pass stores each layer's input and its means."""
    return forward(data.x, history.renew)


exact_logits()
for epoch in range(1, 16):
    for batch in loader:
        optimizer.zero_grad()
        logits = forward(batch.x, partial(history.mean, batch=batch, every_node=True))
        cross_entropy(logits[: batch.batch_size], batch.y[: batch.batch_size]).backward()
        optimizer.step()
    accuracy = (exact_logits().argmax(1) == data.y)[~data.train_mask].float().mean()
    print(f"epoch {epoch}  accuracy {accuracy:.3f}")
