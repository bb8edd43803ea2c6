import re
import runpy
from pathlib import Path

import pytest

from tests.launch import torchrun

EXAMPLES = Path(__file__).parents[1] / "examples"


def assert_learned(output):
    """Features alone classify about half of the nodes, and a policy that never moved has entropy 1."""
    epochs = [tuple(map(float, pair)) for pair in re.findall(r"accuracy (\S+)  entropy (\S+)", output)]
    assert len(epochs) == 15, output
    assert epochs[-1][0] > 0.85 and epochs[-1][1] < epochs[0][1] < 1, output


@pytest.mark.filterwarnings("error::thanos_gnn.sampler.StepSizeWarning")
@pytest.mark.parametrize("name", ["plain.py", "cuda_graph.py", "pyg.py"])
def test_example_learns(name, monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    assert_learned(capsys.readouterr().out)


def test_torchrun_example_learns():
    assert_learned(torchrun(EXAMPLES / "distributed.py"))
