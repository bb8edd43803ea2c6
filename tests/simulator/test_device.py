"""The pretend device refuses what CUDA refuses, and counts what the host asks of it."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tests import simulator
from tests.simulator.plugin import REAL_GPU
from thanos_gnn.kernels.backend import get_backend


@pytest.fixture
def x():
    return torch.ones(3, device="cuda")


@pytest.mark.skipif(REAL_GPU or simulator.is_simulated(), reason="needs a process with no GPU")
def test_it_leaves_torch_as_it_was():
    before = torch.zeros, torch.Tensor.to, torch.cuda.CUDAGraph
    with simulator.simulated_gpu():
        assert torch.zeros(1, device="cuda").is_cuda and "simulated" in torch.cuda.get_device_name()
    assert not torch.cuda.is_available() and before == (torch.zeros, torch.Tensor.to, torch.cuda.CUDAGraph)


@pytest.mark.gpu
def test_results_gradients_threads_and_pickles_stay_on_the_device(x):
    host = torch.ones(3, requires_grad=True)
    (host.cuda() * x.requires_grad_()).sum().backward()
    assert x.grad.is_cuda and host.grad.is_cpu and x.new_tensor([1]).is_cuda and torch.zeros_like(x)[1:].is_cuda
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(torch.neg, x).result().is_cuda
    assert pickle.loads(pickle.dumps(x.detach())).is_cuda


@pytest.mark.gpu
def test_a_lazy_module_makes_its_parameters_on_the_device(x):
    layer = torch.nn.LazyLinear(2).cuda()
    assert layer(x).is_cuda and layer.weight.is_cuda


@pytest.mark.gpu
def test_devices_do_not_mix(x):
    assert (x + torch.tensor(1.0)).is_cuda
    with pytest.raises(RuntimeError, match="same device"):
        x + torch.ones(3)
    with pytest.raises(RuntimeError, match="indices should be"):
        torch.ones(3)[x.long()]
    with pytest.raises(TypeError, match="numpy"):
        x.numpy()


@pytest.mark.gpu
def test_a_capture_changes_nothing_and_a_replay_reads_new_values(x):
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        doubled = 2 * x.add_(1)
    assert x.tolist() == [1] * 3
    x.fill_(4)
    graph.replay()
    assert doubled.tolist() == [10] * 3


@pytest.mark.simulated
def test_a_capture_cannot_copy_from_memory_that_is_not_pinned(x):
    with pytest.raises(RuntimeError, match="capturing"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        x.copy_(torch.zeros(x.shape), non_blocking=True)


@pytest.mark.simulated
def test_a_capture_cannot_wait(x):
    with pytest.raises(RuntimeError, match="capturing"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        x.sum().item()


@pytest.mark.simulated
def test_a_replay_cannot_use_freed_memory(x):
    state = x[:1].long()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        get_backend("triton", x.device).uniforms(state, 5)
    graph.replay()
    del state
    with pytest.raises(RuntimeError, match="freed memory"):
        graph.replay()


@pytest.mark.simulated
def test_fresh_memory_is_poisoned():
    assert torch.empty(5, dtype=torch.uint8, device="cuda").tolist() == [0xA5] * 5


@pytest.mark.simulated
@pytest.mark.parametrize(
    ("work", "launches", "waits"),
    [
        (lambda x: torch.ones(3) + 1, 0, 0),
        (lambda x: (x[1:], x.new_empty(3)), 0, 0),
        (lambda x: x + x * 2, 2, 0),
        (lambda x: x.sum().item(), 1, 1),
        (lambda x: x.tolist(), 0, 1),
        (lambda x: x[x > 0], 2, 1),
        (lambda x: x.copy_(torch.ones(3)), 1, 1),
        (lambda x: torch.ones(3).cuda(non_blocking=True), 1, 0),
        (lambda x: get_backend("triton", x.device).uniforms(x.new_zeros(1, dtype=torch.int64), 5), 2, 0),
    ],
)
def test_launches_and_waits(x, work, launches, waits):
    with simulator.counting() as counts:
        work(x)
    assert (counts.launches, counts.waits) == (launches, waits)


@pytest.mark.simulated
def test_a_replay_is_one_launch(x):
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        x.add_(1).mul_(2)
    with simulator.counting() as counts:
        graph.replay()
    assert counts.launches == counts.of("replay") == 1
