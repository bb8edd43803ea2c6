"""The settings that a data set brings as its defaults."""

import math
from pathlib import Path
from typing import Any

from thanos_gnn.harness.datasets import DATASETS, Dataset, load_dataset
from thanos_gnn.harness.datasets.dataset import FILES
from thanos_gnn.harness.training.registry import defaults_of
from thanos_gnn.harness.training.settings import Settings
from thanos_gnn.harness.training.tasks import task_class

_PAPER = {
    # Tables 4 to 10 of the Thanos paper: (gamma, eta, restart_every) for GCN and GAT; ClusterGCN's parts.
    "chameleon": ((0.4, 0.01, 1000), (0.4, 0.01, 1000), 10),
    "squirrel": ((0.2, 0.01, 500), (0.4, 0.1, 500), 20),
    "corafull": ((0.2, 0.01, 2000), (0.4, 1.0, 2000), 80),
    "ogbn-arxiv": ((0.2, 1.0, 8000), (0.2, 0.1, 8000), 500),
    "ogbn-products": ((0.2, 0.1, 10000), (0.4, 0.1, 10000), 5000),
    "csbm": ((0.4, 1.0, 1000), (0.4, 1.0, 1000), 0),
}
_LIKE = {
    "products-shaped": "ogbn-products",
    "chameleon-filtered": "chameleon",
    "squirrel-filtered": "squirrel",
}

# The public splits have a batch of training nodes or less, so an epoch is one step and overfits easily.
_CITATIONS = {"hidden": 64, "lr": 0.01, "dropout": 0.5, "weight_decay": 5e-3, "epochs": 200}
_TRAINING: dict[str, dict[str, Any]] = {
    "cora": _CITATIONS,
    "citeseer": _CITATIONS,
    "pubmed": _CITATIONS,
    "ogbn-products": {"epochs": 10},
}

# Chosen on the validation links of Cora, with and without its features.
_LINKS: dict[str, Any] = {"hidden": 128, "epochs": 30}

# Nothing is known of a user's feature scale, which the paper's reward depends on.
_USERS_GRAPH = {"reward": "normalized", "eta": 0.1}


def resolve(**given: Any) -> Settings:
    """The `given` settings, over the model's defaults, over the data set's."""
    if "dataset" not in given and (table := given.get("edges") or given.get("nodes")):
        given["dataset"] = str(Path(table).expanduser().absolute().parent)
        given |= {stem: str(Path(given[stem]).expanduser().absolute()) for stem in FILES if given.get(stem)}
    asked = Settings(**without_layers(given))
    task_class(asked.task)  # a wrong name is refused before any data loads
    name = _LIKE.get(asked.dataset, asked.dataset)
    preset = dict(_TRAINING.get(name, {}))
    if asked.task == "links":
        preset = dict(_LINKS)
    if name in _PAPER:
        gcn, gat, parts = _PAPER[name]
        preset["partitions"] = math.ceil(parts * asked.scale) if 0 < asked.scale < 1 else parts
        policy: dict[str, Any] = dict(
            zip(("gamma", "eta", "restart_every"), gat if asked.model == "gat" else gcn, strict=True)
        )
    else:
        policy = {} if name in DATASETS else dict(_USERS_GRAPH)
    if asked.sampler == "agreement":
        preset["gamma"] = 0.1
    elif asked.sampler != "bandit":  # the paper runs BanditSampler at the plain defaults everywhere
        preset |= policy
    return Settings(**preset | defaults_of(asked.model, asked.dataset) | given)


def without_layers(given: dict[str, Any]) -> dict[str, Any]:
    """`--layers` can be checked only once the defaults have brought their fan-outs and history."""
    return {name: value for name, value in given.items() if name != "layers"}


def has_own_step_size(settings: Settings) -> bool:
    """Whether the policy's is that of a named data set, which is run as published whatever `stats` would advise."""
    if settings.dataset not in DATASETS:
        return False
    own = resolve(**{name: getattr(settings, name) for name in ("dataset", "model", "sampler", "task")})
    return (settings.eta, settings.reward) == (own.eta, own.reward)


def dataset_of(
    settings: Settings, schema: dict[str, Any] | None = None, refit: bool = False, scratch: Path | None = None
) -> Dataset:
    """The data set that `settings` name, as `load_dataset` reads it. Its `notes` are left for the caller to show."""
    return load_dataset(
        settings.dataset,
        Path(settings.data_root),
        scale=settings.scale,
        seed=settings.seed,
        directed=settings.directed,
        schema=schema,
        task=task_class(settings.task).reads,
        split=settings.split,
        layout=settings.layout,
        refit=refit,
        quiet=True,
        scratch=scratch,
    )
