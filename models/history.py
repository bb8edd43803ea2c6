"""Each node's stored message and what it gathers from all its neighbours', so that a step samples only the change.

This is the control variate of Chen, Zhu and Song (2018), with its sum over whole rows taken beforehand.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from thanos_gnn.kernels import checks
from thanos_gnn.models.block import Block, as_batch, check_plain
from thanos_gnn.models.layer import Layer
from thanos_gnn.models.layerwise import Layerwise
from thanos_gnn.models.weighting import MEAN
from thanos_gnn.sampler import Batch, Graph, support
from thanos_gnn.sampler.batch import Attention
from thanos_gnn.sampler.formats import current_format, upgraded
from thanos_gnn.sampler.memory import runs_of, versions
from thanos_gnn.sampler.recompute import FirstResults
from thanos_gnn.sampler.sharding import Membership
from thanos_gnn.sampler.store.exchange import gather_rows

Gather = Callable[[Tensor, Block], Tensor]

_PARTIAL_ROWS = support.Part(
    "times, excluded edges, replace, a sampler that hides edges, such as ClusterSampler, "
    "or a batch that was saved without its attention",
    denies=support.Need.WHOLE_ROWS,
)
"""A batch does not say which of these it came from."""


@dataclass
class _Stored:
    """One layer's tables. Each has a row for each node, and a spare last one for padding."""

    messages: Tensor
    gathered: Tensor
    """From those `messages`, over all neighbours."""
    latest: Tensor | None
    """Newer messages, which wait until all are gathered again. None if only exact passes renew the layer."""
    waiting: int = 0
    """How many rows of those were written since."""
    weighing: list[int] | None = None
    """The `_version` of the attention that went into `gathered`, if that is known."""


@dataclass
class _Reading:
    """What one forward pass took from a layer's tables."""

    missed: Tensor
    noted: bool = False


class _Mean(Layer):
    """The exact mean, or with another `gather` a way to record that."""

    def __init__(self, gather: Gather = Layer.gather) -> None:
        super().__init__()
        vars(self)["gather"] = gather

    def finish(self, gathered: Tensor, sent: Tensor, kept: Tensor | None, degrees: Tensor) -> Tensor:
        return MEAN.at_targets(gathered.flatten(1), degrees)


class History:
    """Two tables of bfloat16 for each layer, on the graph's device: 4 bytes a node for each value, starting at 0.

    Give it to one of our models as `history=`, or call `mean` around a layer of your own. An exact pass fills it: the
    model's `remember`, or `renew`. With `from_steps` it also takes the messages of training steps into a third table,
    and gathers those whenever as many rows have come in as there are nodes, though not within a CUDA graph. Turn that
    off if every epoch has an exact pass.
    With a `process_group` all ranks hold the same tables, and must take each training step together.

    Under `torch.utils.checkpoint` the repeated pass gets what the first one read, which is kept while the batch lives.
    To tell passes apart, each reading takes one number from torch's generator on the CPU.
    """

    def __init__(self, graph: Graph, process_group: dist.ProcessGroup | None = None, from_steps: bool = True) -> None:
        if not isinstance(graph, Graph):
            raise TypeError(f"graph must be a Graph, such as a sampler's; got {type(graph).__name__}")
        check_plain(graph, "history")
        support.check(support.HISTORY, graph.store.part)
        self.graph, self._membership, self._from_steps = graph, Membership(process_group), from_steps
        self._layers: dict[int, _Stored] = {}
        self._first = FirstResults()
        self._attention: Attention | None = None
        """The latest that it has met."""
        self.reads = graph.store.zeros(dtype=torch.int64, device=graph.device)
        """How many nodes' stored messages have been read, over all layers and steps."""

    def mean(self, h: Tensor, batch: Any, layer: int = 0, every_node: bool = False) -> Tensor:
        """An unbiased estimate of the mean of `h` over *all* neighbours, for the nodes one hop nearer the seeds.

        `batch` is a `Batch` or comes from a `ThanosLoader`, and `h` has a row for each of its nodes up to some hop.
        With `every_node`, both have a row for all of them, so layers may outnumber hops: a node that drew nothing
        gets its stored mean. Each `layer` has tables of its own.
        """
        batch = as_batch(batch).to(h.device)
        counts = batch.num_sampled_nodes
        hops = sum(sum(counts[: hop + 1]) <= len(h) for hop in range(1, len(counts)))
        if h.dim() != 2 or not hops or len(h) > len(batch.nodes) or (every_node and hops + 1 < len(counts)):
            nodes = "each node of the batch" if every_node else "each node up to some hop"
            raise ValueError(f"h must have a row for {nodes}, of sizes {counts}; got shape {list(h.shape)}")
        block = self._block_of(batch, layer).first_hops(batch, hops + every_node)
        missed = self._missed(layer, Layer.gather, block, batch, torch.is_grad_enabled(), h.detach())
        mean = MEAN.at_targets(block.total(h.float()) + missed, block.degrees[block.target_rows]).to(h.dtype)
        return torch.nn.functional.pad(mean, (0, 0, 0, len(h) - len(mean))) if every_node else mean  # the spare node

    @torch.no_grad()
    def renew(self, h: Tensor, layer: int = 0, attention: Attention | None = None) -> Tensor:
        """Store `h`, which has a row for each node, and return each node's exact mean of it over its neighbours.

        `attention` is the sampler's. Each rank renews for itself.
        """
        _check_rows("h", h, self.graph.num_nodes)
        exact = self._exact(h, attention)
        return exact.through([_Mean()], h, record=lambda _, sent: self._renewed(layer, attention, sent)).to(h.dtype)

    def store(self, messages: Tensor, layer: int = 0, nodes: Any = None) -> None:
        """Set the rows of these distinct `nodes`, by default all. They wait to be gathered, as those of steps do."""
        size = self.graph.num_nodes
        if nodes is None or isinstance(nodes, slice):
            nodes = nodes or slice(None)
            count = len(range(size)[nodes])
        else:
            nodes = checks.integers("nodes", nodes).to(self.graph.device)
            checks.check_ids("nodes", nodes, size)
            count = len(nodes)
        _check_rows("messages", messages, count)
        stored = self._stored(layer, messages.shape[1:])
        if stored.latest is None:
            stored.latest = self._table(messages.shape[1:]).copy_(stored.messages)
        stored.latest[:-1][nodes] = _storable(messages.detach().to(self.graph.device))
        stored.waiting += count

    def _renewed(self, layer: int, attention: Attention | None, messages: Tensor) -> Callable[[slice, Tensor], None]:
        """Take all `messages` from an exact pass. Returns a function for what each run of rows gathers from them."""
        stored = self._stored(layer, messages.shape[1:])
        for run in runs_of(messages):
            stored.messages[:-1][run] = _storable(messages[run].to(self.graph.device))
        if stored.latest is not None:
            stored.latest.copy_(stored.messages)
        return self._gathering(stored, attention)

    def _gathering(self, stored: _Stored, attention: Attention | None) -> Callable[[slice, Tensor], None]:
        stored.waiting, stored.weighing, self._attention = 0, _version(attention), attention
        return lambda rows, gathered: stored.gathered.__setitem__(rows, _storable(gathered))

    def _is_outdated(self, stored: _Stored) -> bool:
        return stored.waiting >= self.graph.num_nodes or stored.weighing not in (None, _version(self._attention))

    def _gather_again(self, stored: _Stored, gather: Gather) -> None:
        if stored.latest is not None:
            stored.messages.copy_(stored.latest)
        messages, attention = stored.messages[:-1], self._attention
        self._exact(messages, attention).through(
            [_Mean(gather)],
            messages,
            after=lambda rows: rows[:, :0],
            record=lambda *_: self._gathering(stored, attention),
        )

    def _exact(self, messages: Tensor, attention: Attention | None) -> Layerwise:
        like = torch.empty(0, dtype=torch.float32, device=self.graph.device)
        return Layerwise(self.graph, like, max(messages.shape[1:].numel(), 1), "auto", attention)

    def _block_of(self, batch: Batch, layer: int = 0) -> Block:
        """The batch's edges, scaled so that they estimate what the tables hold exactly."""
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

    def _missed(self, layer: int, gather: Gather, block: Block, batch: Batch, trains: bool, messages: Tensor) -> Tensor:
        """For each target, what it gathers from all its neighbours' stored messages, less the `block`'s estimate.

        The `messages` are those of the batch's first nodes. If the step `trains`, they may be noted as the latest.
        """
        return _uncompiled(self._read_and_note)(layer, gather, block, batch, trains, messages)

    @torch.no_grad()
    def _read_and_note(
        self, layer: int, gather: Gather, block: Block, batch: Batch, trains: bool, messages: Tensor
    ) -> Tensor:
        """Each at most once for a forward pass, however often a checkpoint repeats that."""
        stored = self._stored(layer, messages.shape[1:])
        reading = self._first.of(
            lambda: _Reading(self._recall(stored, gather, block, batch, len(messages))), batch, layer
        )
        if trains and self._from_steps and stored.latest is not None and not reading.noted:
            # The copies of a repeated node differ once they have drawn, and then only the first is kept.
            nodes = batch.rows if len(messages) <= len(batch.rows) else batch.nodes
            stored.waiting += self._note(stored.latest, nodes[: len(messages)], messages)
            reading.noted = True
        return reading.missed

    def _recall(self, stored: _Stored, gather: Gather, block: Block, batch: Batch, count: int) -> Tensor:
        self._attention = batch.attention
        if stored.weighing is None:
            stored.weighing = _version(batch.attention)
        if self._is_outdated(stored) and not (batch.nodes.is_cuda and torch.cuda.is_current_stream_capturing()):
            self._gather_again(stored, gather)
        rows = self._rows(batch.nodes[:count])
        self.reads += (batch.nodes[:count] >= 0).sum()
        drawn = gather(stored.messages.index_select(0, rows).float(), block)
        return stored.gathered.index_select(0, rows[: block.num_targets]).float().sub_(drawn)

    def _note(self, table: Tensor, nodes: Tensor, messages: Tensor) -> int:
        """Returns how many rows all ranks wrote."""
        group = self._membership.group
        shares = [[part] if group is None else gather_rows(part, group) for part in (nodes, messages.float())]
        for ids, values in zip(*shares, strict=True):
            table.index_copy_(0, self._rows(ids), _storable(values))
        return sum(map(len, shares[0]))

    def _rows(self, nodes: Tensor) -> Tensor:
        return nodes.masked_fill(nodes == -1, self.graph.num_nodes)

    def _stored(self, layer: int, shape: torch.Size) -> _Stored:
        if layer not in self._layers:
            latest = self._table(shape) if self._from_steps else None
            self._layers[layer] = _Stored(self._table(shape), self._table(shape), latest)
        if (held := self._layers[layer].messages.shape[1:]) != shape:
            raise ValueError(f"layer {layer} of this history holds {held.numel()} values a node; got {shape.numel()}")
        return self._layers[layer]

    def _table(self, shape: torch.Size) -> Tensor:
        return self.graph.store.zeros(self.graph.num_nodes + 1, *shape, dtype=torch.bfloat16, device=self.graph.device)

    @property
    def nbytes(self) -> int:
        return sum(table.nbytes for stored in self._layers.values() for table in _tables_of(stored).values())

    def state_dict(self) -> dict[str, Any]:
        """A copy of the tables, on the CPU."""
        layers = {
            layer: {name: table[:-1].to("cpu", copy=True) for name, table in _tables_of(stored).items()}
            | {"waiting": self.graph.num_nodes if self._is_outdated(stored) else stored.waiting}
            for layer, stored in self._layers.items()
        }
        return {"format": current_format("history"), "graph": self.graph.fingerprint, "layers": layers}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """In place, so that a captured step stays attached."""
        state = upgraded("history", state, state.get("format"), "the state")
        if state.get("graph") != self.graph.fingerprint:
            raise ValueError(
                f"the state is of another graph ({state.get('graph')}), not this ({self.graph.fingerprint})"
            )
        for layer, saved in state["layers"].items():
            stored = self._stored(layer, shape := saved["messages"].shape[1:])
            if "latest" in saved and stored.latest is None:
                stored.latest = self._table(shape)
        for layer, stored in self._layers.items():
            saved = state["layers"].get(layer, {})
            saved = {"latest": saved.get("messages", 0)} | saved
            for name, table in _tables_of(stored).items():
                table[:-1] = saved.get(name, 0)
            stored.waiting, stored.weighing = saved.get("waiting", 0), None


def _tables_of(stored: _Stored) -> dict[str, Tensor]:
    return {name: value for name, value in vars(stored).items() if isinstance(value, Tensor)}


def _version(attention: Attention | None) -> list[int]:
    """It differs between two samplers, and moves on with a sampler's policy."""
    return [] if attention is None else [attention.arms.data_ptr(), *versions(*attention)]


def _check_rows(name: str, values: Tensor, count: int) -> None:
    if values.dim() != 2 or len(values) != count:
        raise ValueError(f"{name} must have a row for each of {count} nodes; got shape {list(values.shape)}")


def _uncompiled(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return torch.compiler.disable(function) if torch.compiler.is_compiling() else function


def _storable(values: Tensor) -> Tensor:
    """One overflow would spoil a node's neighbours for good."""
    return values.to(torch.bfloat16, copy=True).nan_to_num_(0, 0, 0)
