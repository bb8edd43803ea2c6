"""Training on events, where each example sees only the edges before its time."""

from collections.abc import Callable
from functools import cached_property
from itertools import accumulate
from operator import mul
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from thanos_gnn.harness.datasets.events import Events
from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.reporting.console import passing
from thanos_gnn.harness.training.foresight import Foresight, questions
from thanos_gnn.harness.training.networks import build_network
from thanos_gnn.harness.training.placement import widened
from thanos_gnn.harness.training.tasks import Task
from thanos_gnn.harness.training.tasks.event_links import EventLinks
from thanos_gnn.harness.training.trainer import Trainer
from thanos_gnn.harness.training.vectors import WithVectors, names_of
from thanos_gnn.kernels.rng import fold
from thanos_gnn.models.block import Block
from thanos_gnn.sampler import Batch, Sampler, UniformSampler, support

_VECTORS_RATE = 0.1
_USUAL_LOG_COUNT, _USUAL_LOG_AGE = 2, 3
_NODES_AT_ONCE = 2**16
_TREES_FANOUT = 128


class EventTrainer(Trainer):
    """No pass over the whole graph can serve examples that each have their own time, so scores come from draws."""

    least_steps = 32  # an untrained network may rank a few examples well, and still be of no use

    def build_task(self) -> Task:
        self._require(support.EVENTS.called("dated labels, or links that have times, features or two sides"))
        if self.dataset.links is None:
            return super().build_task()
        return EventLinks(self.dataset, self.settings, self.device)

    @cached_property
    def events(self) -> Events:
        assert self.dataset.events is not None
        return self.dataset.events.beside(self.graph)

    def build_model(self) -> nn.Module:
        """A node's features gain its count of earlier edges, and an edge's its direction and its age."""
        (width, hidden, hops, outputs), dataset, held = self.sizes, self.dataset, self.events.x.shape[1]
        edge_channels = held + 1 + bool(dataset.schema["time"])
        if not isinstance(self.task, EventLinks):
            outputs += questions(self.events) if self.settings.foresight else 0
            return build_network(self.settings, width + 1, hidden, hops, outputs, edge_channels)
        network = build_network(self.settings, width + 1 + outputs, hidden, hops, outputs, edge_channels)
        return WithVectors(network, dataset, self._names, self.task.trained.numpy(), sparse=self.group is None)

    @cached_property
    def _names(self) -> np.ndarray:
        """The model is built twice, at first only to learn its size."""
        return names_of(self.dataset)

    @cached_property
    def foresight(self) -> Foresight | None:
        held_out = torch.cat([self.task.val, self.task.test])
        if not (self.settings.foresight and len(held_out)):
            return None
        return Foresight(self.events, self.events.asked_at[held_out].min()) or None

    @cached_property
    def vectors_optimizer(self) -> torch.optim.Optimizer | None:
        """Adam would visit every vector in every step."""
        return torch.optim.Adagrad([self.model.table], _VECTORS_RATE) if isinstance(self.model, WithVectors) else None

    @property
    def network(self) -> Any:
        return self.model.network if isinstance(self.model, WithVectors) else self.model

    def _capture(self) -> None:
        return None

    def _examples(self, key: int) -> list[Tensor]:
        if self.foresight is not None:
            self.foresight.start_epoch(fold(key, 0))
        return super()._examples(key)

    def _seeds(self, examples: Tensor) -> Tensor:
        seeds = self.task.seeds(examples)
        return seeds if self.foresight is None else torch.cat([seeds, self.foresight.nodes[examples]])

    def _times(self, examples: Tensor) -> Tensor:
        times = self.task.times(examples)
        return times if self.foresight is None else torch.cat([times, self.foresight.times[examples]])

    def _limits(self, examples: Tensor) -> dict[str, Tensor]:
        return {"until": self.events.until(self._times(examples))}

    def _forward(self, examples: Tensor, x: Tensor, batch: Batch, **options: Any) -> Any:
        x, batch, edge_attr = self._as_of(x, batch, self._times(examples))
        if isinstance(self.task, EventLinks):
            options["recalled"] = self.task.recalled(examples)
        return self.parallel(x, batch, edge_attr=edge_attr if self.network.edge_channels else None, **options)

    def _losses(self, logits: Tensor, examples: Tensor) -> Tensor:
        count, width = len(examples), self.task.out_channels
        if self.foresight is None:
            return self.task.losses(logits[:, :width], examples)
        foreseen = self.foresight.losses(logits[count:, width:], examples)
        return self.task.losses(logits[:count, :width], examples) + self.settings.foresight * foreseen

    def _optimize(self) -> None:
        super()._optimize()
        if self.vectors_optimizer is not None:
            with torch.sparse.check_sparse_tensor_invariants(False):
                self.vectors_optimizer.step()
            self.vectors_optimizer.zero_grad()

    def _as_of(self, x: Tensor, batch: Batch, times: Tensor) -> tuple[Tensor, Batch, Tensor]:
        """The model's inputs, with the degrees of the seeds' `times`, and each edge's features, direction and age.

        For links, ages count back from the seed's latest edge, so that someone who has long been idle is still served.
        """
        events, groups, targets = self.events, batch.groups, batch.edge_index[1]
        assert groups is not None and events.graph.times is not None
        counts = events.counts(batch.nodes, events.until(times)[groups])
        scale = batch.scale
        if self.settings.temporal_strategy == "last":  # the latest edges stand for all
            scale = (counts[targets] / batch.rowptr.diff()[targets]).to(scale.dtype)
        numbers = events.graph.times[batch.arms]
        columns = [events.x[numbers // 2], (2 * (numbers % 2) - 1).unsqueeze(1)]
        if clock := self.dataset.schema["time"]:
            if self.dataset.links is not None:
                times = events.time_of(batch.nodes[: len(times)], counts[: len(times)] - 1)
            ages = (times[groups[targets]] - events.times[numbers // 2]).clamp_(min=0) / clock["unit"]
            columns.append((ages.log1p_() / _USUAL_LOG_AGE - 1).unsqueeze(1))
        x = torch.cat([x, (counts.log1p() / _USUAL_LOG_COUNT - 1).unsqueeze(1)], 1)
        return x, batch.with_copies(degrees=counts, scale=scale), torch.cat([column.float() for column in columns], 1)

    @torch.no_grad()
    def _drawn(self, sampler: Sampler, nodes: Tensor, times: Tensor, read: Callable[..., Tensor]) -> Tensor:
        """`read(x, batch, edge_attr)` for `nodes` as of their `times`.

        Those with no earlier edge are drawn last, so that no node which appears later can change another's draw.
        """
        is_cold = self.events.first_times[nodes] >= times
        fanouts = [self.graph.max_degree if fanout < 0 else fanout for fanout in sampler.fanouts]
        size = max(_NODES_AT_ONCE // sum(accumulate(fanouts, mul, initial=1)), 1)
        runs = [run for marks in (~is_cold, is_cold) for run in marks.nonzero().flatten().split(size)]
        found, was_training = None, self.model.training
        self.model.eval()
        with passing("scoring", len(nodes), " nodes", self.rank == 0) as bar:
            for run in runs:
                batch = sampler.sample(nodes[run], until=self.events.until(times[run]))
                rows = read(*self._as_of(widened(self.features.read(batch.nodes)), batch, times[run]))
                found = rows.new_empty(len(nodes), rows.shape[1]) if found is None else found
                found[run] = rows
                bar.update(len(run))
        self.model.train(was_training)
        assert found is not None
        return found

    def _scorer(self, fanouts: list[int]) -> Sampler:
        """The same draws each time, whatever the policy has learned."""
        s = self.settings
        return UniformSampler(
            self.graph, fanouts, backend=s.backend, seed=s.seed, temporal_strategy=s.temporal_strategy
        )

    def _outputs(self, x: Tensor, batch: Batch, edge_attr: Tensor) -> Tensor:
        outputs = self.model(x, batch, edge_attr=edge_attr if self.network.edge_channels else None)
        return outputs[:, : self.task.out_channels]

    def logits_of(self, *parts: Tensor) -> tuple[Tensor, ...]:
        return tuple(
            self._drawn(self._scorer(self.sampler.fanouts), *self.task.scored(examples), self._outputs)
            for examples in parts
        )

    def sampled_logits_of(self, examples: Tensor, seed: int) -> Tensor:
        view = self.sampler.frozen(seed=fold(self.settings.seed + 1, seed))
        return self._drawn(view, *self.task.scored(examples), self._outputs)

    def predict_at(self, time: str) -> None:
        from thanos_gnn.harness.datasets.tables.times import text_of, time_of

        if not (clock := self.dataset.schema["time"]):
            raise UserError("--at needs a run whose edges have times; leave it out")
        times = self.events.times
        self.task.now = time_of(time, clock, *(times[[0, -1]].tolist() if len(times) else (-np.inf, np.inf)))
        if isinstance(self.model, WithVectors) and self.model.remembers(self.task.now):
            raise UserError(
                f"the run's vectors learned from links up to {text_of(self.model.latest.item(), clock)}, and would "
                "give those away; give a later --at, or train on only the edges before your time"
            )

    def _of_all_nodes(self, read: Callable[..., Tensor]) -> Tensor:
        nodes = torch.arange(self.graph.num_nodes, device=self.device)
        times = self.events.times.new_full(nodes.shape, self.events.end if self.task.now is None else self.task.now)
        return self._drawn(self._scorer(self.sampler.fanouts), nodes, times, read)

    def logits(self) -> Tensor:
        """Every node's, as of `predict_at` or else after the last event."""
        return self._of_all_nodes(self._outputs)

    def hidden_and_logits(self) -> tuple[Tensor, Tensor]:
        if self.dataset.links is not None or self.network.last_hidden is None:
            return (logits := self.logits()), logits
        (depth, activation), outputs = self.network.last_hidden, list[Tensor]()

        def both(*inputs: Any) -> Tensor:
            logits = self._outputs(*inputs)
            return torch.cat([activation(outputs.pop()[: len(logits)]), logits], 1)

        with self.network.layers[depth - 1].register_forward_hook(lambda *call: outputs.append(call[2][0].clone())):
            table = self._of_all_nodes(both)
        return table[:, : -self.task.out_channels], table[:, -self.task.out_channels :]

    def with_means(self, examples: Tensor) -> np.ndarray:
        """As of their times. For each direction, also the count of the edges, and the means of what those hold."""

        def row(x: Tensor, batch: Batch, edge_attr: Tensor) -> Tensor:
            block, count = Block.of_batch(batch), batch.num_sampled_nodes[0]
            held = torch.cat([x[batch.sources], edge_attr], 1)
            columns = [x[:count]]
            for way in (-1, 1):
                counted = (edge_attr[:, self.events.x.shape[1], None] == way).float()
                sizes = block.total_of_edges(counted)
                columns += [sizes, block.total_of_edges(held * counted) / sizes.clamp(min=1)]
            return torch.cat(columns, 1)

        return self._drawn(self._scorer([_TREES_FANOUT]), *self.task.scored(examples), row).cpu().numpy()

    def build_inputs(self) -> Tensor:
        return self.x

    def load_for_inference(
        self, model: dict[str, Tensor], sampler: dict[str, Any] | None, own_graph: bool = True
    ) -> None:
        super().load_for_inference(model, sampler, own_graph)
        if isinstance(self.model, WithVectors) and len(self.model.rows) and (self.model.rows < 0).all():
            note = "training saw none of these ids, so no node has a learned vector; check how they are written"
            self.dataset.notes.append(f"{self.dataset.label}: {note}")

    def state_dict(self) -> dict[str, Any]:
        optimizer = self.vectors_optimizer
        return super().state_dict() | ({} if optimizer is None else {"vectors": optimizer.state_dict()})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if self.vectors_optimizer is not None:
            self.vectors_optimizer.load_state_dict(state["vectors"])
