"""Training GRARF: pretrain the evaluator, then train it and the constructor in turn."""

from itertools import chain, count, islice
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from thanos_gnn.harness.datasets import Dataset
from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.training.settings import Settings
from thanos_gnn.harness.training.trainer import Trainer
from thanos_gnn.kernels.rng import fold
from thanos_gnn.models.grarf import GRARF, Inputs
from thanos_gnn.models.grarf.actions import MAX_CANDIDATES, Actions
from thanos_gnn.models.grarf.agreement import Agreement
from thanos_gnn.models.grarf.growth import grow
from thanos_gnn.models.grarf.learning import QLearning, Transitions, exploration
from thanos_gnn.sampler import Sampler, UniformSampler

PRETRAINING_STEPS = 50
PRETRAINING_LR = 0.001
LR_DECAY, LR_DECAY_EPOCHS = 0.95, 3
BELIEFS_EVERY = 20
"""Steps between renewals of the beliefs behind agreement. A renewal waits for the start of an epoch."""

_ANY_GRAPH = {"hidden": 64, "batch_size": 512, "lr": 0.01, "dropout": 0.5}
_CITATIONS = {"epochs": 200, "batch_size": 256, "input_dropout": 0.5, "weight_decay": 2e-2}
_DEFAULTS: dict[str, dict[str, Any]] = {
    # The field sizes are the paper's. Validation chose the rest: see results/grarf-scores/tuning.csv.
    "cora": _CITATIONS | {"max_field_size": 2, "input_dropout": 0.8, "lr": 0.03},
    "citeseer": _CITATIONS | {"max_field_size": 2},
    "pubmed": _CITATIONS | {"max_field_size": 4, "weight_decay": 5e-3, "lr": 0.03, "dropout": 0.2},
    "github": {"max_field_size": 8, "epochs": 3},
    "humloc": {"max_field_size": 8, "epochs": 40, "hidden": 128, "dropout": 0.1},
    "ppi": {"max_field_size": 8},
}


class GRARFTrainer(Trainer):
    own_sampler = "fields"

    @classmethod
    def defaults(cls, dataset: str) -> dict[str, Any]:
        return _ANY_GRAPH | _DEFAULTS.get(dataset, {})

    def __init__(self, dataset: Dataset, settings: Settings, group: dist.ProcessGroup | None = None) -> None:
        if settings.field == "agreement" and settings.task == "regression":
            raise UserError("--field agreement needs classes to agree on; with --task regression use --field learned")
        super().__init__(dataset, settings, group)
        if self.features.direct is None:
            raise UserError("--model grarf needs all features on its device; drop --host-features or use --device cpu")
        self.prepared = Inputs(self.x, self.graph, settings.backend)
        groups = [{"params": self.model.evaluator.parameters()}]
        self.q_learning: QLearning | None = None
        if self.model.constructor is not None:
            groups.append({"params": self.model.constructor.parameters()})
            target_every = 30 if settings.dataset in ("github", "ppi") else 20
            self.q_learning = QLearning(self.model.constructor, self.prepared, target_every)
        self.agreement: Agreement | None = None
        self.optimizer = torch.optim.Adam(groups, weight_decay=settings.weight_decay, fused=True)
        self.pretrained, self.steps = False, 0
        self.latest: Transitions | None = None
        """What the constructor did in the latest step."""
        self.q_loss = torch.zeros((), device=self.device)
        """The constructor's, in the latest step."""

    def build_model(self) -> nn.Module:
        s = self.settings
        return GRARF(
            self.x.shape[1],
            s.hidden,
            self.task.out_channels,
            min(s.max_field_size, self.graph.num_nodes),
            field=s.field,
            q_head=s.q_head,
            node_vector=s.node_vector,
            dropout=s.dropout,
            input_dropout=s.input_dropout,
            seed=s.seed,
            multilabel=self.dataset.multilabel,
        )

    def build_sampler(self) -> Sampler:
        """It deals the batches, and ties a checkpoint to its graph."""
        return UniformSampler(self.graph, [MAX_CANDIDATES], backend=self.settings.backend, seed=self.settings.seed)

    def start_epoch(self, epoch: int) -> list[Tensor]:
        if not self.pretrained:
            self._pretrain()
        self.actions = Actions(self.graph, fold(self.settings.seed, epoch), self.settings.backend)
        decay = LR_DECAY ** (max(epoch - 1, 0) // LR_DECAY_EPOCHS)
        rates = (self.settings.lr, self.settings.constructor_lr)
        for group, rate in zip(self.optimizer.param_groups, rates, strict=False):
            group["lr"] = rate * decay
        if self.q_learning is not None:
            self.q_learning.forget_encodings()
        batches = super().start_epoch(epoch)
        if self.settings.field == "agreement" and self.steps % BELIEFS_EVERY < len(batches):
            self.agreement = self.model.agreement(self.prepared)
            self.feature_nodes += self.graph.num_nodes
        return batches

    def _pretrain(self) -> None:
        """The evaluator alone, on random fields, in epochs numbered below 0."""
        actions = Actions(self.graph, self.settings.seed, self.settings.backend)
        batches = chain.from_iterable(map(super().start_epoch, count(-2, -1)))
        self.optimizer.param_groups[0]["lr"] = PRETRAINING_LR
        for step, seeds in enumerate(islice(batches, PRETRAINING_STEPS), 2):
            fields, _ = grow(actions, seeds, self.model.max_field_size, None, fold(self.settings.seed, -step))
            self.optimizer.zero_grad()
            self.task.losses(self.model.evaluator(self.prepared, fields), seeds).mean().backward()
            self.optimizer.step()
        self.pretrained = True

    def learn(self, seeds: Tensor, static: bool = False) -> Tensor:
        model, inputs, losses = self.model, self.prepared, self.task.losses
        inputs.read.zero_()
        key, rate = fold(self.settings.seed, self.steps), exploration(self.steps)
        scorer = self.agreement or model.scorer(inputs)
        fields, members = grow(self.actions, seeds, model.max_field_size, scorer, key, rate)
        self.phase_ended("sample")
        loss = losses(model.evaluator(inputs, fields), seeds).mean()
        self.phase_ended("forward")
        if self.q_learning is not None:
            stepwise = model.evaluate(inputs, fields, stepwise=True).flatten(0, 1)
            after_each = losses(stepwise, seeds.repeat_interleave(fields.shape[1])).view(fields.shape)
            self.latest = Transitions.of(fields, members, after_each)
            self.q_learning.remember(self.latest)
            q_loss = self.q_learning.loss(self.actions, self.settings.batch_size)
            self.q_loss = q_loss.detach()
        self.phase_ended("update")
        self.optimizer.zero_grad()
        (loss if self.q_learning is None else loss + q_loss).backward()  # the two share no weight
        self.phase_ended("backward")
        self.optimizer.step()
        self.steps += 1
        if self.q_learning is not None:
            self.q_learning.tick(self.steps)
        self.feature_nodes += inputs.read.sum()
        self.phase_ended("optimizer")
        if not self.q_loss.isfinite() and loss.isfinite():
            raise UserError(f"the constructor's loss became {float(self.q_loss)}; lower --constructor-lr")
        return loss.detach()

    def fields(self, nodes: Any) -> Tensor:
        """See `GRARF.fields`."""
        return self.model.fields(self.prepared, nodes)

    def logits(self) -> Tensor:
        return self.exact_logits(torch.arange(self.graph.num_nodes))

    def hidden_and_logits(self) -> tuple[Tensor, Tensor]:
        hidden: list[Tensor] = []
        with self.model.evaluator.second.register_forward_pre_hook(lambda _, inputs: hidden.append(inputs[0])):
            logits = self.logits()
        return torch.cat(hidden)[-len(logits) :], logits  # agreement's beliefs pass the hook first

    def exact_logits(self, nodes: Tensor) -> Tensor:
        return self.model.logits(self.prepared, nodes)

    def sampled_logits(self, nodes: Tensor, seed: int = 0) -> Tensor:
        """GRARF has one way to predict."""
        return self.exact_logits(nodes)

    def state_dict(self) -> dict[str, Any]:
        q_learning = None if self.q_learning is None else self.q_learning.state_dict()
        state = super().state_dict() | {"pretrained": self.pretrained, "steps": self.steps, "q_learning": q_learning}
        return state if self.agreement is None else state | {"beliefs": self.agreement.beliefs}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.pretrained, self.steps = state["pretrained"], state["steps"]
        self.agreement = Agreement(state["beliefs"].to(self.device), self.prepared.ops) if "beliefs" in state else None
        if self.q_learning is not None:
            self.q_learning.load_state_dict(state["q_learning"])
