"""A trained model on its own, for scoring DataFrames."""

from dataclasses import replace
from typing import Any

import torch
from torch import nn

from thanos_gnn.harness.datasets.load import blank_dataset, dataset_like
from thanos_gnn.harness.reporting.console import say
from thanos_gnn.harness.reporting.files import StrPath
from thanos_gnn.harness.training.checkpoint import Checkpoint
from thanos_gnn.harness.training.predict import best_on, embeddings, finite, for_use, task_options
from thanos_gnn.harness.training.registry import build_trainer
from thanos_gnn.harness.training.trainer import Trainer


class Model:
    """The best epoch of a run. Its methods take DataFrames with the columns of the training tables.

    They score the graph that they are given, which may be any: its nodes need no label, and may be new.
    """

    def __init__(self, saved: Checkpoint, moved: dict[str, Any]) -> None:
        self._saved, self._settings = replace(saved, trainer={}), for_use(saved.settings, moved)
        blank = build_trainer(blank_dataset(saved.schema), self._settings)
        blank.model.load_state_dict(saved.history.best_model)
        self.module: nn.Module = blank.model.eval()
        """The network, in evaluation mode. `predict` and `embed` take its weights as they are then."""

    def predict(self, nodes: Any, edges: Any, **options: Any) -> Any:
        """The columns of `predictions.csv`. The `options` are the task's `probabilities`, `top` or `pairs`.

        `nodes` may be None for a model of links that had no table of nodes.
        """
        import pandas as pd

        from thanos_gnn.harness.datasets.tables.frames import Frame

        trainer, ids = self._on(nodes, edges)
        if isinstance(options.get("pairs"), pd.DataFrame):
            options["pairs"] = Frame("pairs", options["pairs"])
        asked = task_options(trainer, options)
        return _with_own_ids(pd.DataFrame(trainer.task.predictions(finite(trainer.logits()), **asked)), ids)

    def embed(self, nodes: Any, edges: Any) -> Any:
        """The columns of `embeddings.parquet`: `id`, and each node's last hidden layer."""
        import pandas as pd

        trainer, ids = self._on(nodes, edges)
        return _with_own_ids(pd.DataFrame(embeddings(trainer, *trainer.hidden_and_logits())), ids)

    def _on(self, nodes: Any, edges: Any) -> tuple[Trainer, dict[str, Any]]:
        """With each id as the frames have it, by its text."""
        from thanos_gnn.harness.datasets.tables.folder import read_frames

        settings, schema = self._settings, self._saved.schema
        source, ids = read_frames(nodes, edges, settings.layout, schema)
        dataset = dataset_like(schema, source, "the DataFrames", settings.directed)
        for note in dataset.notes:
            say(note)
        with torch.random.fork_rng():  # building a network seeds torch
            trainer = best_on(dataset, self._saved, settings, weights=self.module.state_dict())
        return trainer, ids


def _with_own_ids(table: Any, ids: dict[str, Any]) -> Any:
    """So that it merges with the user's frames."""
    return table.assign(**{name: table[name].map(ids) for name in ("id", "source", "target") if name in table})


def load_model(run: StrPath, device: str = "auto", **columns: str) -> Model:
    """The best model in the folder `run`. It reads the checkpoint alone, and none of the training files.

    `columns` are options for tables, such as `id_column` or `ignore`, where they differ from the run's.
    """
    with torch.random.fork_rng():
        return Model(Checkpoint.load(run), columns | {"device": device})
