"""Links among events. An example's three nodes are seen as of its time, and with two sides it recommends targets."""

from collections.abc import Callable
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from thanos_gnn.harness.datasets import Dataset
from thanos_gnn.harness.training.settings import Settings
from thanos_gnn.harness.training.tasks.links import Links, Pick
from thanos_gnn.harness.training.tasks.task import Baselines, Measures, sample_of
from thanos_gnn.harness.training.tasks.top import top_columns
from thanos_gnn.sampler.pairs import among
from thanos_gnn.sampler.rows import spans

MOST_SCORED, MOST_RANKED, TOP = 20_000, 2_000, 10
"""Of a part's links and of its sources, beyond which a sample stands for them; and the length of a ranked list."""
_POOL = 2048


class _Ranked(NamedTuple):
    """What a part of the split asks of a full ranking. Pairs are places in the matrix of `sources` by targets."""

    time: float
    sources: Tensor
    seen: Tensor
    wanted: Tensor


class EventLinks(Links):
    hides_edges = False

    def __init__(self, dataset: Dataset, settings: Settings, device: torch.device) -> None:
        assert dataset.events is not None
        self.events, self.seen_at = dataset.events, dataset.seen_at.to(device)
        super().__init__(dataset, settings, device)
        self.asked_metric = settings.metric
        if dataset.num_sources is not None and not settings.metric:
            # ROC AUC hardly notices the top of a list. The latest links are those of few sources, so their score
            # levels off, with much noise, while the lists of all others still improve.
            self.metric, self.slack = "mrr", 0.05

    @property
    def reported(self) -> str:
        return self.asked_metric or "roc_auc"

    def _scored_sample(self, examples: Tensor, seed: int) -> Tensor:
        return sample_of(examples, MOST_SCORED, seed)

    def times(self, examples: Tensor) -> Tensor:
        return self.seen_at[examples].repeat(self.seeds_each)

    @cached_property
    def _by_arrival(self) -> tuple[Tensor, Tensor]:
        times, order = self.events.first_times[self.targets.start : self.targets.stop].sort(stable=True)
        return times, order + self.targets.start

    def _training_negatives(self, examples: Tensor, ends: Tensor) -> Pick:
        """New nodes are set against old ones too, or a list could not weigh them."""
        pool = self._pool.cpu()
        return lambda rows, numbers: pool[(numbers * len(pool)).long()]

    def _scored_negatives(self, examples: Tensor, ends: Tensor) -> Pick:
        """One has an earlier edge if the link's end has, so that being new tells neither from the other."""
        (arrivals, nodes), times = self._by_arrival, self.dataset.seen_at[examples]
        warm, is_warm = torch.searchsorted(arrivals, times), self.events.first_times[ends] < times
        first, count = torch.where(is_warm, 0, warm), torch.where(is_warm, warm, len(nodes) - warm)
        return lambda rows, numbers: nodes[first[rows] + (numbers * count[rows]).long()]

    @cached_property
    def trained(self) -> Tensor:
        """Marks the nodes of the training links."""
        marks = self.links.new_zeros(self.count, dtype=torch.bool)
        marks[self.links[:, self.dataset.train]] = True
        return marks

    @cached_property
    def _pool(self) -> Tensor:
        """The negatives of training."""
        return (self.trained[self.targets.start :].nonzero().flatten() + self.targets.start).to(self.triples.device)

    def recalled(self, examples: Tensor) -> Tensor:
        """The nodes whose bare vectors `losses` takes after the outputs: the links' ends, and a pool of negatives."""
        pool = self._pool[torch.randint(len(self._pool), (_POOL,), device=self._pool.device)]
        return torch.cat([self.triples[1, examples], pool])

    def losses(self, logits: Tensor, examples: Tensor) -> Tensor:
        """One negative a link would teach the vectors too slowly. The pool needs no draws, so all links can meet it."""
        outputs, ends, pool = logits.split([self.seeds_each * len(examples), len(examples), _POOL])
        anchors = self.partner(outputs[: len(examples)])
        scores = torch.cat([(anchors * ends).sum(1, keepdim=True), anchors @ pool.T], 1)
        chosen = nn.functional.cross_entropy(scores, torch.zeros_like(examples), reduction="none")
        return super().losses(outputs, examples) + chosen

    def scored(self, examples: Tensor) -> tuple[Tensor, Tensor]:
        """With two sides, the ranked sources and then all targets follow, as they were when the part began."""
        nodes, times = super().scored(examples)
        if (ranked := self._ranking_for(examples)) is None:
            return nodes, times
        more = torch.cat([ranked.sources, torch.arange(self.targets.start, self.targets.stop)]).to(nodes.device)
        return torch.cat([nodes, more]), torch.cat([times, times.new_full(more.shape, ranked.time)])

    def _ranking_for(self, examples: Tensor) -> _Ranked | None:
        """They are all of one part, but may be only a sample of it."""
        return self._rankings[int(among(examples[:1].cpu(), self.dataset.test).any())]

    @cached_property
    def _rankings(self) -> list[_Ranked | None]:
        """For validation and for testing. None where no source of the part has an edge before it."""
        return [self._ranking(examples) for examples in (self.dataset.val, self.dataset.test)]

    def _ranking(self, examples: Tensor) -> _Ranked | None:
        if self.dataset.num_sources is None:
            return None
        start, time = (float(times[examples].min()) for times in (self.events.asked_at, self.dataset.seen_at))
        sources = self.links[0, examples].unique()
        sources = sample_of(sources[self.events.first_times[sources] < time], MOST_RANKED, 0)
        if not len(sources):
            return None
        first, stop = (torch.searchsorted(self.links[0], sources, right=right) for right in (False, True))
        own = spans(first, stop - first)[0]
        places = torch.repeat_interleave(stop - first) * len(self.targets) + self.links[1, own] - self.targets.start
        return _Ranked(time, sources, places[self.events.asked_at[own] < start], places[among(own, examples)])

    def measures(self, logits: Tensor, examples: Tensor) -> Measures:
        """Of the links whose ends both have an earlier edge, if there are any. The others are `cold`."""
        outputs, rest = logits.tensor_split([self.seeds_each * len(examples)])
        is_cold, usable = self.dataset.cold(examples.cpu()).to(examples.device), self.usable[examples]

        def among_links(marks: Tensor) -> Measures:
            rows = marks.repeat(self.seeds_each).to(outputs.device)
            return Links.measures(self, outputs[rows], examples[marks]) if usable[marks].any() else {}

        warm, cold = among_links(~is_cold), among_links(is_cold)
        found = warm or cold or super().measures(outputs, examples)
        if (ranked := self._ranking_for(examples)) is not None:
            lists = cache(lambda: self._top_scores(rest.detach().float(), ranked))
            found |= {f"recall@{TOP}": lambda: lists()[0], f"ndcg@{TOP}": lambda: lists()[1]}
        found["cold_share"] = lambda: float(is_cold.double().mean())
        return found | ({"cold_roc_auc": cold["roc_auc"]} if cold else {})

    def _top_scores(self, outputs: Tensor, ranked: _Ranked) -> tuple[float, float]:
        """Recall and NDCG, as means over the sources."""
        count, width = len(ranked.sources), len(self.targets)
        scores, columns = top_columns(outputs[:count], outputs[count:], ranked.seen, TOP)
        hits = among(torch.arange(count)[:, None] * width + columns, ranked.wanted) & scores.isfinite()
        wanted, gains = (ranked.wanted // width).bincount(minlength=count), 1 / torch.arange(2.0, TOP + 2).log2()
        best = gains.cumsum(0)[wanted.clamp(max=TOP) - 1]
        return float((hits.sum(1) / wanted).mean()), float(((hits * gains[: hits.shape[1]]).sum(1) / best).mean())

    def baselines(self, train: Tensor, table_of: Callable[[Tensor], np.ndarray]) -> Baselines:
        """The node with more earlier edges is the likelier."""

        def popularity(examples: Tensor) -> Tensor:
            nodes, times = (values.cpu() for values in self.scored(examples))
            sizes = self.events.counts(nodes, self.events.until(times)).float()
            sizes[: len(examples)] = 1
            sizes[nodes < self.targets.start] = 1
            return sizes.view(-1, 1).expand(-1, self.out_channels)

        return {"popularity": popularity}

    def _made(self) -> Tensor:
        return self.links if self.now is None else self.links[:, self.events.asked_at < self.now]

    def _existing(self, nodes: range) -> Tensor:
        """As of a time, those with an earlier edge, so that no later one can change a list."""
        ids = super()._existing(nodes)
        return ids if self.now is None else ids[self.events.first_times[ids] < self.now]
