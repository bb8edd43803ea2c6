"""The models and samplers that the harness knows by name. A new one is one line here."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.settings import Settings
from thanos_gnn.sampler import BanditSampler, ClusterSampler, FullSampler, Graph, Sampler, ThanosSampler, UniformSampler

if TYPE_CHECKING:
    from thanos_gnn.harness.trainer import Trainer

MODELS = {
    # Named, not imported: every trainer imports this module.
    "gcn": "thanos_gnn.harness.trainer:GCNTrainer",
    "gat": "thanos_gnn.harness.trainer:GATTrainer",
    "sage": "thanos_gnn.harness.baselines:SAGETrainer",
    "gin": "thanos_gnn.harness.baselines:GINTrainer",
    "mixhop": "thanos_gnn.harness.baselines:MixHopTrainer",
    "grarf": "thanos_gnn.harness.grarf:GRARFTrainer",
}


def _thanos(graph: Graph, s: Settings, **options: Any) -> Sampler:
    return ThanosSampler(graph, s.fanouts, s.gamma, s.eta, s.restart_every or None, s.reward, **options)


def _cluster(graph: Graph, s: Settings, **options: Any) -> Sampler:
    parts = s.partitions or -(-graph.num_nodes // s.batch_size)
    return ClusterSampler(graph, min(parts, graph.num_nodes), len(s.fanouts), **options)


SAMPLERS: dict[str, Callable[..., Sampler]] = {
    "vanilla": lambda graph, s, **options: FullSampler(graph, len(s.fanouts), **options),
    "graphsage": lambda graph, s, **options: UniformSampler(graph, s.fanouts, **options),
    "bandit": lambda graph, s, **options: BanditSampler(graph, s.fanouts, s.gamma, s.eta, **options),
    "thanos": _thanos,
    "thanos-depround": lambda graph, s, **options: _thanos(graph, s, fused=False, **options),
    "cluster": _cluster,
}


def trainer_class(model: str) -> "type[Trainer]":
    return resolve_name(_look_up("model", model, MODELS))


def sampler_builder(sampler: str) -> Callable[..., Sampler]:
    return _look_up("sampler", sampler, SAMPLERS)


def _look_up(kind: str, name: str, table: dict[str, Any]) -> Any:
    if name not in table:
        raise UserError(f"there is no {kind} {name!r}; choose one of {', '.join(table)}")
    return table[name]
