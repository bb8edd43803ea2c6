"""Every command line in the README, the manual and the reports runs, in its page's order, on small synthetic data."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from tests.graphs import planted, planted_tables
from tests.launch import torchrun
from tests.logs import write_exports
from tests.manual import ROOT, SUPPORT, payments_export, support_page, thanos_gnn
from thanos_gnn.harness.datasets.cache import cached
from thanos_gnn.harness.datasets.dataset import Nodes
from thanos_gnn.harness.datasets.splits import random_split
from thanos_gnn.sampler import Graph

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("results/**/README.md"))]
PLACEHOLDERS = {"COMMAND": "train", "DIR": "runs/earlier", "NAME": "cache"}
SHORTER = {
    "bench": "--models gcn --epochs 1 --budget 0.1",
    "bench-kernels": "--scale 0.0005 --budget 0.001",
    "compare": "--epochs 1 --seeds 2",
    "experiment": "--dataset cora",
    "train": "--epochs 2",
}
"""Options that follow a command's own, unless it has them."""
RUN_ELSEWHERE = {
    "pip install .": "test_packaging.py",
    "TRITON_INTERPRET=1 thanos-gnn check": "harness/test_commands.py",
    "python -m tests.manual": "test_manual.py",
    "python -m tests.kernels.compile_triton sm_90": "kernels/test_triton_compile.py",
}


def command_lines(page):
    """Those of `sh` blocks, and those in the text, where a command with no argument is only being named."""
    text = page.read_text().replace("\\\n", "")
    pattern = r"```sh\n(.*?)```|```.*?```|`((?:thanos-gnn [\w-]+|torchrun|python|pip|make) [^`]+)`"
    found = (block.splitlines() or [inline] for block, inline in re.findall(pattern, text, re.DOTALL))
    return [shlex.split(line, comments=True) for lines in found for line in lines if line]


def shortened(arguments):
    more = iter(SHORTER.get(arguments[0], "").split())
    pairs = [pair for pair in zip(more, more, strict=True) if pair[0] not in arguments]
    return [PLACEHOLDERS.get(word, word) for word in arguments] + [word for pair in pairs for word in pair]


def run(words):
    if "thanos_gnn.harness" in words:
        start = words.index("thanos_gnn.harness") + 1
        words = words[:start] + shortened(words[start:])
    match Path(words[0]).name, words[1:]:
        case _ if shlex.join(words) in RUN_ELSEWHERE:
            pass
        case "thanos-gnn", arguments:
            thanos_gnn(*shortened(arguments))
        case "torchrun", arguments:
            torchrun(*arguments)
        case "python", arguments:
            path = os.pathsep.join([str(ROOT), *filter(None, [os.getenv("PYTHONPATH")])])
            subprocess.run([sys.executable, *arguments], env=os.environ | {"PYTHONPATH": path}, check=True)
        case "pytest", arguments:
            subprocess.run([sys.executable, "-m", "pytest", *arguments, "--collect-only", "-qq"], cwd=ROOT, check=True)
        case "make", arguments:
            subprocess.run(["make", "--dry-run", *arguments], cwd=ROOT, check=True)
        case _:
            pytest.fail(f"nothing runs {shlex.join(words)}")


def write_named_data_sets(root):
    arrays = planted()
    graph = Graph.from_edge_index(torch.from_numpy(arrays["edge_index"]))
    nodes = Nodes(arrays["x"], arrays["y"], random_split(arrays["y"], np.random.default_rng(0)))
    for key in ("cora", "squirrel", "products-shaped-1.0"):
        cached(root, key, lambda: (graph, nodes))
    (github := root / "github_musae").mkdir()
    pd.DataFrame(arrays["edge_index"].T).to_csv(github / "musae_git_edges.csv", index=False)
    pd.DataFrame({"name": "", "target": arrays["y"] % 2}).to_csv(github / "musae_git_target.csv")
    (github / "musae_git_features.json").write_text(json.dumps(dict(enumerate(arrays["y"][:, None].tolist()))))


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(command_lines, PAGES)), ids=lambda page: str(page.relative_to(ROOT)))
def test_the_commands_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_named_data_sets(Path("data"))
    payments_export()
    write_exports()
    edges = pd.read_csv(planted_tables(Path("my-graph")) / "edges.csv")
    edges.to_csv("follows.csv", index=False)
    edges[:5].to_csv("asked.csv", index=False)
    Path("examples").symlink_to(ROOT / "examples")
    thanos_gnn("train", "--dataset", "my-graph", "--epochs", "1", "--out", PLACEHOLDERS["DIR"])
    for words in command_lines(page):
        run(words)


def test_no_command_line_is_missed():
    shown = {shlex.join(words) for page in PAGES for words in command_lines(page)}
    assert shown >= RUN_ELSEWHERE.keys() | {"make peers", "thanos-gnn embed --run DIR"}
    assert all((ROOT / "tests" / name).is_file() for name in RUN_ELSEWHERE.values())
    languages = {name for page in PAGES for name in re.findall(r"^ *```(\w*)\n.*?```", page.read_text(), re.S | re.M)}
    assert languages == {"sh", "python", "csv", "text"}


def test_the_table_of_what_goes_with_what_is_the_codes():
    assert SUPPORT.read_text() == support_page(), "run `python -m tests.manual` to write the table again"
