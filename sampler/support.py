"""The samplers' names, and what goes with what. The refusals and the manual's matrix both come from here.

A *part* is anything that a run is made of: a sampler, a model, a task, a store or a mode. It may need something of the
others, and may deny them something. Two parts go together unless one denies what the other needs.
"""

from collections.abc import Iterable, Mapping
from enum import Flag, auto
from itertools import permutations
from pkgutil import resolve_name
from typing import Any, NamedTuple


class Need(Flag):
    NOTHING = 0
    ONE_PROCESS = auto()
    WHOLE_GRAPH = auto()
    ONE_TYPE = auto()
    NO_TIMES = auto()
    NO_EXCLUSION = auto()
    WHOLE_ROWS = auto()
    DISTINCT_PICKS = auto()
    RANDOM_PICKS = auto()
    ONE_SUBGRAPH = auto()
    FIXED_SHAPES = auto()
    CLASSES = auto()
    SAMPLED_BATCHES = auto()
    LINEAR_LAYERS = auto()


_PHRASES = {
    Need.ONE_PROCESS: "a single process",
    Need.WHOLE_GRAPH: "the whole graph on each rank",
    Need.ONE_TYPE: "a plain graph",
    Need.NO_TIMES: "the same neighbours at all times",
    Need.NO_EXCLUSION: "the same edges in every batch",
    Need.WHOLE_ROWS: "draws from all of a node's neighbours",
    Need.DISTINCT_PICKS: "distinct neighbours",
    Need.RANDOM_PICKS: "a choice among the neighbours",
    Need.ONE_SUBGRAPH: "one subgraph for all seeds",
    Need.FIXED_SHAPES: "fixed shapes",
    Need.CLASSES: "classes",
    Need.SAMPLED_BATCHES: "a model that reads a sampler's batches",
    Need.LINEAR_LAYERS: "layers that are linear in one sum over the neighbours",
}


class Part(NamedTuple):
    name: str
    """As errors give it."""
    needs: Need = Need.NOTHING
    denies: Need = Need.NOTHING

    def called(self, name: str) -> "Part":
        """Under the name that the caller knows, such as an option's."""
        return self._replace(name=name)


# Stores and ranks
LOCAL = Part("a graph in memory or on disk")
RANKS = Part("several ranks", denies=Need.ONE_PROCESS)
PARTITIONED = Part("a partitioned graph", denies=Need.ONE_PROCESS | Need.WHOLE_GRAPH | Need.FIXED_SHAPES)

# Graphs
TYPES = Part("types", denies=Need.ONE_TYPE | Need.FIXED_SHAPES)
TIMES = Part("times", denies=Need.NO_TIMES | Need.ONE_SUBGRAPH)

# Samplers. One that is not here needs and denies nothing.
ANY_SAMPLER = Part("a sampler")
FULL = Part("fan-out -1", denies=Need.FIXED_SHAPES)
SHARED = Part("shared=True", Need.DISTINCT_PICKS)
WEIGHTS = Part("WeightedSampler", Need.RANDOM_PICKS)
UNFUSED = Part("fused=False", Need.WHOLE_GRAPH, Need.FIXED_SHAPES)
CLUSTER = Part("ClusterSampler", Need.WHOLE_GRAPH | Need.ONE_TYPE, Need.WHOLE_ROWS | Need.FIXED_SHAPES)
AGREEMENT = Part(
    "AgreementSampler",
    Need.WHOLE_GRAPH | Need.ONE_TYPE | Need.NO_TIMES | Need.DISTINCT_PICKS | Need.CLASSES | Need.SAMPLED_BATCHES,
)

# Modes of a draw
REPLACE = Part("replace=True", denies=Need.DISTINCT_PICKS | Need.FIXED_SHAPES)
LAST = Part("temporal_strategy='last'", denies=TIMES.denies | Need.RANDOM_PICKS | Need.FIXED_SHAPES)
EXCLUDED = Part("excluded edges", denies=Need.NO_EXCLUSION | Need.FIXED_SHAPES)
DISJOINT = Part("disjoint=True", denies=Need.ONE_SUBGRAPH)
INDUCED = Part("subgraph_type='induced'", Need.WHOLE_GRAPH | Need.ONE_SUBGRAPH)
STATIC = Part("a static batch", Need.FIXED_SHAPES)

# Modes of a model. Each model has a part of its own, in `models`.
ATTENTION_DROPOUT = Part("attention dropout", denies=Need.WHOLE_ROWS)
LEARNABLE_FEATURES = Part("learnable features", Need.WHOLE_GRAPH)
EXACT_FIRST_LAYER = Part("an exact first layer", Need.LINEAR_LAYERS | Need.ONE_TYPE | Need.NO_TIMES | Need.NO_EXCLUSION)
HISTORY = Part(
    "history",
    (Need.SAMPLED_BATCHES | Need.ONE_TYPE | Need.NO_TIMES | Need.NO_EXCLUSION)
    | (Need.WHOLE_GRAPH | Need.WHOLE_ROWS | Need.DISTINCT_PICKS),
)

TASKS = {
    "classes": Part("--task classes"),
    "regression": Part("--task regression", denies=Need.CLASSES),
    "links": Part("--task links", denies=Need.CLASSES | EXCLUDED.denies),
}
EVENTS = Part("events", Need.WHOLE_GRAPH | Need.SAMPLED_BATCHES, TIMES.denies | Need.FIXED_SHAPES)
"""What the harness makes of dated labels, and of links that have times, features or two sides."""
OTHER_TASK = Part("a task of your own", denies=Need.CLASSES)


def refusal(*parts: Part | None) -> str | None:
    """Why these parts cannot go together, or None if they can. A None among them is skipped."""
    for one, other in permutations(filter(None, parts), 2):
        for need in one.needs & other.denies:
            return f"{one.name} needs {_PHRASES[need]}, so it cannot go with {other.name}"
    return None


def check(*parts: Part | None) -> None:
    """Raise the `refusal`, if there is one."""
    if (message := refusal(*parts)) is not None:
        raise ValueError(message)


class SamplerKind(NamedTuple):
    """What a sampler's name stands for."""

    class_name: str
    """In `thanos_gnn.sampler`. The samplers import this module, so it cannot import them."""
    options: tuple[str, ...]
    """The arguments that it takes beside the keywords of every `Sampler`."""
    part: Part = ANY_SAMPLER
    fixed: Mapping[str, Any] = {}
    """The arguments that the name decides."""

    def build(self, graph: Any, offered: Mapping[str, Any], **keywords: Any) -> Any:
        """It takes what it can use of the `offered` arguments, and all the `keywords`."""
        taken = {name: offered[name] for name in self.options if name in offered}
        return resolve_name(f"thanos_gnn.sampler:{self.class_name}")(graph, **taken, **self.fixed, **keywords)


_BANDIT = "fanouts", "gamma", "eta"
_THANOS = *_BANDIT, "restart_every", "reward"

SAMPLERS = {
    "vanilla": SamplerKind("FullSampler", ("num_hops",), FULL),
    "uniform": SamplerKind("UniformSampler", ("fanouts",)),
    "graphsage": SamplerKind("UniformSampler", ("fanouts",)),
    "shared": SamplerKind("UniformSampler", ("fanouts",), SHARED, {"shared": True}),
    "bandit": SamplerKind("BanditSampler", (*_BANDIT, "fused")),
    "thanos": SamplerKind("ThanosSampler", (*_THANOS, "fused")),
    "thanos-depround": SamplerKind("ThanosSampler", _THANOS, UNFUSED, {"fused": False}),
    "agreement": SamplerKind("AgreementSampler", ("fanouts", "gamma", "compatibility"), AGREEMENT),
    "cluster": SamplerKind("ClusterSampler", ("num_parts", "num_hops", "parts_per_batch"), CLUSTER),
}
"""The values of `--sampler`. Those that take fan-outs are also the values of a loader's `policy`."""


def matrix(models: Iterable[Part]) -> str:
    """A Markdown table of every refusal among the parts of this module and the `models`.

    The commonest conditions have a column each, and the last column names whatever else a row cannot go with.
    """
    models = list(models)
    samplers = [kind.part.called(f"`{name}`") for name, kind in SAMPLERS.items()] + [WEIGHTS]
    modes = [HISTORY, EXACT_FIRST_LAYER, ATTENTION_DROPOUT, LEARNABLE_FEATURES]
    modes += [STATIC, INDUCED, DISJOINT, REPLACE, LAST, EXCLUDED]
    columns = [RANKS, PARTITIONED, TYPES, TIMES, TASKS["links"], EVENTS]
    lines = [["", *(part.name for part in columns), "nor with"], ["---"] * (len(columns) + 2)]
    for group in (samplers, models, modes):
        others = [*samplers, *models, *modes, TASKS["regression"]]
        if group is not modes:  # a run has one sampler and one model
            others = [part for part in others if part not in group]
        for row in group:
            cells = ["no" if refusal(row, column) else "yes" for column in columns]
            refused = [other.name for other in others if other != row and refusal(row, other)]
            lines.append([row.name, *cells, ", ".join(refused)])
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
