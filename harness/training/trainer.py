"""A model, its sampler and its optimizer, and the one training step that every command uses."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from operator import mul
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from thanos_gnn.harness.datasets import Dataset
from thanos_gnn.harness.devices import choose_device, free_bytes, keep_freed_memory, place_features, place_model
from thanos_gnn.harness.errors import UserError, blaming_options
from thanos_gnn.harness.training.capture import CapturedStep
from thanos_gnn.harness.training.samplers import build_sampler
from thanos_gnn.harness.training.settings import Settings
from thanos_gnn.harness.training.tasks import task_class
from thanos_gnn.kernels.backend import get_backend
from thanos_gnn.kernels.rng import fold
from thanos_gnn.models import History
from thanos_gnn.sampler import Batch, Features, Graph, Sampler
from thanos_gnn.sampler.memory import runs_of
from thanos_gnn.sampler.overrides import is_stock

PHASES = ("sample", "gather", "forward", "update", "backward", "optimizer")
_MOST_PADDED_VALUES = 2**28
"""The largest padded feature matrix for which a step is captured."""

_LEAST_DRAWS = 48
"""An epoch is drawn in at least this many goes, so that no batch misses more than a small share of its updates."""

WARM_UP, WARM_UP_EPOCHS = 120, 40
"""After so many steps or epochs, whichever comes first, a sampler is told the model's beliefs as each epoch starts.
Earlier ones cost accuracy on validation nodes."""
_ROUNDS = 3


class Trainer:
    """A subclass builds a model with the `forward` and `inference` of `models.GCN`, or overrides their callers."""

    capturable = False
    """Whether the model runs on static batches with no host read."""
    own_sampler: str | None = None
    """For a model that picks its own neighbours and ignores `--sampler`, what tables call its way."""

    @classmethod
    def defaults(cls, dataset: str) -> dict[str, Any]:
        """This model's own settings for a data set, where they differ from the data set's."""
        return {}

    def __init__(self, dataset: Dataset, settings: Settings, group: dist.ProcessGroup | None = None) -> None:
        self.dataset, self.settings, self.group = dataset, settings, group
        self.rank, self.world_size = (0, 1) if group is None else (group.rank(), group.size())
        self.device = choose_device(settings.device)
        keep_freed_memory()
        with blaming_options():
            graph = self._held_graph()
            graph.check_sources()
        self.graph = graph.to(self.device)
        self.x = self.graph.own_rows(dataset.x)
        """The features of the nodes that this rank holds."""
        self.task = task_class(settings.task)(dataset, settings, self.device)
        self.task.choose_metric(settings.metric)
        torch.manual_seed(settings.seed)
        self.x = place_features(self.x, self.device, settings.host_features, self._bytes_beside_features())
        with blaming_options():
            self.model: Any = place_model(self.build_model, self.device)
            self.sampler = self.build_sampler()
        self.inputs = self.build_inputs()
        self.history = History(self.graph, group) if settings.history else None
        """The stored messages. Each epoch begins by renewing all, so no checkpoint holds them."""
        self.parallel = self.model if group is None else DistributedDataParallel(self.model, process_group=group)
        self.captured = self._capture()
        self.optimizer = torch.optim.Adam(
            self.model.parameters(),
            lr=settings.lr,
            weight_decay=settings.weight_decay,
            fused=True,
            capturable=self.captured is not None,
        )
        self.feature_nodes = torch.zeros((), dtype=torch.int64, device=self.device)
        """The nodes whose features were read, summed over all steps."""
        self.batch: Batch | None = None
        """The latest step's."""
        self.phase_ended: Callable[[str], None] = lambda phase: None
        """Called with each of `PHASES` in turn, unless the step is captured."""

    @property
    def y(self) -> Tensor:
        return self.task.y

    @y.setter
    def y(self, labels: Tensor) -> None:
        self.task.y = labels

    @property
    def inputs(self) -> Tensor:
        """What `features` reads from."""
        return self.features.x

    @inputs.setter
    def inputs(self, values: Tensor) -> None:
        cache = max(free_bytes(self.device) - self._history_bytes(), 0) // 2 if self.device.type == "cuda" else None
        trials: dict[str, Any] = {"sampler": self.sampler, "seed_batches": self._trial_seeds()}
        self.features = Features(values, self.device, cache, graph=self.graph, backend=self.sampler.backend, **trials)

    def _trial_seeds(self) -> Iterator[Tensor]:
        """Those of an epoch before the first. They are made only if a cache has to choose its rows."""
        yield from map(self.task.seeds, self._examples(fold(self.settings.seed, 0)))

    def _held_graph(self) -> Graph:
        if not self.settings.partition:
            return self.dataset.graph
        if (folder := self.dataset.graph.folder) is None:
            raise UserError(f"--partition needs a folder from `thanos-gnn convert`, which {self.dataset.label} is not")
        return Graph.open(folder, self.group)

    def _bytes_beside_features(self) -> int:
        """The most that the policy, history and exact inference add on the device, if the features are there."""
        s, own, (width, _, _, classes) = self.settings, self.graph.own, self.sizes
        policy = 0 if s.sampler in ("vanilla", "graphsage", "shared") else 9 * own.num_edges + 32 * own.num_rows
        values = 2 * self._widest() + classes + width * (self.x.element_size() < 4) + 2 * width * s.precomputes
        values += classes * (s.sampler == "agreement")
        return policy + 4 * values * own.num_rows + self._history_bytes()

    def _history_bytes(self) -> int:
        return 4 * (len(self.settings.fanouts) - 1) * self._widest() * self.graph.own.num_rows * self.settings.history

    def _widest(self) -> int:
        """The most values that a layer projects a node to."""
        s = self.settings
        copies = {"gat": s.heads, "mixhop": 3}.get(s.model, 1)
        return max(s.hidden, copies * self.task.out_channels) * (2 if s.model == "sage" else 1)

    def build_model(self) -> nn.Module:
        raise NotImplementedError

    def build_sampler(self) -> Sampler:
        s = self.settings
        if s.precomputes:
            s = replace(s, fanouts=s.fanouts[:-1], exact_first_layer=False, history=False)
        return build_sampler(self.graph, s, backend=s.backend, seed=s.seed, process_group=self.group)

    def build_inputs(self) -> Tensor:
        """The features that steps gather from. With history they are stored messages too, and so have 16 bits."""
        if not (s := self.settings).precomputes:
            return self.x
        dtype = torch.bfloat16 if s.history else None
        return self.model.precompute(self.x, self.graph, s.backend, dtype=dtype, **self._weighing)

    @property
    def _weighing(self) -> dict[str, Any]:
        """Keywords that only a model under a sampler with attention has to take."""
        return {} if self.sampler.attention is None else {"attention": self.sampler.attention}

    @property
    def _recalling(self) -> dict[str, Any]:
        return {} if self.history is None else {"history": self.history}

    def _capture(self) -> CapturedStep | None:
        on_gpu = self.device.type == "cuda" and self.features.capturable
        alone = self.group is None and get_backend(self.sampler.backend, self.device).CAPTURABLE
        if not (on_gpu and alone and self.capturable and self.sampler.supports_static) or self.task.hides_edges:
            return None
        size = min(self.settings.batch_size, len(self.task.train))
        nodes = size * self.task.seeds_each * sum(accumulate(self.sampler.fanouts, mul, initial=1))
        if nodes * max(self.features.shape[1], self.settings.hidden) > _MOST_PADDED_VALUES:
            return None
        return CapturedStep(lambda seeds: self.learn(seeds, static=True), size, self.device)

    def start_epoch(self, epoch: int) -> list[Tensor]:
        """This rank's examples for each step. All of an epoch's randomness follows from its number.

        Every rank takes equally many steps, if need be on none, because each step is collective.
        """
        self.model.train()
        steps = (epoch - 1) * -(-len(self.task.train) // (self.settings.batch_size * self.world_size))
        if self._weighing and (steps >= WARM_UP or epoch > WARM_UP_EPOCHS):
            self.observe()
        if self.history is not None:
            self.model.remember(self.inputs, self.history, self.settings.backend, **self._weighing)
            self.feature_nodes += self.graph.num_nodes
        key = fold(self.settings.seed, epoch)
        torch.manual_seed(fold(key, self.rank))
        batches = self._examples(key)
        batches += [self.task.train[:0]] * (-len(batches) % self.world_size)
        return batches[self.rank :: self.world_size]

    def _examples(self, key: int) -> list[Tensor]:
        """All ranks' batches in the epoch that has this `key`."""
        self.task.start_epoch(key)
        train = self.task.train
        places = {} if self.task.seeds_each == 1 else {"at": self.task.seeds(train)[: len(train)]}
        return self.sampler.split(train, self.settings.batch_size, torch.Generator().manual_seed(key), **places)

    def observe(self) -> None:
        """Tell the sampler what the model now believes of every node."""
        logits = self.logits()
        self.sampler.observe(nn.functional.logsigmoid(logits) if self.dataset.multilabel else logits)
        self.feature_nodes += self.graph.num_nodes
        self._follow_attention()

    def _follow_attention(self) -> None:
        if self._weighing and self.settings.precomputes:
            self.inputs.copy_(self.build_inputs())  # in place, for a captured step
            self.features.renew()

    def step(self, seeds: Tensor) -> Tensor:
        """Train on the examples `seeds`, and return the loss, without waiting for the device where that is possible."""
        return self.learn(seeds) if self.captured is None else self.captured(seeds)

    @property
    def lookahead(self) -> int:
        """How many batches `train_on` draws at once."""
        if self.captured is not None or not (is_stock(self.step, Trainer.step) and is_stock(self.learn, Trainer.learn)):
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
            group = batches[first : first + ahead]
            limits = {"excluded": [*map(self.task.excluded, group)]} if self.task.hides_edges else {}
            drawn = self.sampler.sample_many([*map(self.task.seeds, group)], **limits)
            if self.graph.partition is None:
                yield from map(self._learn_from, group, drawn)
            else:  # one exchange between the ranks serves them all
                nodes = [batch.nodes for batch in drawn]
                yield from map(
                    self._learn_from, group, drawn, self._features(torch.cat(nodes)).split([*map(len, nodes)])
                )

    def learn(self, seeds: Tensor, static: bool = False) -> Tensor:
        limits = {"excluded": self.task.excluded(seeds)} if self.task.hides_edges else {}
        return self._learn_from(seeds, self.sampler.sample(self.task.seeds(seeds), static, **limits))

    def _learn_from(self, examples: Tensor, batch: Batch, x: Tensor | None = None) -> Tensor:
        self.batch, static = batch, batch.static
        self.feature_nodes += (batch.nodes >= 0).sum() if static else batch.nodes.shape[0]
        self.phase_ended("sample")
        if x is None:
            x = self._features(batch.nodes.clamp(min=0) if static else batch.nodes)
        self.phase_ended("gather")
        if self.sampler.learns:
            logits, messages = self.parallel(x, batch, return_messages=True, **self._recalling)
        else:
            logits = self.parallel(x, batch, **self._recalling)
        each = self.task.losses(logits, examples)
        real = examples >= 0
        loss = (each * real).sum() / real.sum().clamp(min=1) if static else each.sum() / max(len(each), 1)
        self.phase_ended("forward")
        if self.sampler.learns:
            self.sampler.update(batch, *messages)
        self.phase_ended("update")
        self.optimizer.zero_grad()
        loss.backward()
        self.phase_ended("backward")
        self.optimizer.step()
        self.phase_ended("optimizer")
        return loss.detach()

    def _features(self, nodes: Tensor) -> Tensor:
        rows = self.features.read(nodes)
        return rows.float() if isinstance(rows, Tensor) and rows.element_size() < 4 else rows

    def _infer(self, **options: Any) -> Any:
        return self.model.inference(self.x, self.graph, self.settings.backend, **options, **self._weighing)

    def _rows(self, table: Tensor, nodes: Tensor | None = None) -> Tensor:
        """Those of `nodes`, from each rank's own. All ranks ask for the same.

        Without `nodes`, all rows: of a partitioned graph, those go to the host of rank 0 alone.
        """
        graph, device, receives = self.graph, table.device, True
        if nodes is None and graph.partition is None:
            return table
        if nodes is None:
            nodes, device, receives = torch.arange(graph.num_nodes), torch.device("cpu"), self.rank == 0
        if graph.folder is None:
            return table[nodes.to(device)]
        rows, width = Features(table, table.device, graph=graph), table.shape[1]
        out = graph.zeros(len(nodes) * receives, width, dtype=table.dtype, device=device)
        for run in runs_of(table.new_empty(width).expand(len(nodes), width)):
            out[run] = rows.read(nodes[run] if receives else nodes[:0])
        return out

    def logits(self) -> Tensor:
        """Every node's logits by exact inference."""
        return self._rows(self._infer())

    def hidden_and_logits(self) -> tuple[Tensor, Tensor]:
        """Every node's last hidden layer and logits, by exact inference."""
        hidden, logits = self._infer(return_hidden=True)
        return self._rows(hidden), self._rows(logits)

    def exact_logits(self, nodes: Tensor) -> Tensor:
        """Those of `nodes` alone, which some models find much faster."""
        return self._rows(self.logits() if self.graph.partition is None else self._infer(), nodes)

    @torch.no_grad()
    def sampled_logits(self, nodes: Tensor, seed: int = 0) -> Tensor:
        """The logits of `nodes` from one draw of the current policy, which learns nothing from it."""
        view = self.sampler.frozen(seed=fold(self.settings.seed + 1, seed))
        self.model.eval()
        batches = map(view.sample, nodes.split(4 * self.settings.batch_size))
        logits = torch.cat([self.model(self._features(batch.nodes), batch, **self._recalling) for batch in batches])
        self.model.train()
        return logits

    def state_dict(self) -> dict[str, Any]:
        """Beside a mapped graph the policy is not copied, and so changes with the next step."""
        sampler = self.sampler.state_dict() if self.graph.folder is None else self.sampler.live_state()
        return {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict(), "sampler": sampler}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.sampler.load_state_dict(state["sampler"])
        self.model.load_state_dict(state["model"])
        self._follow_attention()
        # The groups stay this trainer's own: they hold options that belong to its device.
        groups = self.optimizer.state_dict()["param_groups"]
        self.optimizer.load_state_dict({"state": state["optimizer"]["state"], "param_groups": groups})
        if self.captured is not None:  # it would go on writing to the optimizer's old tensors
            self.captured = self._capture()

    def inference_state(self) -> dict[str, Any] | None:
        """What inference needs beside the model's weights: the sampler's state, if it has attention."""
        return self.sampler.state_dict() if self._weighing else None

    def load_for_inference(
        self, model: dict[str, Tensor], sampler: dict[str, Any] | None, own_graph: bool = True
    ) -> None:
        """On another graph than its own, the model first forms its beliefs afresh."""
        self.model.load_state_dict(model)
        if sampler is not None and own_graph:
            self.sampler.load_state_dict(sampler)
            self._follow_attention()
        elif sampler is not None and sampler["policy"]["beliefs"] is not None:
            for _ in range(_ROUNDS):
                self.observe()

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        """A network's in_channels, hidden_channels, num_layers and out_channels."""
        return self.x.shape[1], self.settings.hidden, len(self.settings.fanouts), self.task.out_channels
