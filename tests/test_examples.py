import re
import runpy
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.launch import torchrun

EXAMPLES = Path(__file__).parents[1] / "examples"


def assert_learned(output):
    """Features alone classify about half of the nodes, and a policy that never moved has entropy 1."""
    epochs = [tuple(map(float, pair)) for pair in re.findall(r"accuracy (\S+)  entropy (\S+)", output)]
    assert len(epochs) == 15, output
    assert epochs[-1][0] > 0.85 and epochs[-1][1] < epochs[0][1] < 1, output


@pytest.fixture
def run(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    monkeypatch.syspath_prepend(EXAMPLES)
    return run


@pytest.mark.filterwarnings("error::thanos_gnn.sampler.StepSizeWarning")
@pytest.mark.parametrize("name", ["plain.py", "cuda_graph.py", "pyg.py", "pyg_history.py", "typed.py"])
def test_example_learns(name, run):
    assert_learned(run(name))


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize("name", ["cuda_graph.py", "pyg.py", "typed.py"])
def test_example_learns_on_a_gpu(name, run):
    assert_learned(run(name))


def test_four_stock_layers_learn_from_one_hop(run):
    assert float(run("pyg_deep.py").split()[-1]) > 0.95


def test_the_recommender_follows_a_change_of_taste(run):
    """Knowing each user's favourite class of the moment would give 0.84."""
    assert 0.75 < float(run("recommender.py").split()[-1]) < 0.87


def test_related_tables_tell_who_ordered_something_fragile_lately(run):
    assert float(run("related_tables.py").split()[-1]) > 0.95


def test_link_prediction_on_cora_is_as_good_as_on_pygs_loader(run, data_root):
    """`make test-sparse` runs this where PyG's loader can draw."""
    ours = float(run("link_prediction.py", data_root).split()[-1])
    assert ours > 0.9
    if find_spec("pyg_lib"):
        assert ours >= float(run("link_prediction.py", data_root, "--pyg").split()[-1]) - 0.01


def test_torchrun_example_learns():
    assert_learned(torchrun(EXAMPLES / "distributed.py"))
