"""A learned vector for each node that training links, around any network."""

from collections.abc import Mapping
from hashlib import blake2b
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from thanos_gnn.harness.datasets import Dataset
from thanos_gnn.sampler import Batch

_FIRST_SIZE = 0.02
_DROPOUT = 0.2
"""Of whole vectors, so that the network learns to serve a node that has none."""
_TARGETS_SHARE = 0.1
"""Of the network in a target's output. Validation chose it: what an item is matters more than who last had it."""


def names_of(dataset: Dataset) -> np.ndarray:
    """A 64-bit hash of each node's side and id, which is the same in any graph."""
    ids, cut = dataset.ids or range(dataset.graph.num_nodes), len(dataset.nodes_of("source"))
    hashes = (blake2b(f"{place < cut} {node}".encode(), digest_size=8).digest() for place, node in enumerate(ids))
    return np.frombuffer(b"".join(hashes), "<i8")


class WithVectors(nn.Module):
    """The `network` reads a node's vector after its features, and the vector is added to its output.

    `names` are those of the nodes of `dataset`, of which the `trained` ones get vectors. Any other has zeros.
    """

    known: Tensor
    rows: Tensor
    latest: Tensor

    def __init__(self, network: Any, dataset: Dataset, names: np.ndarray, trained: np.ndarray, sparse: bool) -> None:
        super().__init__()
        self.network, self.names, self.sparse = network, names, sparse
        self.num_sources = len(dataset.nodes_of("source"))
        self.latest = nn.Buffer(torch.tensor(dataset.seen_at[dataset.train].numpy().max(initial=-np.inf)))
        self.known = nn.Buffer(torch.from_numpy(known := np.unique(self.names[trained])))
        self.table = nn.Parameter(torch.empty(len(known), network.out_channels).normal_(std=_FIRST_SIZE))
        self.rows = nn.Buffer(self._rows(), persistent=False)

    def _rows(self) -> Tensor:
        """Each node's in the table, or -1."""
        known = self.known.cpu().numpy()
        rows = known.searchsorted(self.names).clip(max=len(known) - 1)
        return torch.from_numpy(np.where(known[rows] == self.names, rows, -1) if len(known) else rows)

    def remembers(self, time: float) -> bool:
        """Whether the vectors of this graph's nodes were learned from a link that is not earlier."""
        return bool(time <= self.latest and (self.rows >= 0).any())

    def load_state_dict(self, state_dict: Mapping[str, Any], *options: Any, **keywords: Any) -> Any:
        """It may be that of another graph, with other nodes."""
        if state_dict["table"].shape != self.table.shape:
            self.known = self.known.new_empty(state_dict["known"].shape)
            self.table.data = self.table.new_empty(state_dict["table"].shape)
        found = super().load_state_dict(state_dict, *options, **keywords)
        self.rows = self._rows().to(self.rows.device)
        return found

    def forward(self, x: Tensor, batch: Batch, recalled: Tensor | None = None, **options: Any) -> Any:
        """The seeds' outputs, and after them the bare vectors of any `recalled` nodes."""
        seeds, count = batch.nodes[: batch.num_sampled_nodes[0]], len(batch.nodes)
        rows = self.rows[batch.nodes if recalled is None else torch.cat([batch.nodes, recalled])]
        if self.training:
            rows[:count].masked_fill_(torch.rand(count, device=rows.device) < _DROPOUT, -1)
        rows, places = rows.unique(return_inverse=True)
        read = nn.functional.embedding(rows.clamp(min=0), self.table, sparse=self.sparse) * (rows >= 0).unsqueeze(1)
        vectors, bare = read.index_select(0, places[:count]), read.index_select(0, places[count:])

        found = self.network(torch.cat([x, vectors], 1), batch, **options)
        outputs, *messages = found if isinstance(found, tuple) else [found]
        shares = torch.where(seeds < self.num_sources, 1, _TARGETS_SHARE).unsqueeze(1)
        outputs = torch.cat([read.index_select(0, places[: len(seeds)]).addcmul(outputs, shares), bare])
        return (outputs, *messages) if messages else outputs
