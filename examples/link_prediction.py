"""Link prediction on Cora: `python examples/link_prediction.py [DATA_ROOT] [--pyg] [--seed N]`.

With `--pyg` the same script runs on PyG's own loader, which needs pyg-lib.
"""

import argparse

import torch
import torch_geometric.transforms as T
from torch.nn.functional import binary_cross_entropy_with_logits
from torch_geometric.datasets import Planetoid
from torch_geometric.loader import LinkNeighborLoader
from torch_geometric.nn import GCN

from thanos_gnn.sampler.loader import ThanosLinkLoader

parser = argparse.ArgumentParser()
parser.add_argument("root", nargs="?", default="data")
parser.add_argument("--pyg", action="store_true")
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()

torch.manual_seed(arguments.seed)
device = "cuda" if torch.cuda.is_available() else "cpu"
split = T.RandomLinkSplit(num_val=0.05, num_test=0.1, is_undirected=True, add_negative_train_samples=False)
train, val, test = (part.to(device) for part in split(Planetoid(f"{arguments.root}/planetoid", "Cora")[0]))

options = {"edge_label_index": train.edge_label_index, "neg_sampling": "binary", "batch_size": 512, "shuffle": True}
# Ours keeps the links to predict out of the messages, as they are at test time.
loader = (LinkNeighborLoader if arguments.pyg else ThanosLinkLoader)(train, [10, 5], **options)
model = GCN(train.num_features, hidden_channels=128, num_layers=2, out_channels=64).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.003)


def scores(data):
    sources, targets = model(data.x, data.edge_index)[data.edge_label_index]
    return (sources * targets).sum(1)


@torch.no_grad()
def roc_auc(data):
    """The share of (link, negative) pairs that are ranked the right way round."""
    links, negatives = (scores(data)[data.edge_label == label] for label in (1, 0))
    return float((links[:, None] - negatives).sign().mean() + 1) / 2


results = []
for epoch in range(1, 11):
    for batch in loader:
        optimizer.zero_grad()
        binary_cross_entropy_with_logits(scores(batch), batch.edge_label).backward()
        optimizer.step()
        if not arguments.pyg:
            loader.update(batch)
    results.append((roc_auc(val), roc_auc(test)))
    print(f"epoch {epoch}  validation {results[-1][0]:.4f}")
print(f"test ROC AUC {max(results)[1]:.4f}")
