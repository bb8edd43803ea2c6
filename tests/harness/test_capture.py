"""The order of `CapturedStep`'s work, with stand-ins for CUDA's streams and graphs."""

import gc
import warnings
import weakref
from unittest.mock import MagicMock

import pytest
import torch

from thanos_gnn.harness.training.capture import WARM_UP_STEPS, CapturedStep

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def cuda(monkeypatch):
    for name in ("device", "stream", "current_stream", "Stream", "CUDAGraph", "graph"):
        monkeypatch.setattr(torch.cuda, name, MagicMock())


def test_no_dead_graph_is_left_for_the_collector_to_free_during_a_capture():
    earlier = CapturedStep(lambda seeds: seeds, 1, CPU)
    earlier.owner = earlier  # a trainer and its step refer to each other
    gc.collect()  # moves it to the oldest generation, which is seldom searched
    alive, seen = weakref.ref(earlier), []
    del earlier
    step = CapturedStep(lambda seeds: seen.append(alive() is not None), 1, CPU)
    for _ in range(WARM_UP_STEPS + 2):
        step(torch.tensor([0]))
    assert seen[WARM_UP_STEPS:] == [False]


def test_warm_up_hides_only_the_optimizers_advice_not_to_capture():
    def learn(seeds):
        warnings.warn("This instance was constructed with capturable=True or some of all the groups", stacklevel=1)
        warnings.warn("another", stacklevel=1)

    with pytest.warns(UserWarning) as caught:
        CapturedStep(learn, 1, CPU)(torch.tensor([0]))
    assert [str(warning.message) for warning in caught] == ["another"]
