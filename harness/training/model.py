"""A trained model on its own, for scoring DataFrames."""

from dataclasses import replace
from typing import Any

import torch
from torch import nn

from thanos_gnn.harness.datasets.dataset import ENDS
from thanos_gnn.harness.datasets.prepare import blank_dataset, dataset_like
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
        blank = build_trainer(blank_dataset(saved.schema, self._settings.directed), self._settings)
        blank.model.load_state_dict(saved.history.best_model)
        self.module: nn.Module = blank.model.eval()
        """The network, in evaluation mode. `predict` and `embed` take its weights as they are then."""

    def predict(self, nodes: Any, edges: Any, at: Any = None, **options: Any) -> Any:
        """The columns of `predictions.csv`. The `options` are the task's `probabilities`, `top` or `pairs`.

        `nodes` is None for a model that had no table of nodes, and a pair, either of which may be None, for one that
        had a table for each side. Among events, only the edges before the time `at` are seen.
        """
        import pandas as pd

        from thanos_gnn.harness.datasets.tables.frames import Frame

        trainer, ids = self._on(nodes, edges, at)
        if isinstance(options.get("pairs"), pd.DataFrame):
            options["pairs"] = Frame("pairs", options["pairs"])
        asked = task_options(trainer, options)
        table = pd.DataFrame(trainer.task.predictions(finite(trainer.logits()), **asked))
        ids["id"] = {text: own for end in self._saved.schema["sides"] or ENDS for text, own in ids[end].items()}
        return table.assign(**{name: table[name].map(own) for name, own in ids.items() if name in table})

    def embed(self, nodes: Any, edges: Any, at: Any = None) -> Any:
        """The columns of `embeddings.parquet`: `id`, and each node's last hidden layer."""
        import pandas as pd

        trainer, ids = self._on(nodes, edges, at)
        own = [node for end in ENDS[: 1 + bool(self._saved.schema["sides"])] for node in ids[end].values()]
        return pd.DataFrame(embeddings(trainer, *trainer.hidden_and_logits()) | {"id": own})

    def _on(self, nodes: Any, edges: Any, at: Any) -> tuple[Trainer, dict[str, dict[str, Any]]]:
        """With each end's ids as the frames have them, by their texts, so that answers merge with those frames."""
        from thanos_gnn.harness.datasets.tables.folder import read_frames

        settings, schema = self._settings, self._saved.schema
        source, ids = read_frames(nodes, edges, settings.layout, schema)
        dataset = dataset_like(schema, source, "the DataFrames", settings.directed, settings.seed)
        with torch.random.fork_rng():  # building a network seeds torch
            trainer = best_on(dataset, self._saved, settings, weights=self.module.state_dict())
        for note in dataset.notes:
            say(note)
        if at is not None:
            trainer.predict_at(str(at))
        return trainer, ids


def load_model(run: StrPath, device: str = "auto", **columns: str) -> Model:
    """The best model in the folder `run`. It reads the checkpoint alone, and none of the training files.

    `columns` are options for tables, such as `id_column` or `ignore`, where they differ from the run's.
    """
    with torch.random.fork_rng():
        return Model(Checkpoint.load(run), columns | {"device": device})
