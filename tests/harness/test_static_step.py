"""The step that a CUDA graph captures: the same result as the ordinary one, with no host read."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from thanos_gnn.harness.training import build_trainer
from thanos_gnn.harness.training.capture import WARM_UP_STEPS
from thanos_gnn.harness.training.presets import dataset_of, resolve

READS = {"_local_scalar_dense", "nonzero", "masked_select", "_unique2", "unique_dim", "bincount", "equal", "is_nonzero"}
CASES = [("gcn", "thanos"), ("gat", "thanos"), ("gcn", "bandit"), ("gat", "graphsage")]
CASES += [("gcn", "graphsage --history"), ("sage", "agreement --history"), ("residual", "uniform --history")]


class Trace(TorchDispatchMode):
    """Records each torch operation with the shape of its result, and those that would wait for a GPU."""

    def __init__(self):
        super().__init__()
        self.operations, self.reads = [], []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name, kwargs = operation.overloadpacket.__name__, kwargs or {}
        masked = name.startswith("index") and isinstance(args[1], list | tuple)
        masked = masked and any(index is not None and index.dtype == torch.bool for index in args[1])
        if name in READS or masked or (name == "repeat_interleave" and "output_size" not in kwargs):
            self.reads.append(name)
        result = operation(*args, **kwargs)
        self.operations.append((name, getattr(result, "shape", None)))
        return result


def trainer_on(path, model, sampler, **given):
    sampler, _, history = sampler.partition(" ")
    given["history"] = bool(history)
    if model == "residual":
        given |= {"layers": 3, "smoothing": 0.5, "lr_decay": 0.1}
    settings = resolve(dataset=str(path), model=model, sampler=sampler, hidden=16, dropout=0, restart_every=3, **given)
    return build_trainer(dataset_of(settings), settings)


def padded(seeds, size):
    return torch.nn.functional.pad(seeds, (0, size - len(seeds)), value=-1)


@pytest.mark.parametrize(("model", "sampler"), CASES)
def test_padding_changes_no_loss_gradient_or_policy(model, sampler, small_graph, backend, device):
    given = {"backend": backend, "device": str(device), "fanouts": (9, 2), "lr": 0}
    ordinary, static = (trainer_on(small_graph, model, sampler, **given) for _ in range(2))
    ordinary.renew_history(), static.renew_history()
    for seeds in torch.arange(14, device=device).split(8):
        torch.testing.assert_close(static.learn(padded(seeds, 9), static=True), ordinary.learn(seeds))
        torch.testing.assert_close(*([p.grad for p in t.model.parameters()] for t in (static, ordinary)))
    torch.testing.assert_close(static.sampler.probabilities(), ordinary.sampler.probabilities())
    assert static.feature_nodes == ordinary.feature_nodes


@pytest.mark.gpu
@pytest.mark.parametrize(("model", "sampler"), CASES)
def test_the_static_step_reads_nothing_back(model, sampler, small_graph, monkeypatch):
    trainer = trainer_on(small_graph, model, sampler, backend="triton")
    seeds = torch.arange(8, device=trainer.device)
    trainer.renew_history()
    for _ in range(2):  # the sampler records its own graph in the second
        trainer.learn(seeds, static=True)
    monkeypatch.setattr(torch.Tensor, "tolist", lambda _: pytest.fail("tolist reads from the device"))
    with Trace() as full:
        trainer.learn(seeds, static=True)
    fewer = padded(seeds[:3] + 50, 8)
    with Trace() as partial:
        trainer.learn(fewer, static=True)
    with Trace() as reading:
        trainer.sampler.check()
    assert full.reads == [] and reading.reads != []
    with pytest.raises(pytest.fail.Exception, match="tolist"):
        trainer.learn(seeds)
    assert full.operations == partial.operations


@pytest.mark.gpu
@pytest.mark.parametrize(("model", "sampler"), CASES)
@pytest.mark.parametrize("host_features", [False, True], ids=["features on the GPU", "on the host"])
def test_a_captured_step_trains_like_an_eager_one(model, sampler, host_features, small_graph):
    captured = trainer_on(small_graph, model, sampler, batch_size=32, host_features=host_features)
    eager = trainer_on(small_graph, model, sampler, batch_size=32)
    assert captured.captured is not None
    steps = 0
    for epoch in (1, 2):
        for seeds, same_seeds in zip(captured.start_epoch(epoch), eager.start_epoch(epoch), strict=True):
            torch.testing.assert_close(captured.step(seeds), eager.learn(same_seeds), rtol=1e-3, atol=1e-4)
            steps += 1
    assert steps > WARM_UP_STEPS + 1 and captured.captured._graph is not None
    assert float(captured.optimizer.param_groups[0]["lr"]) == pytest.approx(1e-4 if model == "residual" else 1e-3)
    assert captured.sampler.state_dict()["calls"] == eager.sampler.state_dict()["calls"]
