"""A simulated GPU, which runs the PTX of Triton's compiled kernels on the CPU. See docs/simulator.md."""

from tests.simulator.counts import Counts, counting
from tests.simulator.device import mark_on_gpu
from tests.simulator.findings import take_findings
from tests.simulator.machine import Fault, after_first_load, timing, unchecked
from tests.simulator.session import is_simulated, simulated_gpu
from tests.simulator.timing_model import Timing

__all__ = [
    "Counts",
    "Fault",
    "Timing",
    "after_first_load",
    "counting",
    "is_simulated",
    "mark_on_gpu",
    "simulated_gpu",
    "take_findings",
    "timing",
    "unchecked",
]
