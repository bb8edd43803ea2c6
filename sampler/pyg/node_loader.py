"""`ThanosLoader`: PyG's `NeighborLoader` with a sampler that learns."""

from collections.abc import Callable
from typing import Any

import torch.distributed as dist
from torch import Tensor
from torch_geometric.loader import NeighborLoader

from thanos_gnn.sampler.pyg.loading import Loading
from thanos_gnn.sampler.pyg.nodes import NodeInputs
from thanos_gnn.sampler.pyg.samplers import Modes, sampler_for
from thanos_gnn.sampler.pyg.source import Source


class ThanosLoader(Loading, NeighborLoader):
    """Yields the batches that `NeighborLoader` would, plus `edge_prob` and `edge_scale`; `update` learns from them.

    It samples in the main process, on the device of the edges of `data`. With no `policy` it draws uniformly and holds
    none until the first `update`, and from then on is "thanos". The others are "bandit", "agreement", "uniform" and
    "shared", which makes uniform draws in which rows prefer the same neighbours, so that a large batch has fewer nodes.
    Any other `--sampler` that takes fan-outs serves too.

    Further keywords are `DataLoader`'s and the policy's sampler's. Thanos has the defaults `reward="normalized"` and
    `eta=0.1` here, which suit features of any scale. `neighbor_sampler` is a sampler of this package to draw with, in
    place of a new one.

    With `time_window`, an edge can be drawn only if its time is at most that long before its seed's, at every hop. Both
    ends of the window count, and `edge_prob` is the probability among the edges within it.

    It draws `lookahead` batches of an epoch at once, so the later ones do not see the updates of the earlier.
    Each still learns with the probabilities that it was drawn with. None takes the sampler's `default_lookahead`.
    An integer or boolean attribute is read for all of them together if that takes at most 1 MiB, or 64 MiB on a GPU.
    A subclass's `filter_fn` or `collate_fn` gets one call for each batch, and a `collate_fn` turns lookahead off.

    One `Graph` may be the `edge_index` of every edge type, and `Features` may be an attribute. So `data` can be mapped
    from disk or partitioned. It must then give `num_nodes` for each type, and any times are those of the `Graph`.

    With a `process_group`, every rank must build the loader. Each then gets its share of `input_nodes`, and
    empty batches until all have taken equally many steps.
    """

    node_sampler = Loading._drawing

    def __init__(
        self,
        data: Any,
        num_neighbors: Any = None,
        input_nodes: Any = None,
        input_time: Tensor | None = None,
        replace: bool = False,
        subgraph_type: Any = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        time_attr: str | None = None,
        weight_attr: str | None = None,
        transform: Callable[[Any], Any] | None = None,
        transform_sampler_output: Callable[[Any], Any] | None = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        neighbor_sampler: Any = None,
        directed: bool = True,
        *,
        input_id: Tensor | None = None,
        time_window: int | None = None,
        policy: str | None = None,
        process_group: dist.ProcessGroup | None = None,
        lookahead: int | None = None,
        **options: Any,
    ) -> None:
        def build() -> Source:
            modes = Modes.of(replace, subgraph_type, disjoint, temporal_strategy, directed, time_window)
            sampler = sampler_for(
                data, num_neighbors, modes, time_attr, weight_attr, policy, neighbor_sampler, process_group, options
            )
            inputs = NodeInputs.of(sampler.graph, *_typed(input_nodes), input_id, input_time)
            return Source(sampler, inputs, process_group, policy, weight_attr)

        self.data, self.input_nodes, self.input_id, self.input_time = data, input_nodes, input_id, input_time
        self._set_up(build, transform, transform_sampler_output, lookahead, options)


def _typed(input_nodes: Any) -> tuple[str | None, Any]:
    if isinstance(input_nodes, str):
        return input_nodes, None
    if isinstance(input_nodes, list | tuple) and len(input_nodes) == 2 and isinstance(input_nodes[0], str):
        return input_nodes[0], input_nodes[1]
    return None, input_nodes
