"""The GRARF experiments, on small synthetic graphs."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.graphs import planted
from thanos_gnn.harness.experiments.grarf_curves import entropies
from thanos_gnn.harness.experiments.grarf_ldd import dependency_lengths, stretch
from thanos_gnn.harness.experiments.grarf_settings import BASELINES, NAMES, skip_zeros
from thanos_gnn.harness.reporting.results import read_csv
from thanos_gnn.harness.training import build_trainer, fit, grarf
from thanos_gnn.harness.training.presets import dataset_of, resolve
from thanos_gnn.models.grarf.actions import Options
from thanos_gnn.models.sparse import SparseRows


@pytest.mark.parametrize(
    ("name", "column", "values"),
    [
        ("scores", "model", set(NAMES)),
        ("curves", "step", {1}),
        ("field-size", "max_field_size", {0, 1, 2, 4, 8}),
        ("ldd", "lambda", {0, 1, 2, 3}),
    ],
)
def test_each_writes_a_table_and_a_plot(name, column, values, command, small_graph, tmp_path, monkeypatch):
    monkeypatch.setattr(grarf, "PRETRAINING_STEPS", 1)
    options = ["--dataset", small_graph, "--seeds", 1, "--epochs", 1, "--hidden", 16, "--out", tmp_path]
    assert command("experiment", f"grarf-{name}", *options)[0] == 0
    assert set(read_csv(tmp_path / f"grarf-{name}" / f"{name}.csv")[column]) == values
    assert (tmp_path / f"grarf-{name}" / f"{name}.png").stat().st_size > 5000
    if name == "scores":
        assert "by agreement" in (tmp_path / "grarf-scores" / "gains.md").read_text()
        assert read_csv(tmp_path / "grarf-scores" / "diagnosis.csv").loc[0, "oracle"] > 0
    status, _, errors = command("experiment", f"grarf-{name}", *options, "--field", "none")
    assert status == 2 and "sets --field itself" in errors


@pytest.mark.parametrize("model", BASELINES)
def test_sparse_features_change_no_result(model, tmp_path):
    arrays = planted()
    words = np.random.default_rng(0).random((len(arrays["x"]), 100)) < 0.05
    np.savez(tmp_path / "words.npz", **arrays | {"x": words.astype(np.float32)})
    settings = resolve(dataset=str(tmp_path / "words.npz"), model=model, sampler="graphsage", hidden=12, epochs=1)
    dataset, settings = dataset_of(settings), replace(settings, attention_dropout=0.6)
    plain, quick = (build_trainer(dataset, settings) for _ in range(2))
    skip_zeros(quick)
    assert isinstance(quick.features.x, SparseRows)
    assert fit(plain).best["loss"] == pytest.approx(fit(quick).best["loss"], rel=1e-4)
    torch.testing.assert_close(quick.logits()[dataset.test], plain.logits()[dataset.test], atol=1e-3, rtol=1e-3)


def test_sparse_features_never_take_the_place_of_aggregates(tmp_path):
    arrays = planted()
    np.savez(tmp_path / "words.npz", **arrays | {"x": np.eye(len(arrays["x"]), 100, dtype=np.float32)})
    settings = resolve(dataset=str(tmp_path / "words.npz"), hidden=12, exact_first_layer=True)
    trainer = build_trainer(dataset_of(settings), settings)
    aggregates = trainer.features
    skip_zeros(trainer)
    assert trainer.features is aggregates


def test_stretching_turns_each_edge_into_a_path(small_graph):
    dataset = dataset_of(resolve(dataset=str(small_graph)))
    real, edges = dataset.graph.num_nodes, dataset.graph.num_edges // 2
    assert stretch(dataset, 0, 0).graph.fingerprint == dataset.graph.fingerprint
    stretched = stretch(dataset, 2, 0)
    graph = stretched.graph
    assert abs(graph.num_nodes - real - 2 * edges) < 5 * (2 * edges) ** 0.5  # Poisson; false alarms under 1e-6
    assert (graph.degrees[real:] == 2).all() and (stretched.y[real:] == -1).all()
    assert torch.equal(stretched.x[:real], dataset.x)

    def end_of_path(before, node):
        while node >= real:
            before, node = node, int(graph.indices[graph.indptr[node] : graph.indptr[node + 1]].sum()) - before
        return node

    ends = {(end_of_path(v, u), v) for u, v in graph.edge_index().T.tolist() if v < real}
    assert ends == set(map(tuple, dataset.graph.edge_index().T.tolist()))


def test_a_dependency_length_is_the_shortest_distance(tmp_path):
    ring = np.stack([np.arange(6), np.roll(np.arange(6), 1)])
    np.savez(tmp_path / "ring.npz", x=np.ones((7, 1)), y=np.arange(7) % 2, edge_index=ring)
    dataset = dataset_of(resolve(dataset=str(tmp_path / "ring.npz")))
    fields = torch.tensor([[0, 1, 2, 3, 4], [6, -1, -1, -1, -1]])
    assert dependency_lengths(dataset, fields).tolist() == [[1, 2, 3, 2], [0, 0, 0, 0]]


def test_entropy_is_that_of_a_softmax():
    options = Options(torch.tensor([0, 3, 5]), torch.tensor([0, 0, 0, 1, 1]), torch.arange(5))
    values = torch.tensor([7.0, 7, 7, 500, 0])
    torch.testing.assert_close(entropies(options, values), torch.tensor([3.0, 1.0]).log())


def test_grarf_scores_a_few_nodes_as_it_does_all(small_graph):
    settings = resolve(dataset=str(small_graph), model="grarf", hidden=12, epochs=1)
    fit(trainer := build_trainer(dataset := dataset_of(settings), settings))
    torch.testing.assert_close(trainer.exact_logits(dataset.test), trainer.logits()[dataset.test], atol=1e-3, rtol=1e-3)
