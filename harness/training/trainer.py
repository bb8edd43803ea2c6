"""The one training step that every command uses."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from operator import mul
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from thanos_gnn.harness.datasets import Dataset
from thanos_gnn.harness.training.capture import CapturedStep
from thanos_gnn.harness.training.placement import widened
from thanos_gnn.harness.training.scoring import Predictor
from thanos_gnn.harness.training.settings import Settings
from thanos_gnn.kernels.backend import get_backend
from thanos_gnn.kernels.rng import fold
from thanos_gnn.models import ResidualNet
from thanos_gnn.sampler import Batch

PHASES = ("sample", "gather", "forward", "update", "backward", "optimizer")
_MOST_PADDED_VALUES = 2**28
"""The largest padded feature matrix for which a step is captured."""

_TYPICAL_EXAMPLES = 1024

_LEAST_DRAWS = 48
"""An epoch is drawn in at least this many goes, so that no batch misses more than a small share of its updates."""

WARM_UP, WARM_UP_EPOCHS = 120, 40
"""After so many steps or epochs, whichever comes first, a sampler is told the model's beliefs as each epoch starts.
Earlier ones cost accuracy on validation nodes."""


class Trainer(Predictor):
    """A model with its sampler and its optimizer. With a process `group`, its ranks train one model."""

    own_sampler: str | None = None
    """For a model that picks its own neighbours and ignores `--sampler`, what tables call its way."""
    least_steps = 0
    """An epoch that ends before so many steps is the best only until the next is scored."""

    @classmethod
    def defaults(cls, dataset: str) -> dict[str, Any]:
        """This trainer's own settings for a data set, where they differ from the data set's."""
        return {}

    def __init__(self, dataset: Dataset, settings: Settings, group: dist.ProcessGroup | None = None) -> None:
        super().__init__(dataset, settings, group)
        if isinstance(self.model, ResidualNet) and dataset.events is None:  # whose tables are standardised already
            typical = self.task.seeds(self.task.train[:: len(self.task.train) // _TYPICAL_EXAMPLES + 1])
            self.model.fit_units(self.plain_features.read(typical))
        self.parallel = self.model if group is None else DistributedDataParallel(self.model, process_group=group)
        self.captured = self._capture()
        self.optimizer = torch.optim.Adam(
            self.network.parameters(),
            lr=settings.lr if self.captured is None else torch.tensor(settings.lr, device=self.device),
            weight_decay=settings.weight_decay,
            fused=True,
            capturable=self.captured is not None,
        )
        self.feature_nodes = torch.zeros((), dtype=torch.int64, device=self.device)
        """The nodes whose features were read, summed over all steps."""
        self._remembered: Tensor | None = None
        """The validation examples' logits from the pass that renewed the history, until another epoch starts."""
        self.batch: Batch | None = None
        """The latest step's."""
        self.phase_ended: Callable[[str], None] = lambda phase: None
        """Called as each of `PHASES` ends, unless the step is captured. Batches drawn at once share one "sample"."""

    @property
    def network(self) -> Any:
        """The part of the model that Adam trains."""
        return self.model

    @property
    def _has_own_step(self) -> bool:
        """A subclass's step draws for itself, and may know nothing of static batches."""
        return (type(self).step, type(self).learn) != (Trainer.step, Trainer.learn)

    def _capture(self) -> CapturedStep | None:
        features, sampler = self.features, self.sampler
        on_gpu = self.device.type == "cuda" and features.capturable
        alone = self.group is None and get_backend(sampler.backend, self.device).CAPTURABLE
        static = getattr(self.model, "capturable", False) and sampler.supports_static and not self.task.hides_edges
        if not (on_gpu and alone and static) or self._has_own_step:
            return None
        size = min(self.settings.batch_size, len(self.task.train))
        nodes = size * self.task.seeds_each * sum(accumulate(sampler.fanouts, mul, initial=1))
        if nodes * max(features.shape[1], self.settings.hidden) > _MOST_PADDED_VALUES:
            return None
        return CapturedStep(lambda seeds: self.learn(seeds, static=True), size, self.device)

    def start_epoch(self, epoch: int) -> list[Tensor]:
        """This rank's examples for each step. All of an epoch's randomness follows from its number.

        Every rank takes equally many steps, if need be on none, because each step is collective.
        """
        self.model.train()
        steps = (epoch - 1) * -(-len(self.task.train) // (self.settings.batch_size * self.world_size))
        if self.sampler.attention is not None and (steps >= WARM_UP or epoch > WARM_UP_EPOCHS):
            self.observe()
            self.feature_nodes += self.graph.num_nodes
            self._remembered = None
        if self._remembered is None:
            self.renew_history()
        self._remembered = None
        if self.settings.lr_decay != 1:
            self._set_rate(self.settings.lr * self.settings.lr_decay ** (epoch - 1))
        key = fold(self.settings.seed, epoch)
        torch.manual_seed(fold(key, self.rank))
        batches = self._examples(key)
        batches += [self.task.train[:0]] * (-len(batches) % self.world_size)
        return batches[self.rank :: self.world_size]

    def _set_rate(self, rate: float) -> None:
        """A captured step reads it from a tensor."""
        group = self.optimizer.param_groups[0]
        group["lr"] = group["lr"].fill_(rate) if isinstance(group["lr"], Tensor) else rate

    def renew_history(self) -> None:
        """If there is one. After an epoch's last step, this serves both its validation and the next epoch."""
        if self.history is not None:
            logits = self._remember()
            self._remembered = logits[self.task.seeds(self.task.val).to(logits.device)].to(self.device)
            self.feature_nodes += self.graph.num_nodes

    def validation_logits(self) -> Tensor:
        return self.logits_of(self.task.val)[0] if self._remembered is None else self._remembered

    def load_for_inference(
        self, model: dict[str, Tensor], sampler: dict[str, Any] | None, own_graph: bool = True
    ) -> None:
        super().load_for_inference(model, sampler, own_graph)
        self._remembered = None

    def _examples(self, key: int) -> list[Tensor]:
        """All ranks' batches in the epoch that has this `key`."""
        self.task.start_epoch(key)
        train = self.task.train
        are_nodes = self.task.seeds_each == 1 and self.dataset.events is None
        places = {} if are_nodes else {"at": self.task.anchors(train)}
        return self.sampler.split(train, self.settings.batch_size, torch.Generator().manual_seed(key), **places)

    def _trial_seeds(self) -> Iterator[Tensor]:
        """Those of an epoch before the first. They are made only if a cache has to choose its rows."""
        yield from map(self.task.seeds, self._examples(fold(self.settings.seed, 0)))

    @property
    def lookahead(self) -> int:
        """How many batches `train_on` draws at once."""
        if self.captured is not None or self._has_own_step:
            return 1
        size = self.settings.batch_size
        steps = len(self.task.train) // (size * self.world_size)
        return self.settings.lookahead or max(
            min(self.sampler.default_lookahead(size * self.task.seeds_each), steps // _LEAST_DRAWS), 1
        )

    def train_on(self, batches: Sequence[Tensor]) -> Iterator[Tensor]:
        """Take a step on each batch of examples, and yield its loss."""
        if (ahead := self.lookahead) == 1:
            yield from map(self.step, batches)
            return
        for first in range(0, len(batches), ahead):
            examples = batches[first : first + ahead]
            each = [*map(self._limits, examples)]
            limits = {name: [one[name] for one in each] for name in each[0]}
            drawn = self.sampler.sample_many([*map(self._seeds, examples)], **limits)
            self.phase_ended("sample")
            rows = self.features.read_many([batch.nodes for batch in drawn])
            yield from map(self._learn_from, examples, drawn, rows)

    def step(self, seeds: Tensor) -> Tensor:
        """Train on the examples `seeds`, and return the loss, without waiting for the device where that is possible."""
        return self.learn(seeds) if self.captured is None else self.captured(seeds)

    def learn(self, seeds: Tensor, static: bool = False) -> Tensor:
        batch = self.sampler.sample(self._seeds(seeds), static, **self._limits(seeds))
        self.phase_ended("sample")
        rows = self.features.read(batch.nodes.clamp(min=0) if static else batch.nodes)
        return self._learn_from(seeds, batch, rows)

    def _seeds(self, examples: Tensor) -> Tensor:
        return self.task.seeds(examples)

    def _limits(self, examples: Tensor) -> dict[str, Tensor]:
        """What keeps their answers out of the examples' batch, as arguments of `sample`."""
        return {"excluded": self.task.excluded(examples)} if self.task.hides_edges else {}

    def _forward(self, examples: Tensor, x: Tensor, batch: Batch, **options: Any) -> Any:
        return self.parallel(x, batch, history=self.history, **options)

    def _losses(self, logits: Tensor, examples: Tensor) -> Tensor:
        return self.task.losses(logits, examples)

    def _optimize(self) -> None:
        self.optimizer.step()

    def _learn_from(self, examples: Tensor, batch: Batch, rows: Tensor) -> Tensor:
        self.batch, x = batch, widened(rows)
        self.feature_nodes += (batch.nodes >= 0).sum() if batch.static else batch.nodes.shape[0]
        self.phase_ended("gather")
        if self.sampler.learns:
            logits, messages = self._forward(examples, x, batch, return_messages=True)
        else:
            logits = self._forward(examples, x, batch)
        losses = self._losses(logits, examples)
        if batch.static:
            real = examples >= 0
            loss = (losses * real).sum() / real.sum().clamp(min=1)
        else:
            loss = losses.sum() / max(len(losses), 1)
        self.phase_ended("forward")
        if self.sampler.learns:
            self.sampler.update(batch, *messages)
        self.phase_ended("update")
        self.optimizer.zero_grad()
        loss.backward()
        self.phase_ended("backward")
        self._optimize()
        self.phase_ended("optimizer")
        return loss.detach()

    def state_dict(self) -> dict[str, Any]:
        """Where the graph may exceed memory the policy is not copied, and so changes with the next step."""
        sampler = self.graph.store.state_of(self.sampler)
        return {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict(), "sampler": sampler}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.load_for_inference(state["model"], state["sampler"])
        # The groups stay this trainer's own: they hold options that belong to its device.
        groups = self.optimizer.state_dict()["param_groups"]
        self.optimizer.load_state_dict({"state": state["optimizer"]["state"], "param_groups": groups})
        if self.captured is not None:  # it would go on writing to the optimizer's old tensors
            self.captured = self._capture()
