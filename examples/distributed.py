"""One model and one policy on several processes: `torchrun --nproc-per-node 2 examples/distributed.py`.

Each process takes a GPU if there are enough of them. Otherwise all run on the CPU.
"""

import os

import torch
import torch.distributed as dist
from synthetic import NUM_CLASSES, communities
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE

from thanos_gnn.sampler.loader import ThanosLoader


def train(device: str) -> None:
    torch.manual_seed(dist.get_rank())
    x, edge_index, y, train_mask = communities()
    data = Data(x=x, edge_index=edge_index, y=y, train_mask=train_mask).to(device)

    # Every rank passes all training nodes, and the loader gives it a share of them.
    loader = ThanosLoader(data, [3, 3], data.train_mask, batch_size=128, shuffle=True, process_group=dist.group.WORLD)
    everything = ThanosLoader(data, [-1], batch_size=1024)
    model = GraphSAGE(data.num_features, hidden_channels=64, num_layers=2, out_channels=NUM_CLASSES).to(device)
    parallel = DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    for epoch in range(1, 16):
        model.train()
        for batch in loader:  # a rank's last batch may be empty, and must not be skipped
            optimizer.zero_grad()
            logits = parallel(batch.x, batch.edge_index)[: batch.batch_size]
            loss = cross_entropy(logits, batch.y[: batch.batch_size], reduction="sum") / max(batch.batch_size, 1)
            loss.backward()
            optimizer.step()
            loader.update(batch)
        if dist.get_rank() == 0:
            model.eval()
            predictions = model.inference(everything, device=device, embedding_device=device).argmax(1)
            accuracy = (predictions == data.y)[~data.train_mask].float().mean()
            print(f"epoch {epoch}  accuracy {accuracy:.3f}  entropy {loader.node_sampler.stats()['entropy_ratio']:.4f}")


if __name__ == "__main__":
    on_gpu = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    if on_gpu:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if on_gpu else "gloo")
    train("cuda" if on_gpu else "cpu")
    dist.destroy_process_group()
