"""The three public functions' arguments, and the choice of a back end."""

import doctest
import importlib
import inspect

import numpy as np
import pytest
import torch

from thanos_gnn.kernels import backend as interface
from thanos_gnn.kernels import depround, exp3m_probabilities, torch_ops, types, update_weights
from thanos_gnn.kernels.backend import OPERATIONS, Backend, get_backend

CPU, NAN, INF = torch.device("cpu"), float("nan"), float("inf")


def test_a_bandit_finds_its_best_arms(backend, device):
    log_weights, indptr = torch.zeros(10, device=device), [0, 5, 10]
    payoff = torch.tensor([1.0, 0, 0, 1, 0, 0, 1, 1, 0, 0], device=device)
    for step in range(12):
        probs, capped = exp3m_probabilities(log_weights, indptr, 2, 0.2, backend)
        arms = depround(probs, indptr, seed=step, backend=backend).nonzero()[:, 0]
        update_weights(log_weights, arms, payoff[arms], probs[arms], capped[arms], 0.3, backend)
    assert torch.equal(probs > 0.5, payoff == 1)


def test_any_form_of_input_gives_the_same_result(backend, device):
    values = torch.tensor([0.0, 1, 2, 3, 0.5], device=device)
    expected, _ = exp3m_probabilities(values, torch.tensor([0, 3, 5]), 2, 0.2, backend)
    forms = [
        values.double(),
        values.half(),
        values.repeat_interleave(2)[::2],
        values.clone().requires_grad_(),
    ]
    if device == CPU:
        forms += [values.tolist(), values.flip(0).numpy()[::-1]]
    offsets = [[0, 3, 5], np.array([0, 3, 5], np.int16), torch.tensor([0, 9, 3, 9, 5]).int()[::2]]
    for form, indptr in zip(forms, offsets * 2, strict=False):
        probs, _ = exp3m_probabilities(form, indptr, 2, 0.2, backend)
        assert torch.equal(probs, expected) and not probs.requires_grad


def test_a_huge_k_takes_every_arm(backend, device):
    probs, capped = exp3m_probabilities(torch.arange(3.0, device=device), [0, 3], 2**70, 0.2, backend)
    assert probs.tolist() == [1, 1, 1] and capped.all()


def test_update_is_in_place_on_a_strided_view(backend, device):
    table = torch.zeros(3, 2, device=device)
    update_weights(table[:, 1], [2, 0, 1], [1, 3, NAN], [0.5, 1, 0.5], [False, True, False], 2, backend)
    assert table.tolist() == [[0, 0], [0, 0], [0, 4]]


def test_seeds(backend, device):
    def chosen(seed):
        return depround(torch.full((64,), 0.5, device=device), [0, 64], seed, backend=backend).tolist()

    assert chosen(1) == chosen(1) != chosen(2)
    assert chosen(1) == depround(torch.full((64,), 0.5), [0, 64], 1, backend="torch").tolist()
    with torch.random.fork_rng():
        torch.manual_seed(0)
        first, second = chosen(None), chosen(None)
        torch.manual_seed(0)
        assert chosen(None) == first != second


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"log_weights": [0, NAN, 0]}, ValueError, "log_weights.*nan at position 1"),
        ({"log_weights": [0, 0, INF]}, ValueError, "log_weights.*inf at position 2"),
        ({"log_weights": [[0.0, 0, 0]]}, ValueError, "log_weights must have shape"),
        ({"log_weights": "abc"}, TypeError, "log_weights"),
        ({"indptr": [0, 2]}, ValueError, "indptr must run from 0 to 3"),
        ({"indptr": [1, 3]}, ValueError, "indptr must run from 0 to 3"),
        ({"indptr": [0, 4, 3]}, ValueError, "indptr must never decrease"),
        ({"indptr": []}, ValueError, "indptr"),
        ({"indptr": [0.0, 3.0]}, TypeError, "indptr must hold integers"),
        ({"k": 0}, ValueError, "k must be at least 1"),
        ({"k": 1.5}, TypeError, "k must be an integer"),
        ({"gamma": -0.1}, ValueError, "gamma"),
        ({"gamma": 1.1}, ValueError, "gamma"),
        ({"gamma": NAN}, ValueError, "gamma"),
        ({"backend": "cuda"}, ValueError, "backend.*'cuda'"),
    ],
)
def test_probabilities_refuse(change, error, message):
    with pytest.raises(error, match=message):
        exp3m_probabilities(**{"log_weights": [0.0, 1, 2], "indptr": [0, 3], "k": 2, "gamma": 0.1} | change)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"probs": [0.5, 0.9]}, ValueError, "sum to a whole number"),
        ({"indptr": [0, 1, 2]}, ValueError, "sum to a whole number"),
        ({"probs": [1.5, -0.5]}, ValueError, r"probs must lie in \[0, 1\]; got 1.5"),
        ({"probs": [NAN, 1]}, ValueError, "probs.*nan"),
        ({"uniforms": [0.5, 1]}, ValueError, "uniforms must lie"),
        ({"uniforms": [0.5]}, ValueError, "uniforms must have shape"),
        ({"uniforms": [0.5, 0.5], "seed": 0}, ValueError, "not both"),
        ({"seed": -1}, ValueError, "seed"),
        ({"seed": 0.5}, TypeError, "seed"),
    ],
)
def test_depround_refuses(change, error, message):
    with pytest.raises(error, match=message):
        depround(**{"probs": [0.5, 0.5], "indptr": [0, 2]} | change)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"log_weights": torch.zeros(3).double()}, TypeError, "log_weights"),
        ({"log_weights": [0.0, 0, 0]}, TypeError, "log_weights"),
        ({"arms": [0, 3]}, ValueError, "arms.*got 3"),
        ({"arms": [-1, 0]}, ValueError, "arms.*got -1"),
        ({"arms": [1, 1]}, ValueError, "distinct; got 1"),
        ({"arms": [0.5, 1]}, TypeError, "arms.*0.5"),
        ({"rewards": [1]}, ValueError, "rewards must have shape"),
        ({"probs": [0.5, 0]}, ValueError, "probs must lie"),
        ({"capped": [False]}, ValueError, "capped must have shape"),
        ({"eta": 0}, ValueError, "eta"),
        ({"eta": INF}, ValueError, "eta"),
    ],
)
def test_update_refuses_and_changes_nothing(change, error, message):
    valid = {"arms": [0, 2], "rewards": [1, 1], "probs": [0.5, 0.5], "capped": [False, False], "eta": 0.1}
    log_weights = torch.zeros(3)
    with pytest.raises(error, match=message):
        update_weights(**{"log_weights": log_weights} | valid | change)
    assert not log_weights.any()


def test_the_worked_example_of_the_records():
    failed, attempted = doctest.testmod(types)
    assert attempted > 0 and not failed


def test_a_back_end_has_the_whole_interface(ops, backend):
    assert backend == ops.NAME
    for name in OPERATIONS:
        parameters = list(inspect.signature(getattr(Backend, name)).parameters)[1:]
        assert list(inspect.signature(getattr(ops, name)).parameters) == parameters


@pytest.mark.parametrize(("name", "inherited"), [("numba", ["read_rows"]), ("triton", ["gather"])])
def test_a_back_end_overrides_all_of_torchs_operations_that_it_can_speed_up(name, inherited):
    """One that is left out by mistake would still be right, and only slow."""
    ops = importlib.import_module(f"thanos_gnn.kernels.{name}_ops")
    assert [each for each in OPERATIONS if getattr(ops, each) is getattr(torch_ops, each)] == inherited


@pytest.mark.parametrize(("kind", "expected"), [("cpu", "numba"), ("cuda", "triton"), ("xpu", "torch")])
def test_auto_follows_the_device(kind, expected):
    assert expected == get_backend("auto", torch.device(kind)).NAME


@pytest.mark.parametrize(("kind", "compiler"), [("cpu", "numba"), ("cuda", "triton")])
def test_only_auto_falls_back_without_a_compiler(monkeypatch, kind, compiler):
    monkeypatch.setattr(interface, "_installed", lambda package: package != compiler)
    with pytest.warns(UserWarning, match=f"needs the package {compiler}"):
        assert get_backend("auto", torch.device(kind)).NAME == "torch"
    with pytest.raises(ValueError, match=f"needs the package {compiler}"):
        get_backend(compiler, torch.device(kind))


def test_beside_an_older_triton_auto_takes_torch_and_says_why(monkeypatch):
    monkeypatch.setattr("triton.__version__", "3.3.1")
    with pytest.warns(UserWarning, match=r"needs Triton 3\.6 or later.*this is 3\.3\.1"):
        assert get_backend("auto", torch.device("cuda")).NAME == "torch"
    with pytest.raises(ValueError, match=r"this is 3\.3\.1"):
        get_backend("triton", torch.device("cuda"))


def test_a_named_back_end_refuses_the_wrong_device():
    with pytest.raises(ValueError, match="needs a GPU"):
        get_backend("triton", CPU)
    with pytest.raises(ValueError, match="runs on the CPU"):
        get_backend("numba", torch.device("cuda"))
