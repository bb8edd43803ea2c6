"""How the nodes and rows of a typed graph are numbered."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

from thanos_gnn.kernels import checks

NodeType = str | None
EdgeType = tuple[str, str, str] | None
"""(source type, relation, target type). None is the one type of a plain graph's nodes, and of its edges."""


@dataclass(frozen=True)
class Types:
    """Nodes are numbered type after type. So are rows: an edge type has one for each node of its target type."""

    num_nodes: dict[Any, int]
    edge_types: tuple[EdgeType, ...]

    def __post_init__(self) -> None:
        for key, count in self.num_nodes.items():
            self.num_nodes[key] = checks.whole_number("num_nodes" if key is None else f"num_nodes of {key!r}", count, 0)
        if len(set(self.edge_types)) != len(self.edge_types):
            raise ValueError(f"the edge types must differ from each other; got {self.edge_types}")
        for edge_type in self.edge_types:
            if not self.num_nodes.keys() >= set(ends(edge_type)):
                raise ValueError(f"the edge type {edge_type} must join two of the node types {list(self.num_nodes)}")

    @cached_property
    def nodes(self) -> dict[Any, range]:
        return _end_to_end(self.num_nodes, self.num_nodes.values())

    @cached_property
    def rows(self) -> dict[Any, range]:
        return _end_to_end(self.edge_types, (self.num_nodes[ends(edge_type)[1]] for edge_type in self.edge_types))


def ends(edge_type: EdgeType) -> tuple[NodeType, NodeType]:
    """The types of its sources and of its targets."""
    return (None, None) if edge_type is None else (edge_type[0], edge_type[-1])


def bounds(ranges: dict[Any, range]) -> list[int]:
    """Where each begins, and where the last ends."""
    return [0, *(span.stop for span in ranges.values())]


def _end_to_end(keys: Iterable[Any], sizes: Iterable[int]) -> dict[Any, range]:
    return {key: range(*pair) for key, pair in zip(keys, pairwise([0, *accumulate(sizes)]), strict=True)}
