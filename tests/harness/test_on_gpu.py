"""The commands from start to end on the Triton kernels."""

import json

import pandas as pd
import pytest
import torch

from tests.simulator import is_simulated

pytestmark = [pytest.mark.gpu, pytest.mark.slow]


def test_training_on_cora_scores_as_on_the_cpu(command, data_root, tmp_path):
    def score(device):
        options = "--dataset", "cora", "--data-root", data_root, "--sampler", "thanos", "--epochs", 8
        status, _, errors = command("train", *options, "--device", device, "--out", tmp_path / device)
        assert status == 0, errors
        return json.loads((tmp_path / device / "metrics.json").read_text())["test_score"]

    on_gpu = score("cuda")
    assert on_gpu > 0.7 and on_gpu == pytest.approx(score("cpu"), abs=0.03)


def test_bench_runs_its_workers_on_the_gpu_and_names_it(command, small_graph, tmp_path):
    options = "--dataset", small_graph, "--models", "gat", "--samplers", "thanos", "--epochs", 1
    status, _, errors = command("bench", *options, "--device", "cuda", "--out", tmp_path)
    assert status == 0, errors
    (row,) = pd.read_csv(tmp_path / "efficiency.csv").itertuples()
    assert (row.status, row.backend, row.device, row.cuda_graph) == ("ok", "triton", "cuda:0", True)
    gpu = json.loads((tmp_path / "environment.json").read_text())["gpu"]
    assert gpu == torch.cuda.get_device_name() and ("simulated" in gpu) == is_simulated()
