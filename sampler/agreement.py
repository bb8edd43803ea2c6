"""Drawing the neighbours that the model believes to be of a node's own class."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from thanos_gnn.kernels import checks
from thanos_gnn.kernels.types import Expansion
from thanos_gnn.sampler import support
from thanos_gnn.sampler.base import Sampler
from thanos_gnn.sampler.batch import Attention, Batch
from thanos_gnn.sampler.graph import Graph
from thanos_gnn.sampler.memory import outside_inference_mode, table, unshare
from thanos_gnn.sampler.policy import Policy
from thanos_gnn.sampler.recompute import refuse_recomputation
from thanos_gnn.sampler.seeds import as_ids
from thanos_gnn.sampler.stats import policy_stats
from thanos_gnn.sampler.store.exchange import gather_rows

FLOOR = 0.02
"""The weight of an edge whose ends are sure to differ."""
NEWEST = 0.3
"""An observation's share of the belief that follows it."""
REFRESH_SHARE = 0.1

_EDGES_AT_ONCE = 2**22
_COUNTED_EDGES = 2**16


@dataclass
class _Beliefs:
    """What a sampler has been told, which its frozen views share."""

    seen: Tensor
    means: Tensor | None = None
    pending: int = 0
    """The nodes that were observed since the last refresh."""


class AgreementSampler(Sampler):
    """Exp3.M's probabilities on the weights b_v · b_i + 0.02, where b is a running mean of predicted classes.

    The policy is not corrected away. It is the batches' `attention`, which `scale` makes them estimate, and so at
    the first hop's fan-out `scale` is D / k. Until it has observed anything it is uniform. It takes `Sampler`'s
    keyword options; with a `process_group`, every rank must call `observe` equally often.

    With `compatibility`, the weights are b_v C b_i + 0.02, where C favours the pairs of classes that edges join.
    """

    part = support.AGREEMENT
    _policy: Policy

    def __init__(
        self, graph: Graph, fanouts: Any = (3, 3), gamma: float = 0.1, *, compatibility: bool = False, **options: Any
    ) -> None:
        gamma = checks.positive_number("gamma", gamma, maximum=1)
        super().__init__(graph, fanouts, **options)
        self.compatibility = compatibility
        self._policy = Policy(graph.store.held, self._ops, gamma)
        self._attention = Attention(
            *(table(graph.device, np.float32, n) for n in (graph.num_edges, graph.num_nodes + 1))
        )
        self._beliefs = _Beliefs(table(graph.device, np.bool_, graph.num_nodes))
        self._weigh()

    def __copy__(self) -> Self:
        """A view must not pass through `__setstate__`, which would move tensors that a captured step reads."""
        view = object.__new__(type(self))
        vars(view).update(vars(self))
        return view

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        unshare(*self._attention, self._beliefs.seen, *([] if self._beliefs.means is None else [self._beliefs.means]))

    @property
    def gamma(self) -> float:
        return self._policy.gamma

    @property
    def attention(self) -> Attention:
        return self._attention

    @property
    def beliefs(self) -> Tensor | None:
        """A copy of the [N, C] running means, which are uniform for a node that was never observed."""
        return None if self._beliefs.means is None else self._beliefs.means.clone()

    @outside_inference_mode()
    def observe(self, logits: Tensor, nodes: Any = None) -> None:
        """Take the model's [len(nodes), C] logits, by default for all nodes. Rows that are not finite are dropped.

        The policy follows once a tenth of the nodes' worth has come in, or at `refresh`.
        """
        self.check_not_frozen()
        refuse_recomputation("observe")
        graph, logits = self.graph, checks.as_tensor("logits", logits).detach()
        ids = torch.arange(graph.num_nodes, device=graph.device) if nodes is None else as_ids(nodes, graph)
        classes = logits.shape[-1:] if self._beliefs.means is None else self._beliefs.means.shape[1:]
        if logits.shape != (len(ids), *classes) or logits.dim() != 2 or logits.shape[1] < 2:
            raise ValueError(
                f"logits must have a row for each of {len(ids)} nodes, and always the same two or more columns; "
                f"got shape {list(logits.shape)}"
            )
        shares = [(ids, logits.to(graph.device, torch.float32))]
        if nodes is not None and self.process_group is not None:
            shares = list(zip(*(gather_rows(part, self.process_group) for part in shares[0]), strict=True))
        with self.turn():
            if self._beliefs.means is None:
                self._beliefs.means = table(graph.device, np.float32, graph.num_nodes, *classes).fill_(1 / classes[0])
            for observed, values in shares:
                self._believe(self._beliefs.means, observed, values, distinct=nodes is None)
            if self._beliefs.pending >= REFRESH_SHARE * graph.num_nodes:
                self.refresh()

    def _believe(self, beliefs: Tensor, nodes: Tensor, logits: Tensor, distinct: bool) -> None:
        if not distinct:  # a repeated node counts once, by its first row
            nodes, copies = nodes.unique(return_inverse=True)
            places = torch.arange(len(copies), device=nodes.device)
            logits = logits[nodes.scatter_reduce(0, copies, places, "amin", include_self=False)]
        for ids, rows in zip(nodes.split(2**14), logits.split(2**14), strict=True):
            said = rows.softmax(1)
            finite = ~said[:, 0].isnan()
            ids, said = ids[finite], said[finite]
            beliefs[ids] = beliefs[ids].lerp_(said, torch.where(self._beliefs.seen[ids], NEWEST, 1.0)[:, None])
            self._beliefs.seen[ids] = True
        self._beliefs.pending += len(nodes)

    @outside_inference_mode()
    def refresh(self) -> None:
        """Rebuild every row's weights from the beliefs, in place."""
        self.check_not_frozen()
        if self._beliefs.means is None:
            return
        beliefs, log_weights = self._beliefs.means.unsqueeze(1), self._policy.weights.log_weights
        self.graph.store.check_sources()
        with self.turn():
            suits = self._class_compatibility(self._beliefs.means) if self.compatibility else None
            for rows, arms, rowptr in self.graph.runs(_EDGES_AT_ONCE):
                wanted = beliefs[rows] if suits is None else beliefs[rows] @ suits
                # The gradient of `aggregate` in its weights is a dot product for each edge.
                dots = self._ops.aggregate_grad_weight(wanted, rowptr, self.graph.indices[arms], beliefs)
                torch.log(dots.squeeze(1).add_(FLOOR), out=log_weights[arms])
            self._policy.assign(log_weights)
            self._beliefs.pending = 0
            self._weigh()

    def _class_compatibility(self, beliefs: Tensor) -> Tensor:
        """[target's class, source's class]: how much oftener than by chance edges join them. A row's largest is 1."""
        graph = self.graph
        arms = torch.arange(0, graph.num_edges, graph.num_edges // _COUNTED_EDGES + 1, device=graph.device)
        targets = torch.searchsorted(graph.offsets, arms, right=True) - 1
        pairs = (beliefs[targets].double().T @ beliefs[graph.indices[arms]].double()).add_(1e-3)
        lift = pairs / pairs.sum(0)
        return (lift / lift.amax(1, keepdim=True)).float()

    def _weigh(self) -> None:
        """An edge counts p D / k times. A first hop that takes all neighbours, or none, leaves them equal."""
        k = self.fanouts[0] if self.fanouts[0] > 0 else max(self.graph.max_degree, 1)
        self._attention.rows.copy_((self.graph.padded_degrees / k).clamp(min=1))
        for _, arms, rowptr in self.graph.runs(_EDGES_AT_ONCE):
            self._attention.arms[arms] = self._ops.exp3m_probabilities(
                self._policy.weights.log_weights[arms], rowptr, k, self.gamma
            )

    def _batch(self, found: Expansion, static: bool) -> Batch:
        batch = super()._batch(found, static)
        batch.attention = self._attention
        batch.scale = batch.unbiased_scale()
        return batch

    def _probabilities(self, k: int) -> Tensor:
        return self._policy.probabilities(k)

    def stats(self) -> dict[str, float]:
        """`entropy_ratio`, `capped_share` and `learned_row_share`, as for a `LearningSampler`."""
        found = policy_stats(self._policy, self.fanouts[0], self.graph.store)
        return {name: found[name] for name in ("entropy_ratio", "capped_share", "learned_row_share")}

    def state_dict(self) -> dict[str, Any]:
        """The weights follow from the beliefs, and are stored only if those have moved on since."""
        state: dict[str, Any] = {
            "beliefs": None,
            "seen": self._beliefs.seen.to("cpu", copy=True),
            "pending": self._beliefs.pending,
        }
        if self._beliefs.means is not None:
            state["beliefs"] = self._beliefs.means.to("cpu", copy=True)
        if self._beliefs.pending:
            state["weights"] = self._policy.state_dict()
        return super().state_dict() | {"policy": state}

    def _carried(self, old: Graph, policy: dict[str, Any]) -> dict[str, Any]:
        """The beliefs, from which the weights follow. A new node has not been observed."""
        more, beliefs = self.graph.num_nodes - old.num_nodes, policy["beliefs"]
        if beliefs is not None:
            beliefs = torch.nn.functional.pad(beliefs, (0, 0, 0, more), value=1 / beliefs.shape[1])
        return {"beliefs": beliefs, "seen": torch.nn.functional.pad(policy["seen"], (0, more)), "pending": 0}

    @outside_inference_mode()
    def _load_policy(self, state: dict[str, Any] | None) -> None:
        if state is None or not state.keys() >= {"beliefs", "seen", "pending"}:
            raise ValueError("the state holds no beliefs, which an AgreementSampler needs")
        graph, beliefs = self.graph, state["beliefs"]
        seen = checks.vector("seen", state["seen"], graph.num_nodes, graph.device, torch.bool)
        if beliefs is not None and not (
            beliefs.dim() == 2 and len(beliefs) == len(seen) and ((beliefs >= 0) & (beliefs <= 1)).all()
        ):
            raise ValueError(f"the state's beliefs must be {graph.num_nodes} rows of probabilities")
        pending = checks.whole_number("pending", state["pending"], 0)
        if pending:
            self._policy.load_state_dict(state.get("weights", {}))
        elif beliefs is None:
            self._policy.weights.log_weights.zero_()
            self._policy.weights.stamps.fill_(-1)
        self._beliefs.means = (
            None if beliefs is None else beliefs.to(graph.device, torch.float32, copy=True).contiguous()
        )
        self._beliefs.seen.copy_(seen)
        self._beliefs.pending = pending
        if pending or beliefs is None:
            self._weigh()
        else:
            self.refresh()
