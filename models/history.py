"""Each node's latest message, with which a sampled sum has only the variance of the change since.

This is the control variate of Chen, Zhu and Song (2018).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from thanos_gnn.kernels import checks
from thanos_gnn.kernels.backend import get_backend
from thanos_gnn.models.block import Block, check_plain
from thanos_gnn.models.weighting import MEAN
from thanos_gnn.sampler import Batch, Features, Graph, support
from thanos_gnn.sampler.formats import current_format, upgraded
from thanos_gnn.sampler.memory import outside_inference_mode
from thanos_gnn.sampler.recompute import FirstResults
from thanos_gnn.sampler.sharding import Membership
from thanos_gnn.sampler.store.exchange import gather_rows

_PARTIAL_ROWS = support.Part(
    "times, excluded edges, replace, a sampler that hides edges, such as ClusterSampler, "
    "or a batch that was saved without its attention",
    denies=support.Need.WHOLE_ROWS,
)
"""A batch does not say which of these it came from."""


@dataclass
class _Reading:
    """What one forward pass took from a layer's table."""

    missed: Tensor
    renewed: bool = False


class History:
    """A table of bfloat16 for each layer, on the graph's device: 2 bytes a node for each value, starting at 0.

    Give it to `GCN`, `GraphSAGE` or `GIN` as `history=`, or call `mean` around a layer of your own. With a
    `process_group` all ranks hold the same tables, and must take each training step together.

    Under `torch.utils.checkpoint` the repeated pass gets what the first one read, which is kept while the batch lives.
    To tell passes apart, each reading takes one number from torch's generator on the CPU. Within a reentrant checkpoint
    `mean` stores its `h` only in the backward pass, so a second batch before then reads the older messages.
    """

    def __init__(self, graph: Graph, process_group: dist.ProcessGroup | None = None) -> None:
        if not isinstance(graph, Graph):
            raise TypeError(f"graph must be a Graph, such as a sampler's; got {type(graph).__name__}")
        check_plain(graph, "history")
        support.check(support.HISTORY, graph.store.part)
        self.graph, self._membership = graph, Membership(process_group)
        self._tables: dict[int, Features] = {}
        """Each has a row for each node, and a spare last one for padding."""
        self._first = FirstResults()
        with outside_inference_mode():
            self.reads = torch.zeros((), dtype=torch.int64, device=graph.device)
            """The stored rows that sums over whole rows have read."""

    def mean(self, h: Tensor, batch: Any, layer: int = 0) -> Tensor:
        """An unbiased estimate of the mean of `h` over *all* neighbours, for the nodes one hop nearer the seeds.

        `batch` is a `Batch` or comes from a `ThanosLoader`, and `h` has a row for each of its nodes up to some hop.
        `h` is stored, unless gradients are off. Each `layer` has a table of its own.
        """
        if not isinstance(batch, Batch):
            from thanos_gnn.sampler.pyg.origin import origin_of

            batch = origin_of(batch).batch
        counts = batch.num_sampled_nodes
        hops = sum(sum(counts[: hop + 1]) <= len(h) for hop in range(1, len(counts)))
        if h.dim() != 2 or not hops or len(h) > len(batch.nodes):
            raise ValueError(
                f"h must have a row for each node up to some hop, of sizes {counts}; got shape {list(h.shape)}"
            )
        block = self._block_of(batch := batch.to(h.device), layer).first_hops(batch, hops)
        missed = self._missed(layer, h.detach(), block, batch, remember=torch.is_grad_enabled())
        sums = block.estimate(h.float(), torch.ones_like(block.scale))
        return MEAN.at_targets(sums + missed, block.degrees[block.target_rows]).to(h.dtype)

    def store(self, messages: Tensor, layer: int = 0, nodes: Any = None) -> None:
        """Set the rows of these distinct `nodes`, by default all. Each rank stores for itself."""
        size = self.graph.num_nodes
        if nodes is None or isinstance(nodes, slice):
            nodes = nodes or slice(None)
            count = len(range(size)[nodes])
        else:
            nodes = checks.integers("nodes", nodes).to(self.graph.device)
            checks.check_ids("nodes", nodes, size)
            count = len(nodes)
        if messages.dim() != 2 or len(messages) != count:
            raise ValueError(f"messages must have a row for each of {count} nodes; got shape {list(messages.shape)}")
        self._table(layer, messages.shape[1]).x[:-1][nodes] = _storable(messages.detach().to(self.graph.device))

    def _block_of(self, batch: Batch, layer: int = 0) -> Block:
        """The batch's edges, scaled so that they estimate the sums which `_missed` takes exactly."""
        if batch.graph is not self.graph and batch.graph.fingerprint != self.graph.fingerprint:
            raise ValueError(f"the batch is of another graph than the history ({self.graph.fingerprint})")
        if not batch.from_whole_rows:
            support.check(support.HISTORY, _PARTIAL_ROWS)
        if batch.device != self.graph.device:
            raise ValueError(f"history needs the model on its graph's device, {self.graph.device}; got {batch.device}")
        self.graph.check_unchanged()
        if batch.attention is not None:
            batch.attention.check(self.graph)
        block = Block.of_batch(batch)
        if batch.attention is None:
            block.scale = batch.unbiased_scale()
        else:  # which may move before a recomputation
            block.scale = _uncompiled(self._first.of)(batch.unbiased_scale, batch, ("scale", layer))
        return block

    def _missed(self, layer: int, messages: Tensor, block: Block, batch: Batch, remember: bool) -> Tensor:
        """For each target, the sum of all its neighbours' stored messages, less the `block`'s estimate of that.

        With `remember`, the `messages` of the batch's first nodes then take the place of theirs.
        """
        return _uncompiled(self._read_and_renew)(layer, messages, block, batch, remember)

    @torch.no_grad()
    def _read_and_renew(self, layer: int, messages: Tensor, block: Block, batch: Batch, remember: bool) -> Tensor:
        """Each at most once for a forward pass, however often a checkpoint repeats that."""
        reading = self._first.of(lambda: _Reading(self._recall(layer, messages, block, batch)), batch, layer)
        if remember and not reading.renewed:
            # The copies of a repeated node differ once they have drawn, and then only the first is kept.
            nodes = batch.rows if len(messages) <= len(batch.rows) else batch.nodes
            self._remember(self._tables[layer].x, nodes[: len(messages)], messages)
            reading.renewed = True
        return reading.missed

    def _recall(self, layer: int, messages: Tensor, block: Block, batch: Batch) -> Tensor:
        graph, ops, table = self.graph, get_backend(batch.backend, batch.device), self._table(layer, messages.shape[1])
        nodes, attention = batch.nodes[: messages.shape[0]], batch.attention
        # Reading checks the ids, which the kernel would trust. Padding finds the spare last row, and degree 0.
        stored = table.read(self._rows(nodes)).float()
        degrees = graph.padded_degrees[targets := nodes[: block.num_targets]]
        rows = targets.clamp(-1, graph.num_nodes - 1)
        whole = ops.sum_rows(table.x[:-1], graph.offsets, graph.indices, rows, attention and attention.arms)
        if attention:
            whole *= attention.rows[targets, None]
        self.reads += degrees.sum()
        drawn = ops.aggregate(stored.unsqueeze(1), block.rowptr, block.sources, block.scale.unsqueeze(1))
        return whole.sub_(drawn.squeeze(1))

    def _remember(self, table: Tensor, nodes: Tensor, messages: Tensor) -> None:
        group = self._membership.group
        shares = [[part] if group is None else gather_rows(part, group) for part in (nodes, messages.float())]
        for ids, values in zip(*shares, strict=True):
            table.index_copy_(0, self._rows(ids), _storable(values))

    def _rows(self, nodes: Tensor) -> Tensor:
        return nodes.masked_fill(nodes == -1, self.graph.num_nodes)

    def _table(self, layer: int, width: int) -> Features:
        if layer not in self._tables:
            graph = self.graph
            zeros = graph.store.zeros(graph.num_nodes + 1, width, dtype=torch.bfloat16, device=graph.device)
            self._tables[layer] = Features(zeros, graph.device, backend="torch")
        if (table := self._tables[layer]).shape[1] != width:
            raise ValueError(f"layer {layer} of this history holds {table.shape[1]} values a node; got {width}")
        return table

    @property
    def nbytes(self) -> int:
        return sum(table.x.nbytes for table in self._tables.values())

    def state_dict(self) -> dict[str, Any]:
        """A copy of the tables, on the CPU."""
        tables = {layer: table.x[:-1].to("cpu", copy=True) for layer, table in self._tables.items()}
        return {"format": current_format("history"), "graph": self.graph.fingerprint, "tables": tables}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """In place, so that a captured step stays attached."""
        state = upgraded("history", state, state.get("format"), "the state")
        if state.get("graph") != self.graph.fingerprint:
            raise ValueError(
                f"the state is of another graph ({state.get('graph')}), not this ({self.graph.fingerprint})"
            )
        for layer, values in state["tables"].items():
            self._table(layer, values.shape[1])
        for layer, table in self._tables.items():
            table.x[:-1] = state["tables"].get(layer, 0)


def _uncompiled(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return torch.compiler.disable(function) if torch.compiler.is_compiling() else function


def _storable(messages: Tensor) -> Tensor:
    """Any stored value leaves the estimate unbiased, but one overflow would spoil its neighbours for good."""
    return messages.bfloat16().nan_to_num(0, 0, 0)
