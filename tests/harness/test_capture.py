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


def test_a_step_that_cannot_be_recorded_runs_eagerly_and_once_for_each_call():
    total = torch.zeros(1, device=CUDA)
    step = CapturedStep(lambda seeds: int(total.add_(seeds)), 1, CUDA)  # which waits
    with pytest.warns(UserWarning, match="launching plainly") as caught:
        assert [step(torch.tensor([1])) for _ in range(WARM_UP_STEPS + 3)] == [*range(1, WARM_UP_STEPS + 4)]
    assert len(caught) == 1 and torch.rand(1, device=CUDA) < 1


def test_all_steps_of_a_device_run_on_one_stream():
    streams = set()
    for _ in range(33):
        CapturedStep(lambda _: streams.add(torch.cuda.current_stream().cuda_stream), 1, CUDA)(torch.tensor([0]))
    assert len(streams) == 1


def test_warm_up_hides_only_the_optimizers_advice_not_to_capture():
    def learn(seeds):
        warnings.warn("This instance was constructed with capturable=True or some of all the groups", stacklevel=1)
        warnings.warn("another", stacklevel=1)

    with pytest.warns(UserWarning) as caught:
        CapturedStep(learn, 1, CUDA)(torch.tensor([0]))
    assert [str(warning.message) for warning in caught] == ["another"]
