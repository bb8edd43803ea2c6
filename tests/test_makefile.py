import subprocess
from pathlib import Path

import pytest


@pytest.mark.parametrize(("failing", "status"), [("check", 2), ("nothing", 0)])
def test_every_part_of_make_gpu_runs_and_one_failure_fails_the_whole(failing, status, tmp_path):
    (python := tmp_path / "python").write_text(f'#!/bin/sh\necho "ran $3"\ntest "$3" != {failing}\n')
    python.chmod(0o755)
    command = ["make", "--silent", "gpu", "DEVICE=cpu", f"PYTHON={python}"]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    parts = ["check", *["-q"] * 4, "bench-kernels", "bench-sampling", "bench", "bench-scaling"]
    assert (done.returncode, done.stdout.splitlines()) == (status, [f"ran {part}" for part in parts])
