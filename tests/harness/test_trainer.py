"""A `Trainer` in Python: where it puts the features, what it saves, and its subclasses."""

import numpy as np
import pytest
import torch

from tests.graphs import planted
from thanos_gnn.harness.training import Checkpoint, Trainer, build_trainer, dataset_of, fit, placement, resolve, train
from thanos_gnn.harness.training.convert import convert
from thanos_gnn.models import GCN


def trainer_on(path, kind=build_trainer, **given):
    settings = resolve(**{"dataset": str(path), "hidden": 16, "epochs": 1, "device": "cpu"} | given)
    return kind(dataset_of(settings), settings)


def needed(trainer, dtype=torch.float32):
    return placement.bytes_needed(trainer.x.to(dtype), trainer.model, trainer.sampler, trainer.settings)


def test_the_estimate_counts_each_table_that_shares_a_gpu_with_the_features(small_graph):
    plain = trainer_on(small_graph, sampler="uniform")
    x, logits = plain.x.nbytes, plain.logits().nbytes
    hidden, policy = plain.hidden_and_logits()[0].nbytes, 4 * plain.graph.num_edges
    assert needed(plain) == x + 2 * hidden + logits
    assert needed(plain, torch.float16) == needed(plain) + x // 2  # a widened copy beside them
    for options, more in (
        ({"sampler": "thanos"}, policy),
        ({"sampler": "agreement"}, policy + logits),
        ({"exact_first_layer": True}, 2 * x),
        ({"history": True, "fanouts": (3, 3, 3)}, 2 * x + 2 * hidden),
        ({"model": "sage"}, 2 * hidden),  # it projects a node once for its neighbours and once for itself
        ({"model": "gat", "heads": 16}, 2 * (16 * logits - hidden)),
    ):
        assert needed(trainer_on(small_graph, **{"sampler": "uniform"} | options)) == needed(plain) + more, options


@pytest.mark.gpu
@pytest.mark.parametrize(("share", "place"), [(0.84, "cuda"), (0.86, "cpu")])
def test_features_stay_on_the_host_if_the_run_would_fill_85_percent_of_the_gpu(share, place, small_graph, monkeypatch):
    free = int(needed(trainer_on(small_graph)) / share)
    monkeypatch.setattr(placement, "free_bytes", lambda device: free)
    trainer = trainer_on(small_graph, device="cuda")
    assert (trainer.x.device.type, trainer.features.device.type) == (place, "cuda")


@pytest.mark.parametrize("is_mapped", [False, True], ids=["in memory", "mapped"])
def test_a_policy_is_copied_into_the_checkpoint_unless_the_graph_is_mapped(is_mapped, small_graph, tmp_path):
    if is_mapped:
        convert({"dataset": str(small_graph)}, small_graph := tmp_path / "mapped")
    trainer = trainer_on(small_graph)
    weights = trainer.state_dict()["sampler"]["policy"]["log_weights"]
    fit(trainer)
    assert weights.any() == is_mapped
    train(trainer.settings.as_dict(), run := tmp_path / "run")
    assert len([*run.glob("policy-*.npy")]) == is_mapped
    assert ("log_weights" in Checkpoint.load(run).trainer["sampler"]["policy"]) != is_mapped


def test_the_state_of_another_graph_changes_nothing(small_graph, tmp_path):
    np.savez(tmp_path / "other.npz", **planted(seed=1))
    trainer, other = trainer_on(small_graph), trainer_on(tmp_path / "other.npz", seed=1)
    logits = trainer.logits()
    with pytest.raises(ValueError, match="another graph"):
        trainer.load_state_dict(other.state_dict())
    assert torch.equal(trainer.logits(), logits)


class OwnTrainer(Trainer):
    def build_model(self):
        assert self.sizes == (self.x.shape[1], 16, 2, self.dataset.num_classes)
        return GCN(*self.sizes)

    def build_inputs(self):
        return 2 * self.x

    def learn(self, seeds, static=False):
        assert (seeds >= 0).all()
        return super().learn(seeds)


def test_a_subclass_builds_its_own_model_and_inputs(small_graph):
    trainer = trainer_on(small_graph, OwnTrainer, lookahead=4)
    assert torch.equal(trainer.features.read([3]), 2 * trainer.dataset.x[[3]])
    assert trainer.lookahead == 1 and len(fit(trainer).epochs) == 1


@pytest.mark.gpu
def test_a_step_of_a_subclass_is_not_captured(small_graph):
    assert trainer_on(small_graph, device="cuda").captured is not None
    assert trainer_on(small_graph, OwnTrainer, device="cuda").captured is None
