"""Predicting a number for each node. The model sees it standardised, and the user sees it in their own units."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from thanos_gnn.harness.datasets import Dataset
from thanos_gnn.harness.training.settings import Settings
from thanos_gnn.harness.training.tasks.task import Baselines, Columns, Measures, Task
from thanos_gnn.harness.training.tasks.trees import boosted


class Regression(Task):
    reads, metric, out_channels = "regression", "rmse", 1

    def __init__(self, dataset: Dataset, settings: Settings, device: torch.device) -> None:
        super().__init__(dataset, settings, device)
        self.mean, self.std = dataset.schema["target"]
        self.y = ((dataset.y - self.mean) / self.std).nan_to_num().float().to(device)

    def losses(self, logits: Tensor, examples: Tensor) -> Tensor:
        return (logits[:, 0] - self.y[examples]).square()

    def measures(self, logits: Tensor, examples: Tensor) -> Measures:
        from sklearn import metrics

        pair = self.dataset.y[examples.cpu()].numpy(), self._in_units(logits)
        found: Measures = {
            "rmse": lambda: metrics.root_mean_squared_error(*pair),
            "mae": lambda: metrics.mean_absolute_error(*pair),
        }
        return found | {"r2": lambda: metrics.r2_score(*pair)} if len(examples) > 1 else found

    def baselines(self, train: Tensor, table_of: Callable[[Tensor], np.ndarray]) -> Baselines:
        trees = boosted(table_of(train), self.y[train].cpu().numpy(), 0)
        return {
            "constant": lambda asked: self.y[self.train].mean().expand(len(asked), 1),
            "trees": lambda asked: torch.from_numpy(trees(table_of(asked))),
        }

    def predictions(self, logits: Tensor) -> Columns:
        ids, logits = self.answered(logits)
        return {"id": ids, "prediction": self._in_units(logits).tolist()}

    def _in_units(self, logits: Tensor) -> np.ndarray:
        return logits[:, 0].detach().cpu().double().numpy() * self.std + self.mean
