"""What the experiments measure, against values worked out another way."""

import math

import pandas as pd
import pytest
import torch

from tests.graphs import star
from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.experiments.corruption import corrupt
from thanos_gnn.harness.experiments.csbm import csbm
from thanos_gnn.harness.experiments.draws import approximation_error, intra_class_shares, share_of_draws
from thanos_gnn.harness.experiments.regret import ARMS, POLICIES, drifting_means, regrets
from thanos_gnn.harness.experiments.runner import Request, collect, grid
from thanos_gnn.harness.experiments.trials import scores, settings_of, trainer_of
from thanos_gnn.harness.reporting import summaries
from thanos_gnn.harness.training.presets import resolve
from thanos_gnn.sampler import UniformSampler, WeightedSampler


def test_an_interrupted_grid_runs_only_what_is_left(tmp_path):
    jobs, ran = grid(name=["a"], sigma=[0.1, 1, 1 / 3]), []

    def run(job):
        ran.append(job["sigma"])
        if len(ran) == 3:
            raise KeyboardInterrupt
        return [{"twice": 2 * job["sigma"]}]

    with pytest.raises(KeyboardInterrupt):
        collect(Request(tmp_path), "rows", jobs, run)
    for _ in range(2):
        assert collect(Request(tmp_path), "rows", jobs, run)["twice"].tolist() == pytest.approx([0.2, 2, 2 / 3])
    assert ran == [0.1, 1, 1 / 3, 1 / 3]
    with pytest.raises(UserError, match="another --out"):
        collect(Request(tmp_path, {"lr": 0.5}), "rows", jobs, run)


def test_differences_are_paired_by_seed():
    """The steady gain is far smaller than the spread between seeds. With three seeds, t is 4.303."""
    runs = {"graphsage": [0.5, 0.7, 0.9], "steady": [0.519, 0.72, 0.921], "lucky": [0.5, 0.75, 1], "bad": [0, 0.2, 0.4]}
    table = pd.DataFrame([{"sampler": s, "seed": i, "x": x} for s in runs for i, x in enumerate(runs[s])])
    table = table.iloc[[0, 1, 2, 5, 3, 4, *range(6, 12)]]
    gain = table["x"] - summaries.baseline(table, [], "x")
    lines = summaries.summary(table, ["sampler"], {"gain": (gain, summaries.GAIN)})
    expected = ["", "+2.0 ± 0.2, better", "+5.0 ± 12.4, within noise", "-50.0 ± 0.0, worse"]
    assert [line["gain"] for line in lines] == expected
    assert summaries.GAIN(0.3, math.nan) == "+30.0, within noise"


def test_settings_come_from_the_user_then_the_experiment_then_the_paper(tmp_path):
    def policy(sampler, model="gcn", **given):
        s = settings_of(Request(tmp_path, given), {"dataset": "squirrel", "model": model, "sampler": sampler})
        return s.reward, s.gamma, s.eta, s.restart_every

    assert policy("thanos") == ("paper", 0.2, 0.01, 500)
    assert policy("thanos", "gat") == ("paper", 0.4, 0.1, 500)
    assert policy("bandit")[1:3] == (0.4, 0.01)
    assert policy("normalized") == ("normalized", 0.4, 0.1, 1000)
    assert policy("normalized", eta=2, reward="paper") == ("normalized", 0.4, 2, 1000)
    assert [resolve(dataset="products-shaped", scale=scale).partitions for scale in (1, 0.01)] == [5000, 50]


def test_test_labels_choose_nothing():
    def chosen(flip):
        dataset = csbm(1, seed=0, n=200, p=8)
        dataset.y[dataset.test] ^= flip
        return scores(trainer_of(dataset, resolve(dataset="csbm", hidden=8, epochs=10, lr=0.05)))

    true, flipped = chosen(0), chosen(1)
    for way in ("exact", "sampled"):
        assert (flipped[f"{way}_epoch"], flipped[f"{way}_val"]) == (true[f"{way}_epoch"], true[f"{way}_val"])
        assert flipped[way] == pytest.approx(1 - true[way])


def test_uniform_error_is_the_variance_of_drawing_without_replacement():
    dataset = csbm(1, seed=0, n=300, p=8)
    trainer = trainer_of(dataset, resolve(dataset="csbm", sampler="graphsage", hidden=8, device="cpu"))
    h, graph = trainer.model.layers[0].lin(dataset.x).detach(), dataset.graph
    expected = 0.0
    for node in dataset.train.tolist():
        arms = graph.indices[graph.indptr[node] : graph.indptr[node + 1]]
        if (d := len(arms)) > 3:
            z = h[arms] / ((d + 1) * (graph.degrees[arms, None] + 1)).sqrt()
            expected += d * (d - 3) / 3 * float(z.var(0).sum()) / len(dataset.train)
    # 5,760 draws put the standard error near 1 %, so a false alarm is rarer than one in a million.
    assert approximation_error(trainer)["error"] == pytest.approx(expected, rel=0.06)


def test_shares_follow_the_probabilities():
    sampler = WeightedSampler(star(5), [2], [8, 4, 2, 1, 1])
    y, nodes = torch.tensor([0, 0, 1, 0, 0, 0]), torch.arange(6)
    assert share_of_draws(sampler, nodes, y == 1) == pytest.approx(0.25)
    assert intra_class_shares(sampler, nodes, y, torch.Generator()).tolist() == [0.5]


def test_ties_do_not_favour_the_first_neighbours():
    """The mean of 400 shares has a standard error of 0.014; taking the first three would give 1."""
    y, nodes = (torch.arange(21) > 10).long(), torch.zeros(400, dtype=torch.int64)
    shares = intra_class_shares(UniformSampler(star(20), [3]), nodes, y, torch.Generator().manual_seed(0))
    assert float(shares.mean()) == pytest.approx(0.5, abs=0.07)


def test_csbm_has_the_stated_degree_mixing_and_scale():
    plain, scaled = csbm(1, seed=3), csbm(10, seed=3)
    sources, targets = plain.graph.edge_index()
    assert plain.graph.num_edges / 1000 == pytest.approx(10, abs=0.7) and (sources != targets).all()
    assert float((plain.y[sources] == plain.y[targets]).float().mean()) == pytest.approx(0.658, abs=0.035)
    assert float(plain.x.square().sum(1).mean()) == pytest.approx(1, abs=0.02)
    assert torch.allclose(scaled.x, plain.x * torch.where(plain.y == 0, 10, 1)[:, None])
    assert [len(plain.train), len(plain.val), len(plain.test)] == [600, 200, 200]


def test_corruption_replaces_a_tenth_of_a_copy():
    clean = csbm(1, seed=0)
    (noisy, marked), (untouched, same) = corrupt(clean, 20, seed=1), corrupt(clean, 0, seed=1)
    assert marked.sum() == 100 and torch.equal(marked, same) and torch.equal(untouched.x, csbm(1, seed=0).x)
    assert torch.equal((noisy.x != clean.x).any(1), marked)
    assert float(noisy.x[marked].std() / clean.x.std()) == pytest.approx(20, rel=0.03)


def test_the_drift_keeps_to_the_budget_and_equal_arms_leave_no_regret():
    generator = torch.Generator().manual_seed(0)
    means = drifting_means(1000, 3, generator)
    variation = means.diff(dim=0).abs().amax(2).sum(0) / math.log(1000)
    assert ((variation > 0.8) & (variation <= 1)).all() and 0 <= means.min() < means.max() <= 1
    assert regrets(POLICIES[0], torch.full((20, 2, ARMS), 0.5), generator).tolist() == [0, 0]
