"""The plain loop with fixed shapes: `python examples/cuda_graph.py`.

On a GPU the whole step is captured once and replayed from a CUDA graph. Elsewhere the same step runs eagerly.
"""

from collections.abc import Callable

import torch
from synthetic import NUM_CLASSES, communities
from torch.nn.functional import cross_entropy

from thanos_gnn.models import GCN
from thanos_gnn.sampler import Graph, ThanosSampler

BATCH_SIZE = 256

torch.manual_seed(0)
on_gpu = torch.cuda.is_available()
device = "cuda" if on_gpu else "cpu"
x, edge_index, y, train_mask = (tensor.to(device) for tensor in communities())
train_ids = train_mask.nonzero().flatten()

graph = Graph.from_edge_index(edge_index, num_nodes=len(x))
sampler = ThanosSampler(graph, fanouts=[3, 3], reward="normalized", eta=0.1)
model = GCN(in_channels=x.shape[1], hidden_channels=64, num_layers=2, out_channels=NUM_CLASSES).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01, capturable=on_gpu)
seeds = train_ids[:BATCH_SIZE].clone()  # a replay reads this very tensor, so it is only ever changed in place


def step() -> None:
    """Padding has id -1. It reads node 0's features, which reach no real seed, and stays out of the loss."""
    batch = sampler.sample(seeds, static=True)
    logits, (h, edge_weight) = model(x[batch.nodes.clamp(min=0)], batch, return_messages=True)
    sampler.update(batch, h, edge_weight)
    optimizer.zero_grad()
    cross_entropy(logits, y[seeds].masked_fill(seeds < 0, -1), ignore_index=-1).backward()
    optimizer.step()


def captured(step: Callable[[], None]) -> Callable[[], None]:
    """A few eager steps come first, to compile the kernels and create the optimizer's state."""
    stream, cuda_graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(cuda_graph, stream=stream):
        step()
    return cuda_graph.replay


run = captured(step) if on_gpu else step
for epoch in range(1, 16):
    for ids in sampler.split(train_ids, BATCH_SIZE):
        seeds.fill_(-1)[: len(ids)] = ids
        run()
    sampler.check()  # raises if any step was given a bad id
    accuracy = (model.inference(x, graph).argmax(1) == y)[~train_mask].float().mean()
    print(f"epoch {epoch}  accuracy {accuracy:.3f}  entropy {sampler.stats()['entropy_ratio']:.4f}")
