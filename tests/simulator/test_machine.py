"""The simulator computes what torch does, and finds the races and faults that it claims to."""

import inspect
import runpy

import pytest
import torch

from tests import simulator
from tests.simulator import library, machine
from tests.simulator.ptx import decode
from thanos_gnn.kernels.check import Checker
from thanos_gnn.kernels.types import Feedback

triton = pytest.importorskip("triton")
tl = triton.language
pytestmark = pytest.mark.simulated


@triton.jit
def mix(x, out, N: tl.constexpr):
    at = tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]
    values = tl.load(x + at)
    tl.store(out + at, tl.cumsum(values, 1) + tl.trans(values) * tl.max(values, 0)[None, :] + tl.sum(values) // 7)


@triton.jit
def reals(x, out):
    at = tl.arange(0, 256)
    values = tl.load(x + at)
    tl.store(out + at, tl.exp(values) / (1 + tl.log(2 + values * values)) + tl.floor(values))


@triton.jit
def integers(x, y, out):
    at = tl.arange(0, 256)
    a, b = tl.load(x + at), tl.load(y + at)
    tl.store(out + at, a // b)
    tl.store(out + 256 + at, a % b)
    tl.store(out + 512 + at, (a >> (b & 15)) ^ (a << (b & 7)))
    tl.store(out + 768 + at, tl.where(a < b, tl.abs(a), tl.minimum(-a, b)) * b)


@triton.jit
def convert(x, out):
    at = tl.arange(0, 256)
    tl.store(out + at, tl.load(x + at).to(out.dtype.element_ty))


@triton.jit
def reverse(x, BARRIER: tl.constexpr):
    at = tl.arange(0, 128)
    values = tl.load(x + 127 - at)
    if BARRIER:
        tl.debug_barrier()
    tl.store(x + at, values)


@triton.jit
def add_one(total, ATOMIC: tl.constexpr):
    if ATOMIC:
        tl.atomic_add(total, 1)
    else:
        tl.store(total, tl.load(total) + 1)


@triton.jit
def take_ticket(next_ticket, tickets):
    tl.store(tickets + tl.program_id(0), tl.atomic_add(next_ticket, 1))


@triton.jit
def wait_for(flag):
    while tl.load(flag, volatile=True) == 0:
        pass


@triton.jit
def pick(x, places, out):
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    tl.store(out + at, tl.load(x + tl.load(places + at)))


def zeros(size):
    return torch.zeros(size, dtype=torch.int64, device="cuda")


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("warps", [1, 4])
def test_scans_sums_and_transposes(dtype, warps):
    x = torch.randint(1000, (32, 32), dtype=dtype, device="cuda")
    mix[1,](x, out := torch.empty_like(x), 32, num_warps=warps)
    assert torch.equal(out, (x.cumsum(1) + x.T * x.max(0).values + x.sum() // 7).to(dtype))


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-5), (torch.float64, 1e-13)])
def test_floating_point(dtype, error):
    x = 3 * torch.randn(256, dtype=dtype, device="cuda")
    reals[1,](x, out := torch.empty_like(x))
    torch.testing.assert_close(out, x.exp() / (1 + (2 + x * x).log()) + x.floor(), rtol=error, atol=error)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_signed_integers(dtype):
    a, b = torch.randint(-1000, 1000, (2, 256), dtype=dtype, device="cuda")
    b[b == 0] = 1
    integers[1,](a, b, out := a.new_empty(4, 256))
    shifted, chosen = (a >> (b & 15)) ^ (a << (b & 7)), torch.where(a < b, a.abs(), torch.minimum(-a, b))
    assert torch.equal(out, torch.stack([a.div(b, rounding_mode="trunc"), a.fmod(b), shifted, chosen * b]))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64, torch.int32])
def test_conversions_round_as_torch_does(dtype):
    x = 100 * torch.randn(256, device="cuda")
    convert[1,](x, there := torch.empty_like(x, dtype=dtype), num_warps=8)
    convert[1,](there, back := torch.empty_like(x), num_warps=8)
    assert torch.equal(there, x.to(dtype)) and torch.equal(back, there.float())


@pytest.mark.parametrize("barrier", [False, True])
def test_a_missing_barrier_is_a_race(barrier):
    reverse[1,](torch.arange(128).cuda(), barrier)
    assert any("between warps" in race for race in simulator.take_findings()) != barrier


@pytest.mark.parametrize("atomic", [False, True])
def test_a_plain_count_is_a_race(atomic):
    add_one[100,](total := zeros(1), atomic, num_warps=1)
    assert any("between programs" in race for race in simulator.take_findings()) != atomic
    assert (total == 100) == atomic


@triton.jit
def store_own_number(out):
    tl.store(out, tl.program_id(0))


def test_two_stores_race_even_if_one_leaves_the_value_as_it_was():
    for _ in range(20):  # in both orders
        store_own_number[2,](zeros(1), num_warps=1)
        assert any("between programs" in race for race in simulator.take_findings())


@pytest.mark.parametrize("operation", ["summarize", "update_policy"])
def test_a_barrier_removed_from_a_kernel_of_ours_is_caught(operation, tmp_path):
    from thanos_gnn.kernels import triton_ops

    def findings(function):
        check = Checker(triton_ops, torch.device("cuda", 0))
        indptr, _, weights = check.policy([[0.0] * 2000], fresh=[0])
        row, rowptr, arms = (check.tensor(ids, torch.int64) for ids in ([0], [0, 8], range(0, 2000, 250)))
        feedback = Feedback(row, rowptr, arms, check.tensor([1] * 8), check.tensor([0.5] * 8))
        function(indptr, weights, *((feedback, 0.1, 1.0, row.clone()) if operation == "update_policy" else ()))
        return simulator.take_findings()

    right = getattr(triton_ops, operation)
    before, after = inspect.getsource(inspect.getmodule(right)).split("tl.debug_barrier()  # other threads wrote")
    (path := tmp_path / "broken.py").write_text(f"{before}pass  #{after}")
    assert findings(right) == []
    assert any(f"{operation}_kernel: a race" in race for race in findings(runpy.run_path(path)[operation]))


def test_the_seed_picks_the_order_of_programs(monkeypatch):
    def tickets(seed):
        monkeypatch.setenv(machine.SEED, seed)
        machine.reseed()
        take_ticket[50,](zeros(1), out := zeros(50), num_warps=1)
        return out.tolist()

    assert tickets("1") == tickets("1") != tickets("2")
    assert sorted(tickets("1")) == list(range(50)) != tickets("1")


def test_a_read_past_the_end_is_a_fault():
    with pytest.raises(simulator.Fault, match=r"outside its tensors at test_machine.py:\d+") as raised:
        reals[1,](torch.zeros(256).cuda()[:252], torch.zeros(256).cuda())
    assert simulator.take_findings() == [str(raised.value)]


def test_a_hang_is_a_fault(monkeypatch):
    monkeypatch.setattr(machine.settings, "most_steps", 10_000)
    with pytest.raises(simulator.Fault, match="does not end"):
        wait_for[1,](zeros(1))
    assert len(simulator.take_findings()) == 1


def test_another_stream_can_act_during_a_launch(monkeypatch):
    monkeypatch.setattr(machine.settings, "most_steps", 10_000)
    flag = zeros(1)
    with simulator.after_first_load(flag, lambda: flag.fill_(1)):
        wait_for[1,](flag)
    assert flag == 1


def test_a_kernel_cannot_read_the_hosts_memory_unless_it_is_pinned():
    with pytest.raises(ValueError, match="argument x of convert"):
        convert[1,](torch.ones(256), zeros(256))
    convert[1,](torch.ones(256).pin_memory(), out := zeros(256))
    assert out.all()


def test_scattered_loads_take_longer_than_contiguous_ones():
    size = 2**18
    x, out = zeros(16 * size), zeros(size)
    with simulator.timing() as launches:
        for places in (torch.arange(size), 16 * torch.randperm(size)):
            pick[size // 128,](x, places.cuda(), out)
    contiguous, scattered = launches
    assert contiguous.instructions == scattered.instructions > 0
    assert scattered.microseconds > 1.2 * contiguous.microseconds
    assert scattered.cycles_by_line.most_common(1)[0][0].startswith("test_machine.py:")


def test_an_unknown_instruction_is_refused_by_name():
    with pytest.raises(NotImplementedError, match=r"tanh\.approx"):
        decode(".entry kernel()\n{\ntanh.approx.f32 %r1, %r2;\n}")


def test_without_a_compiler_it_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setattr(library, "BUILD", tmp_path)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(RuntimeError, match=r"g\+\+.*install it"):
        library.load.__wrapped__()
