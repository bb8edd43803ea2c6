"""From a run's settings to its sampler. The names are in `sampler.support`."""

from typing import Any

from thanos_gnn.harness.training.settings import Settings
from thanos_gnn.sampler import Graph, Sampler, support


def build_sampler(graph: Graph, settings: Settings, **keywords: Any) -> Sampler:
    """Each argument is the setting of the same name, but for those here. `keywords` are those of `Sampler`."""
    parts = settings.partitions or -(-graph.num_nodes // settings.batch_size)
    arguments = vars(settings) | {
        "fanouts": settings.drawn_fanouts,
        "num_hops": len(settings.drawn_fanouts),
        "num_parts": min(parts, graph.num_nodes),
        "restart_every": settings.restart_every or None,
    }
    keywords["temporal_strategy"] = settings.temporal_strategy
    return support.SAMPLERS[settings.sampler].build(graph, arguments, **keywords)
