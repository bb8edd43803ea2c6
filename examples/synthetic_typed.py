"""The small synthetic typed graphs that the examples train on."""

import torch
from synthetic import NUM_CLASSES, NUM_NODES, communities
from torch import Tensor
from torch_geometric.data import HeteroData


def papers() -> HeteroData:
    """`communities` as papers that cite each other. Each has three authors, who mostly keep to one class."""
    x, edge_index, y, train_mask = communities()
    generator, data = torch.Generator().manual_seed(1), HeteroData()
    data["paper"].update({"x": x, "y": y, "train_mask": train_mask})
    written = torch.arange(NUM_NODES).repeat(3)
    authors = _mostly_of_class(y[written], 600, generator)
    data["author"].x = torch.randn(600, 8, generator=generator)
    data["paper", "cites", "paper"].edge_index = edge_index
    data["author", "writes", "paper"].edge_index = torch.stack([authors, written])
    data["paper", "rev_writes", "author"].edge_index = torch.stack([written, authors])
    return data


def purchases() -> HeteroData:
    """Over a year, in seconds, users buy items of their favourite class. Every user's favourite changes once."""
    generator, data, year = torch.Generator().manual_seed(2), HeteroData(), 365 * 86_400
    users, times = (
        torch.randint(300, (12_000,), generator=generator),
        torch.randint(year, (12_000,), generator=generator),
    )
    times = times.sort().values
    changed = times > torch.randint(year, (300,), generator=generator)[users]
    items = _mostly_of_class(
        torch.randint(NUM_CLASSES, (300, 2), generator=generator)[users, changed.long()], 200, generator
    )
    data["user"].x = torch.ones(300, 1)
    data["item"].x = torch.eye(NUM_CLASSES)[torch.arange(200) % NUM_CLASSES] + 0.3 * torch.randn(
        200, NUM_CLASSES, generator=generator
    )
    data["user", "buys", "item"].update({"edge_index": torch.stack([users, items]), "time": times})
    data["item", "rev_buys", "user"].update({"edge_index": torch.stack([items, users]), "time": times})
    return data


def _mostly_of_class(classes: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Ids below `count`, where id i has class i % NUM_CLASSES. Nine in ten are made to have the class asked for."""
    ids = torch.randint(count, classes.shape, generator=generator)
    return torch.where(torch.rand(len(ids), generator=generator) < 0.9, ids - ids % NUM_CLASSES + classes, ids)
