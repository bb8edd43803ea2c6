"""Predicting links. An example is a link, with one end as its anchor, and a negative: a node with no link to that."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from thanos_gnn.harness.datasets import Dataset
from thanos_gnn.harness.datasets.dataset import ENDS
from thanos_gnn.harness.datasets.memory import require_memory
from thanos_gnn.harness.errors import UserError, blaming_options
from thanos_gnn.harness.training.settings import Settings
from thanos_gnn.harness.training.tasks.rankings import Ranking, ranking
from thanos_gnn.harness.training.tasks.task import Baselines, Columns, Measures, Task
from thanos_gnn.harness.training.tasks.top import top_columns
from thanos_gnn.kernels import checks
from thanos_gnn.kernels.rng import fold
from thanos_gnn.sampler.links import Answers, Exclusion
from thanos_gnn.sampler.pairs import among

MRR_CANDIDATES = 100
"""The negatives that MRR ranks each link against."""
DEFAULT_TOP = 10
_SCORES_AT_ONCE = 2**24
_LINKS_AT_ONCE, _TRIES = 2**20, 32

Pick = Callable[[Tensor, Tensor], Tensor]
"""Gives a negative for some places among the examples, from a uniform number for each."""


class Links(Task):
    """A link's logit is the product of its source's output with its target's `partner`."""

    reads, metric, seeds_each, hides_edges = "links", "roc_auc", 3, True

    def __init__(self, dataset: Dataset, settings: Settings, device: torch.device) -> None:
        super().__init__(dataset, settings, device)
        assert dataset.links is not None
        self.links, self.count, self.edge_columns = dataset.links, dataset.graph.num_nodes, settings.edge_columns
        self.sources, self.targets = map(dataset.nodes_of, ENDS)
        self.has_directions = dataset.directed or dataset.num_sources is not None
        self.out_channels = settings.hidden + settings.hidden % 2
        self.known = self._keys(*self.links).sort().values
        """All links."""
        self.triples = dataset.graph.store.zeros(3, self.links.shape[1], dtype=torch.int64, device=device)
        """Each example's anchor, other end and negative."""
        self.usable = torch.zeros(self.links.shape[1], dtype=torch.bool, device=device)
        """False where no negative was found, as for a node that is linked to all others."""
        scored = [self._scored_sample(examples, settings.seed) for examples in (dataset.val, dataset.test)]
        self.val, self.test = (examples.to(device) for examples in scored)
        for part, examples in enumerate(scored):
            self._draw(examples, fold(settings.seed, -1 - part), self.known, self._scored_negatives)
            if len(examples) and not self.usable[examples].any():
                raise UserError(
                    f"{dataset.label} has too few pairs of nodes with no link, so there is nothing to predict"
                )

    def _scored_sample(self, examples: Tensor, seed: int) -> Tensor:
        """Those of a held-out part that are scored."""
        return examples

    def _keys(self, sources: Tensor, targets: Tensor) -> Tensor:
        """A pair in one number. Without directions the lower node is first."""
        if not self.has_directions:
            sources, targets = sources.minimum(targets), sources.maximum(targets)
        return sources * self.count + targets

    def _are_linked(self, known: Tensor, sources: Tensor, targets: Tensor) -> Tensor:
        """A node counts as linked to itself."""
        return (sources == targets) | among(self._keys(sources, targets), known)

    def start_epoch(self, key: int) -> None:
        """Training knows only its own links, so a held-out one may be drawn as a negative."""
        known = self._keys(*self.links[:, self.dataset.train]).sort().values
        self._draw(self.dataset.train, key, known, self._training_negatives)

    def _draw(self, examples: Tensor, key: int, known: Tensor, candidates: Callable[[Tensor, Tensor], Pick]) -> None:
        generator, device = torch.Generator().manual_seed(fold(key, 0)), self.triples.device
        for run in examples.split(_LINKS_AT_ONCE):
            ends = self.links[:, run]
            if not self.has_directions:
                ends = torch.where(torch.rand(len(run), generator=generator) < 0.5, ends, ends.flip(0))
            pick, negatives, left = candidates(run, ends[1]), torch.empty_like(run), torch.arange(len(run))
            for _ in range(_TRIES):
                negatives[left] = pick(left, torch.rand(len(left), dtype=torch.float64, generator=generator))
                left = left[self._are_linked(known, ends[0, left], negatives[left])]
            self.triples[:, run] = torch.cat([ends, negatives[None]]).to(device)
            self.usable[run], self.usable[run[left]] = True, False

    def _training_negatives(self, examples: Tensor, ends: Tensor) -> Pick:
        return lambda rows, numbers: (numbers * self.count).long()

    def _scored_negatives(self, examples: Tensor, ends: Tensor) -> Pick:
        return self._training_negatives(examples, ends)

    def seeds(self, examples: Tensor) -> Tensor:
        return self.triples[:, examples].flatten()

    def anchors(self, examples: Tensor) -> Tensor:
        return self.triples[0, examples]

    def excluded(self, examples: Tensor) -> Tensor:
        """The links themselves, in both directions."""
        return examples[:0] if self._answers is None else self._answers.of_batches(examples.cpu()[None])[0]

    @cached_property
    def _answers(self) -> Answers | None:
        """Found at the first step, as predicting needs none."""
        graph = self.dataset.graph
        return Exclusion.of(graph, None, "both").answers(graph, *self.links)

    def partner(self, outputs: Tensor) -> Tensor:
        """A plain product could only link like with like. A quarter of the values count against, so that buyers can
        link to sellers; with directions, half of a node's values are for each end. Two sides need neither."""
        if self.dataset.num_sources is not None:
            return outputs
        if self.dataset.directed:
            return outputs.roll(self.out_channels // 2, -1)
        alike = self.out_channels - self.out_channels // 4
        return torch.cat([outputs[..., :alike], -outputs[..., alike:]], -1)

    def _logits(self, outputs: Tensor) -> Tensor:
        """[2, examples]: those of the links, and those with the negatives."""
        outputs = outputs.view(3, -1, self.out_channels)
        return (self.partner(outputs[0]) * outputs[1:]).sum(2)

    def losses(self, logits: Tensor, examples: Tensor) -> Tensor:
        link, negative = self._logits(logits)
        return (nn.functional.softplus(-link) + nn.functional.softplus(negative) * self.usable[examples]) / 2

    def measures(self, logits: Tensor, examples: Tensor) -> Measures:
        def ranked() -> Ranking:
            link, negative = self._logits(logits.detach().float()).cpu()
            negative = negative[self.usable[examples].cpu()]
            return ranking(np.arange(len(link) + len(negative)) < len(link), torch.cat([link, negative]).numpy())

        return {
            "roc_auc": lambda: ranked().roc_auc,
            "average_precision": lambda: ranked().average_precision,
            "mrr": lambda: self._mrr(logits.detach().float().cpu(), self.triples[:, examples].cpu()),
        }

    def _mrr(self, outputs: Tensor, triples: Tensor) -> float:
        """The candidates are the first examples' negatives, less any linked to the anchor. A tie counts half."""
        anchors, ends, negatives = outputs.view(3, -1, self.out_channels)
        (anchor_ids, _, negative_ids), total = triples, 0.0
        for rows in torch.arange(len(anchors)).split(_SCORES_AT_ONCE // MRR_CANDIDATES // self.out_channels + 1):
            margins = (self.partner(anchors[rows, None]) * (negatives[:MRR_CANDIDATES] - ends[rows, None])).sum(2)
            fair = ~self._are_linked(self.known, anchor_ids[rows, None], negative_ids[:MRR_CANDIDATES])
            total += float((1 + ((margins.sign() + 1) / 2 * fair).sum(1)).reciprocal().sum())
        return total / len(anchors)

    def baselines(self, train: Tensor, table_of: Callable[[Tensor], np.ndarray]) -> Baselines:
        """Whatever the anchor, the node with more training links is the likelier."""

        def popularity(examples: Tensor) -> Tensor:
            sizes = self.dataset.graph.degrees[self.triples[:, examples].cpu()].float()
            sizes[0] = 1
            return sizes.view(-1, 1).expand(-1, self.out_channels)

        return {"popularity": popularity}

    def predictions(self, logits: Tensor, pairs: Path | None = None, top: int | None = None) -> Columns:
        """The chance of each of the `pairs` in a file, or of each source's `top` new links, against even odds."""
        if pairs is not None and top is not None:
            raise UserError("give --pairs or --top, not both")
        if pairs is None:
            with blaming_options():
                top = checks.whole_number("top", top or DEFAULT_TOP, 1)
            if not self.count:
                raise UserError("there are no nodes to link; give at least one edge")
            sources, targets, scores, ranks = self._likeliest(logits, top)
        else:
            (sources, targets), ranks = self._read_pairs(pairs), None
            step = _SCORES_AT_ONCE // self.out_channels
            chunks = zip(sources.split(step), targets.split(step), strict=True)
            scores = torch.cat([(self.partner(logits[one]) * logits[other]).sum(1) for one, other in chunks])
        ids = np.arange(self.count) if self.dataset.ids is None else np.array(self.dataset.ids, object)
        columns: dict[str, Any] = {"source": ids[sources.numpy()], "target": ids[targets.numpy()]}
        columns["score"] = scores.double().sigmoid().numpy()
        return columns if ranks is None else columns | {"rank": ranks.numpy()}

    def _read_pairs(self, path: Path) -> Tensor:
        from thanos_gnn.harness.datasets.tables.pairs import read_pairs

        return torch.tensor(read_pairs(path, self.edge_columns, self.dataset), dtype=torch.long)

    def _made(self) -> Tensor:
        """The links that are no news."""
        return self.links

    def _existing(self, nodes: range) -> Tensor:
        """Those that a list may be for, or may hold."""
        return torch.arange(nodes.start, nodes.stop)

    def _likeliest(self, outputs: Tensor, top: int) -> tuple[Tensor, ...]:
        """Sources, targets, logits and ranks. The product is taken on the model's device."""
        sources, targets, made = self._existing(self.sources), self._existing(self.targets), self._made()
        require_memory(100 * min(top, len(targets)) * len(sources), f"--top {top}", "ask for fewer")
        selves = sources.expand(2, -1)
        known = torch.cat([made, selves] if self.has_directions else [made, made.flip(0), selves], 1)
        row, column = (
            torch.full((self.count,), -1).index_copy_(0, nodes, torch.arange(len(nodes)))[ends]
            for nodes, ends in zip((sources, targets), known, strict=True)
        )
        left_out = (row * len(targets) + column)[(row >= 0) & (column >= 0)].sort().values
        device = self.triples.device
        scores, places = top_columns(
            self.partner(outputs[sources]).to(device), outputs[targets].to(device), left_out, top
        )
        rows, ranks = scores.isfinite().nonzero().T
        return sources[rows], targets[places[rows, ranks]], scores[rows, ranks], ranks + 1

    def embeddings(self, hidden: Tensor, logits: Tensor) -> Tensor:
        """The network's output is the last layer before a link's score."""
        return logits
