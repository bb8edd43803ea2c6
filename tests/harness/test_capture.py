"""The order of `CapturedStep`'s work."""

import gc
import warnings
import weakref

import pytest
import torch

from thanos_gnn.harness.training.capture import WARM_UP_STEPS, CapturedStep

pytestmark = pytest.mark.gpu
CUDA = torch.device("cuda", 0)


def test_no_dead_graph_is_left_for_the_collector_to_free_during_a_capture():
    earlier = CapturedStep(lambda seeds: seeds, 1, CUDA)
    earlier.owner = earlier  # a trainer and its step refer to each other
    gc.collect()  # moves it to the oldest generation, which is seldom searched
    alive, seen = weakref.ref(earlier), []
    del earlier
    step = CapturedStep(lambda seeds: seen.append(alive() is not None), 1, CUDA)
    for _ in range(WARM_UP_STEPS + 2):
        step(torch.tensor([0]))
    assert seen[WARM_UP_STEPS:] == [False]


def test_warm_up_hides_only_the_optimizers_advice_not_to_capture():
    def learn(seeds):
        warnings.warn("This instance was constructed with capturable=True or some of all the groups", stacklevel=1)
        warnings.warn("another", stacklevel=1)

    with pytest.warns(UserWarning) as caught:
        CapturedStep(learn, 1, CUDA)(torch.tensor([0]))
    assert [str(warning.message) for warning in caught] == ["another"]
