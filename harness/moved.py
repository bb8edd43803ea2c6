"""Released import paths whose code now lives elsewhere. Nothing in this package imports them."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from typing import Any

MOVED = {
    "baselines": "training.networks",
    "benchmarks.isolation": "benchmarks.workers",
    "benchmarks.targets": "reporting.timings reporting.tables",
    "benchmarks.worker": "benchmarks.serve benchmarks.streams",
    "capture": "training.capture",
    "check": "commands.check ..kernels.check ..kernels.check.compare ..kernels.check.inputs",
    "checkpoint": "training.checkpoint",
    "console": "reporting.console reporting.tables",
    "datasets.csv_folder": (
        "datasets.released_csv datasets.tables.folder datasets.tables.nodes "
        "datasets.tables.edges datasets.tables.labels datasets.tables.split"
    ),
    "datasets.csv_numbers": "datasets.released_csv datasets.tables.numbers",
    "datasets.csv_table": "datasets.released_csv datasets.tables.text datasets.tables.table",
    "environment": "reporting.environment",
    "experiments.grarf_runs": "experiments.grarf_settings experiments.trials moved",
    "experiments.report": "reporting.summaries reporting.plots reporting.tables experiments.trials",
    "files": "reporting.files",
    "grarf": "training.grarf",
    "options": "commands.options",
    "predict": "training.predict",
    "presets": "training.presets",
    "registry": "training.registry training.samplers",
    "results": "reporting.results reporting.tables reporting.plots",
    "scores": "training.tasks.classes",
    "settings": "training.settings",
    "train": "training.run",
    "trainer": "training.trainer training.networks",
}
"""Each old module, and those that have its names now. The first that has a name wins."""


class MovedModules:
    """A finder and loader for `sys.meta_path`. A module that moved whole is the same object under both names."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        package, _, old = name.partition(f"{__package__}.")
        return ModuleSpec(name, self, loader_state=MOVED[old]) if old in MOVED and not package else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        paths = module.__spec__.loader_state.split()
        homes = [import_module(path if path[0] == "." else f".{path}", __package__) for path in paths]
        for home in reversed(homes):
            vars(module).update({name: value for name, value in vars(home).items() if not name.startswith("__")})
        sys.modules[module.__name__] = homes[0] if len(homes) == 1 else module


# What `experiments.grarf_runs` had beside the one way to run trials.


def settings_for(request: Any, dataset: str, model: str, seed: int, **own: Any) -> Any:
    from thanos_gnn.harness.experiments.trials import settings_of

    return settings_of(request, {"dataset": dataset, "model": model, "seed": seed}, **own)


def load(settings: Any) -> Any:
    from thanos_gnn.harness.training import dataset_of

    return dataset_of(settings)


def skip_unscored(trainer: Any) -> None:
    """GRARF now always scores only the nodes that it is asked for."""
