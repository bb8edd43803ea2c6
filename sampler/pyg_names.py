"""What programs ask of PyG's `NeighborSampler` and `NumNeighbors`. A loader's `node_sampler` answers to the same."""

from collections.abc import Callable
from functools import cached_property, singledispatchmethod
from typing import Any

_INPUTS = "the input must be a NodeSamplerInput for nodes, or an EdgeSamplerInput for edges, as from loader.input_data"


class Hops(list[int]):
    """Fan-outs, one a hop. `values` is the sampler's own plain list, which gets every change that is made here."""

    def __init__(self, values: list[int]) -> None:
        super().__init__(values)
        self.values = values

    def __reduce__(self) -> tuple[type, tuple[list[int]]]:
        return Hops, (list(self),)

    @property
    def num_hops(self) -> int:
        return len(self)

    def get_values(self, edge_types: Any = None) -> Any:
        return list(self) if edge_types is None else {key: list(self) for key in edge_types}


def _passed_on(change: Callable[..., Any]) -> Callable[..., Any]:
    def method(hops: Hops, *args: Any, **kwargs: Any) -> Any:
        result = change(hops, *args, **kwargs)
        hops.values[:] = hops
        return result

    return method


_OPERATORS = "__setitem__", "__delitem__", "__iadd__", "__imul__"
for _name in (*_OPERATORS, "append", "extend", "insert", "pop", "remove", "clear", "reverse", "sort"):
    setattr(Hops, _name, _passed_on(getattr(list, _name)))


class HopsByType(dict[Any, list[int]]):
    """Fan-outs by edge type."""

    @property
    def num_hops(self) -> int:
        return max(map(len, self.values()))

    def get_values(self, edge_types: Any = None) -> Any:
        return {key: list(self[key]) for key in edge_types or self}


class PygNames:
    """`pyg/adapter.py` registers the two ways to sample, so that a sampler needs no PyG."""

    graph: Any

    edge_permutation = None
    """Tells PyG's code that a batch's edge ids are the caller's own."""

    keep_orig_edges = False
    """Whether a loader's bidirectional batches also have the drawn edges, as `_orig_edge_index`, and their counts."""

    @singledispatchmethod
    def sample_from_nodes(self, inputs: Any, /) -> Any:
        """PyG's `SamplerOutput` for its `NodeSamplerInput`."""
        raise TypeError(f"{_INPUTS}; got {type(inputs).__name__}")

    @singledispatchmethod
    def sample_from_edges(self, inputs: Any, /, neg_sampling: Any = None) -> Any:
        """PyG's `SamplerOutput` for its `EdgeSamplerInput`, without the edges that its loader would `exclude`."""
        raise TypeError(f"{_INPUTS}; got {type(inputs).__name__}")

    @property
    def is_hetero(self) -> bool:
        return self.graph.types is not None

    @property
    def is_temporal(self) -> bool:
        return self.graph.times is not None

    @cached_property
    def num_nodes(self) -> Any:
        """On a typed graph, a dict by type."""
        return dict(self.graph.layout.num_nodes) if self.is_hetero else self.graph.num_nodes

    @cached_property
    def node_types(self) -> list[Any]:
        return list(self.graph.layout.nodes)

    @cached_property
    def edge_types(self) -> list[Any]:
        return list(self.graph.layout.edge_types)
