"""A model on its graph, and its outputs there."""

from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from thanos_gnn.harness.datasets import Dataset
from thanos_gnn.harness.devices import choose_device, keep_freed_memory
from thanos_gnn.harness.errors import UserError, blaming_options
from thanos_gnn.harness.reporting.console import passing
from thanos_gnn.harness.training.networks import build_network
from thanos_gnn.harness.training.placement import place_features, place_graph, place_model, widened, with_cache
from thanos_gnn.harness.training.samplers import build_sampler
from thanos_gnn.harness.training.settings import Settings
from thanos_gnn.harness.training.tasks import Task, task_class
from thanos_gnn.kernels.backend import get_backend
from thanos_gnn.kernels.rng import fold
from thanos_gnn.models import History, ResidualNet
from thanos_gnn.models.block import Block
from thanos_gnn.models.network import LinearNetwork
from thanos_gnn.models.residual import MANY_FEATURES
from thanos_gnn.models.sparse import SparseRows, compact
from thanos_gnn.models.weighting import MEAN
from thanos_gnn.sampler import Features, FullSampler, Sampler, support

VALUES_AT_ONCE = 2**25
_MOST_COMPACTED = 2**28
"""Feature values. The sparse copy is in memory, even where they are mapped from disk."""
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
        self.x = self.graph.store.held_rows(dataset.x)
        """The features of the nodes that this rank holds, which exact inference reads."""
        self.task = self.build_task()
        if self.task.hides_edges:
            self._require(support.EXCLUDED.called(f"--task {settings.task}"))
        self.task.choose_metric(settings.metric)
        torch.manual_seed(settings.seed)
        with blaming_options():
            self.model: Any = place_model(self.build_model, self.device)
            self.sampler = self.build_sampler()
        held = self.graph.store.nodes
        cast(Any, self.model).watcher = partial(_watched, held.stop - held.start, self.rank == 0)
        self.x = place_features(self.x, self.model, self.sampler, settings)
        self.features = with_cache(self.build_inputs(), self.model, self.sampler, settings, self._trial_seeds())
        """What the model takes rows of for a batch."""
        self.history = History(self.graph, group, from_steps=False) if settings.history else None
        """The stored messages. They follow from the weights at the start of each epoch, so no checkpoint holds them."""

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        """A network's in_channels, hidden_channels, num_layers and out_channels, with a layer for each hop."""
        return self.x.shape[1], self.settings.hidden, self.settings.depth, self.task.out_channels

    @property
    def plain_features(self) -> Features:
        """`x` as the data set has it, with no cache."""
        return Features(self.x, self.device, 0, graph=self.graph, backend=self.settings.backend, pin=False)

    def build_task(self) -> Task:
        return task_class(self.settings.task)(self.dataset, self.settings, self.device)

    def build_model(self) -> nn.Module:
        """One with the `forward` and `inference` of `models.GCN`, unless their callers are overridden too."""
        return build_network(self.settings, *self.sizes)

    def build_sampler(self) -> Sampler:
        s = self.settings
        return build_sampler(self.graph, s, backend=s.backend, seed=s.seed, process_group=self.group)

    def build_inputs(self) -> Any:
        """`x`, or its aggregates for an exact first layer. On a CPU, `ResidualNet` skips a bag of words' zeros."""
        if self.settings.precomputes:
            return self._precomputed()
        has_words = isinstance(self.model, ResidualNet) and self.x.shape[1] >= MANY_FEATURES
        is_at_hand = self.x.numel() <= _MOST_COMPACTED and not self.settings.partition
        if has_words and is_at_hand and (self.device.type, self.x.dtype) == ("cpu", torch.float32):
            return compact(self.x, get_backend(self.settings.backend, self.device))
        return self.x

    def _precomputed(self) -> Tensor:
        return self.model.precompute(self.x, self.graph, self.settings.backend, self.sampler.attention)

    def _follow_attention(self) -> None:
        """Aggregates depend on the sampler's attention. They change in place, for a captured step."""
        if self.settings.precomputes and self.sampler.attention is not None:
            self.features.x.copy_(self.build_inputs())
            self.features.renew()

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

    def logits_of(self, *parts: Tensor) -> tuple[Tensor, ...]:
        """For each of these sets of examples, the outputs that the task scores."""
        seeds = [*map(self.task.seeds, parts)]
        return self.exact_logits(torch.cat(seeds)).split([*map(len, seeds)])

    def sampled_logits_of(self, examples: Tensor, seed: int) -> Tensor:
        return self.sampled_logits(self.task.seeds(examples), seed)

    def predict_at(self, time: str) -> None:
        """From now on, `logits` are those as of this time."""
        raise UserError("--at needs a run whose edges have times, with --labels or --task links; leave it out")

    def with_means(self, examples: Tensor) -> np.ndarray:
        """For the baselines: each node's features, and after them their mean over all its neighbours."""
        graph, nodes, width = self.graph, self.task.seeds(examples), self.x.shape[1]
        sampler, features = FullSampler(graph, 1, backend=self.settings.backend, seed=0), self.plain_features
        read = (graph.degrees[nodes] + 1).cumsum(0) if graph.num_nodes * width > VALUES_AT_ONCE else nodes * 0
        table = []
        for seeds in nodes.split((read * width // VALUES_AT_ONCE).unique(return_counts=True)[1].tolist()):
            batch = sampler.sample(seeds)
            x = widened(features.read(batch.nodes))
            table.append(torch.cat([x[: len(seeds)], MEAN.sum(x, Block.of_batch(batch))], dim=1).cpu())
        return torch.cat(table).numpy()

    def exact_logits(self, nodes: Tensor) -> Tensor:
        """Those of `nodes`, from only what they depend on. All ranks ask for the same."""
        x, precomputed = self._scoring_inputs
        options = {"attention": self.sampler.attention, "nodes": nodes, "precomputed": precomputed}
        return self.model.inference(x, self.graph, self.settings.backend, **options).to(self.device)

    @cached_property
    def _scoring_inputs(self) -> tuple[Any, bool]:
        """With whether they are the first layer's sums, which no epoch changes.

        Those are kept where they are no larger than the table that each pass would else make for that layer.
        """
        if isinstance(self.features.x, SparseRows):
            return self.features.x, False
        model, is_plain = self.model, self.x.dtype == torch.float32
        if self.settings.precomputes and is_plain:
            return self.features.x, True
        is_linear = isinstance(model, LinearNetwork) and model.num_layers > 1
        if is_linear and is_plain and model.in_channels <= model.hidden_channels and self.sampler.attention is None:
            return self._precomputed(), True
        return self.x, False

    @torch.no_grad()
    def sampled_logits(self, nodes: Tensor, seed: int = 0) -> Tensor:
        """The logits of `nodes` from one draw of the current policy, which learns nothing from it."""
        if self.history is not None and not self.history.nbytes:  # as in a run that was loaded
            self._remember()
        view, logits = self.sampler.frozen(seed=fold(self.settings.seed + 1, seed)), []
        self.model.eval()
        for batch in map(view.sample, nodes.split(4 * self.settings.batch_size)):
            logits.append(self.model(widened(self.features.read(batch.nodes)), batch, history=self.history))
        self.model.train()
        return torch.cat(logits)

    def _remember(self) -> Tensor:
        """Renew the history, which gives every node's logits."""
        return self.model.remember(self.features, self.history, self.settings.backend, self.sampler.attention)

    def _infer(self, return_hidden: bool = False) -> Any:
        """For the nodes that this rank holds."""
        return self.model.inference(self.x, self.graph, self.settings.backend, return_hidden, self.sampler.attention)

    def _collected(self, table: Tensor) -> Tensor:
        return Features(table, table.device, graph=self.graph, backend="torch").collect()

    def observe(self) -> None:
        """Tell the sampler what the model now believes of every node."""
        logits = self.logits()
        self.sampler.observe(nn.functional.logsigmoid(logits) if self.dataset.multilabel else logits)
        self._follow_attention()

    def inference_state(self) -> dict[str, Any] | None:
        """What inference needs beside the model's weights: the sampler's state, if it has attention."""
        return None if self.sampler.attention is None else self.sampler.state_dict()

    def load_for_inference(
        self, model: dict[str, Tensor], sampler: dict[str, Any] | None, own_graph: bool = True
    ) -> None:
        """On another graph than its own, the model first forms its beliefs afresh."""
        if sampler is not None and own_graph:  # first, so that the state of another graph changes nothing
            self.sampler.load_state_dict(sampler)
            self._follow_attention()
        self.model.load_state_dict(model)
        if sampler is not None and not own_graph and sampler["policy"]["beliefs"] is not None:
            for _ in range(_ROUNDS):
                self.observe()


def _watched(nodes: int, shown: bool, blocks: Iterable[Block], name: str) -> Iterator[Block]:
    with passing(f"exact pass, {name}", nodes, " nodes", shown) as bar:
        for block in blocks:
            yield block
            bar.update(block.num_targets)
