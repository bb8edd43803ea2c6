"""A model on its graph, and its outputs there."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from thanos_gnn.harness.datasets import Dataset
from thanos_gnn.harness.devices import choose_device, keep_freed_memory
from thanos_gnn.harness.errors import blaming_options
from thanos_gnn.harness.training.networks import build_network
from thanos_gnn.harness.training.placement import Placement, place_graph, place_model, widened
from thanos_gnn.harness.training.samplers import build_sampler
from thanos_gnn.harness.training.settings import Settings
from thanos_gnn.harness.training.tasks import task_class
from thanos_gnn.kernels.rng import fold
from thanos_gnn.models import History
from thanos_gnn.sampler import Features, Sampler, support

_ROUNDS = 3
"""Of inference, in which a model forms its beliefs about a new graph."""


class Predictor:
    """All of a run but its steps. Ranks that share a graph's rows call each method together."""

    def __init__(self, dataset: Dataset, settings: Settings, group: dist.ProcessGroup | None = None) -> None:
        self.dataset, self.settings, self.group = dataset, settings, group
        if group is not None:
            self._require(support.RANKS.called("torchrun"))
        self.rank, self.world_size = (0, 1) if group is None else (group.rank(), group.size())
        self.device = choose_device(settings.device)
        keep_freed_memory()
        self.graph = place_graph(dataset, settings, self.device, group)
        self.task = task_class(settings.task)(dataset, settings, self.device)
        if self.task.hides_edges:
            self._require(support.EXCLUDED.called(f"--task {settings.task}"))
        self.task.choose_metric(settings.metric)
        torch.manual_seed(settings.seed)
        with blaming_options():
            self.model: Any = place_model(self.build_model, self.device)
            self.sampler = self.build_sampler()
        self.placement = Placement(dataset.x, self.model, self.sampler, settings, self._trial_seeds())
        self.history = History(self.graph, group) if settings.history else None
        """The stored messages. Each epoch begins by renewing all, so no checkpoint holds them."""

    def build_model(self) -> nn.Module:
        """One with the `forward` and `inference` of `models.GCN`, unless their callers are overridden too."""
        return build_network(self.settings, self.dataset.x.shape[1], self.task.out_channels)

    def build_sampler(self) -> Sampler:
        s = self.settings
        if s.precomputes:
            s = replace(s, fanouts=s.fanouts[:-1], exact_first_layer=False, history=False)
        return build_sampler(self.graph, s, backend=s.backend, seed=s.seed, process_group=self.group)

    def _require(self, condition: support.Part) -> None:
        """That the settings go with something that they could not know of."""
        with blaming_options():
            support.check(*self.settings.parts, condition)

    def _trial_seeds(self) -> Iterable[Tensor]:
        """Those of the batches that a cache of features should serve."""
        return ()

    def logits(self) -> Tensor:
        """Every node's logits by exact inference. On a partitioned graph they go to the host of rank 0 alone."""
        return self._collected(self._infer())

    def hidden_and_logits(self) -> tuple[Tensor, Tensor]:
        """Every node's last hidden layer and logits, by exact inference."""
        hidden, logits = self._infer(return_hidden=True)
        return self._collected(hidden), self._collected(logits)

    def exact_logits(self, nodes: Tensor) -> Tensor:
        """Those of `nodes` alone, which some models find much faster. All ranks ask for the same."""
        return self._collected(self._infer(), nodes)

    @torch.no_grad()
    def sampled_logits(self, nodes: Tensor, seed: int = 0) -> Tensor:
        """The logits of `nodes` from one draw of the current policy, which learns nothing from it."""
        view, logits = self.sampler.frozen(seed=fold(self.settings.seed + 1, seed)), []
        self.model.eval()
        for batch in map(view.sample, nodes.split(4 * self.settings.batch_size)):
            logits.append(self.model(widened(self.placement.inputs.read(batch.nodes)), batch, history=self.history))
        self.model.train()
        return torch.cat(logits)

    def _infer(self, return_hidden: bool = False) -> Any:
        """For the nodes that this rank holds."""
        x = self.placement.features.x
        return self.model.inference(x, self.graph, self.settings.backend, return_hidden, self.sampler.attention)

    def _collected(self, table: Tensor, nodes: Tensor | None = None) -> Tensor:
        return Features(table, table.device, graph=self.graph, backend="torch").collect(nodes)

    def observe(self) -> None:
        """Tell the sampler what the model now believes of every node."""
        logits = self.logits()
        self.sampler.observe(nn.functional.logsigmoid(logits) if self.dataset.multilabel else logits)
        self.placement.follow_attention()

    def inference_state(self) -> dict[str, Any] | None:
        """What inference needs beside the model's weights: the sampler's state, if it has attention."""
        return None if self.sampler.attention is None else self.sampler.state_dict()

    def load_for_inference(
        self, model: dict[str, Tensor], sampler: dict[str, Any] | None, own_graph: bool = True
    ) -> None:
        """On another graph than its own, the model first forms its beliefs afresh."""
        self.model.load_state_dict(model)
        if sampler is not None and own_graph:
            self.sampler.load_state_dict(sampler)
            self.placement.follow_attention()
        elif sampler is not None and sampler["policy"]["beliefs"] is not None:
            for _ in range(_ROUNDS):
                self.observe()
