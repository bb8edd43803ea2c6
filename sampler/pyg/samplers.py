"""From the arguments of PyG's samplers and loaders to a sampler of this package."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch.distributed as dist

from thanos_gnn.kernels import checks
from thanos_gnn.sampler.base import Sampler
from thanos_gnn.sampler.fanouts import as_fanouts
from thanos_gnn.sampler.fixed import WeightedSampler
from thanos_gnn.sampler.memory import outside_inference_mode
from thanos_gnn.sampler.pyg.stores import check_data, graph_of, held_graph, is_graph_of, weights_of
from thanos_gnn.sampler.support import SAMPLERS

POLICIES = {name: kind for name, kind in SAMPLERS.items() if "fanouts" in kind.options}

_POLICY_OPTIONS = tuple(dict.fromkeys(name for kind in POLICIES.values() for name in kind.options if name != "fanouts"))
OPTIONS = (*_POLICY_OPTIONS, "backend", "seed")

_THANOS_DEFAULTS = {"reward": "normalized", "eta": 0.1}
"""These suit features of any scale."""


class Modes(NamedTuple):
    """A loader's arguments that are attributes of a sampler."""

    replace: bool = False
    subgraph_type: Any = "directional"
    disjoint: bool = False
    temporal_strategy: str = "uniform"
    time_window: int | None = None

    @classmethod
    def of(
        cls,
        replace: bool,
        subgraph_type: Any,
        disjoint: bool,
        temporal_strategy: str,
        directed: bool,
        time_window: int | None,
    ) -> "Modes":
        kind = getattr(subgraph_type, "value", subgraph_type) if directed else "induced"
        return cls(replace, kind, disjoint, temporal_strategy, time_window)


@outside_inference_mode()
def sampler_for(
    data: Any,
    num_neighbors: Any,
    modes: Modes,
    time_attr: str | None,
    weight_attr: str | None,
    policy: str | None,
    given: Any,
    group: dist.ProcessGroup | None,
    options: dict[str, Any],
) -> Sampler:
    """A new one, or the `given` one once it is shown to fit. Of the `options`, it reads those among `OPTIONS`."""
    check_data(data)
    name = "thanos" if policy is None else checks.one_of("policy", policy, tuple(POLICIES))
    kind, options = POLICIES[name], {option: value for option, value in options.items() if option in OPTIONS}
    if given is not None:
        settled = list(options)
        if name != "thanos":
            settled.append("policy")
        if weight_attr is not None:
            settled.append("weight_attr")
        return _checked(getattr(given, "sampler", given), data, num_neighbors, modes, time_attr, group, settled)

    allowed, cause = kind.options, f"policy={name!r}"
    if weight_attr is not None:
        allowed, cause = (), "weight_attr fixes the probabilities, so it"
        if name not in ("thanos", "uniform"):
            raise ValueError(f"{cause} cannot go with policy={name!r}")
    if unused := [option for option in _POLICY_OPTIONS if option in options and option not in allowed]:
        raise ValueError(f"{cause} cannot go with {', '.join(unused)}")

    graph, keywords = graph_of(data, time_attr), {"process_group": group, **modes._asdict(), **options}
    if weight_attr is not None:
        sampler: Sampler = WeightedSampler(graph, [0], weights_of(data, weight_attr, graph), **keywords)
    else:
        if "reward" in kind.options:
            keywords = _THANOS_DEFAULTS | keywords
        if policy is None:
            keywords["lazy"] = True
        sampler = kind.build(graph, {"fanouts": [0]}, **keywords)
    with blaming("num_neighbors"):
        sampler.num_neighbors = num_neighbors
    return sampler


def _checked(
    sampler: Any,
    data: Any,
    num_neighbors: Any,
    modes: Modes,
    time_attr: str | None,
    group: dist.ProcessGroup | None,
    settled: list[str],
) -> Sampler:
    if not isinstance(sampler, Sampler):
        raise TypeError(
            f"neighbor_sampler must be a PygSampler or a sampler from thanos_gnn.sampler; got {type(sampler).__name__}"
        )
    settled += [
        name for name, mode in modes._asdict().items() if mode not in (getattr(Modes(), name), getattr(sampler, name))
    ]
    if sampler.is_disjoint and "disjoint" in settled:
        settled.remove("disjoint")
    if settled:
        raise ValueError(f"neighbor_sampler is already set up, so it cannot go with {', '.join(settled)}")
    if sampler.graph.times is None:
        if time_attr is not None:
            raise ValueError("time_attr is set, but the graph of neighbor_sampler has no times")
        if (held := held_graph(data)) is not None and held.times is not None:
            raise ValueError("the Graph of data has times, but that of neighbor_sampler has none")
    if not is_graph_of(data, sampler.graph):
        raise ValueError(f"neighbor_sampler must have the nodes and edges of data, in order; it has {sampler.graph}")
    with blaming("num_neighbors"):
        fanouts = sampler.num_neighbors if num_neighbors is None else as_fanouts(num_neighbors, sampler.graph)
    if fanouts != sampler.num_neighbors:
        raise ValueError(
            f"num_neighbors is {fanouts} but neighbor_sampler draws {sampler.num_neighbors}; "
            f"leave num_neighbors out, or evaluate with neighbor_sampler.frozen({fanouts})"
        )
    if sampler.learns and group is not None and group is not sampler.process_group:
        raise ValueError("neighbor_sampler must be built with the same process_group, or each rank would learn alone")
    return sampler


@contextmanager
def blaming(argument: str) -> Iterator[None]:
    """The sampler has other names for PyG's arguments."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise type(error)(f"{argument}: {error}") from None
