"""Simulated time, from round figures for an H100. cpp/timing.h keeps each warp's clock and the caches.

Nothing here is fitted to the project's kernels, and figures of different commits compare only while it stays as it is.
"""

import heapq
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple, Protocol

MULTIPROCESSORS, SCHEDULERS_EACH, CYCLES_A_US = 132, 4, 1755
SECTOR_BYTES, DRAM_BYTES_A_US, L2_BYTES_A_US, ATOMICS_A_US = 32, 2.6e6, 4.5e6, 6e4
PROGRAMS_A_US, LAUNCH_US = 1700, 1.5
MOST_PROGRAMS, MOST_WARPS, REGISTERS_A_LANE = 32, 64, 512
"""What a multiprocessor holds, and the registers that one of its schedulers has for each lane."""
SHARED_BYTES, RESERVED_SHARED_BYTES = 233_472, 1024


class Cost(NamedTuple):
    issue_tenths: int
    """Of a scheduler's cycle."""
    latency: int
    """Cycles until the result is ready."""


class Totals(Protocol):
    """Over all the warps of a launch."""

    instructions: int
    issue_tenths: int
    l2_sectors: int
    dram_sectors: int
    atomics: int


@dataclass
class Timing:
    """Of one launch."""

    kernel: str
    instructions: int
    """A warp's instruction counts once."""
    bounds: dict[str, float]
    """The microseconds that each resource alone would need."""
    cycles_by_line: Counter[str]
    """What the warps spent at each line of source, waiting included."""

    @property
    def microseconds(self) -> float:
        return LAUNCH_US + sum(bound**2 for bound in self.bounds.values()) ** 0.5


def instruction_cost(op: str, result_type: str, source_type: str) -> Cost:
    """An access to global memory also waits for its sectors."""
    wide = result_type.endswith("64")
    if op in ("mov", "pack", "unpack", "nop") or (op == "cvt" and "f" not in result_type + source_type):
        return Cost(3, 1)
    if op in ("div", "rem"):
        integers = Cost(900, 300) if wide else Cost(300, 110)
        return {"f32": Cost(100, 40), "f64": Cost(300, 130)}.get(result_type, integers)
    if op in ("cvt", "ex2", "lg2", "rcp", "sqrt", "rsqrt", "sin", "cos", "popc", "clz", "brev", "bfind"):
        return Cost(50, 20)
    if op in ("shfl", "redux", "vote", "ld", "st", "atom", "ldmatrix", "stmatrix", "bar"):
        return Cost(30, 25)
    if op == "bra":
        return Cost(15, 12)
    if result_type == "f64":
        return Cost(20, 10)
    if wide:
        return Cost(45, 14) if op in ("mul", "mad", "mulhi") else Cost(22, 8)
    return Cost(11, 5)


def resident_programs(registers: int, warps: int, shared_bytes: int) -> int:
    """How many programs a multiprocessor holds. A thread gets its registers in eights."""
    allocated = -(-registers // 8) * 8
    most_warps = min(MOST_WARPS, SCHEDULERS_EACH * (REGISTERS_A_LANE // allocated))
    return max(min(MOST_PROGRAMS, most_warps // warps, SHARED_BYTES // (shared_bytes + RESERVED_SHARED_BYTES)), 1)


def bounds(totals: Totals, cycles_by_program: list[float], resident: int) -> dict[str, float]:
    programs = len(cycles_by_program)
    ends = [0.0] * min(MULTIPROCESSORS * resident, programs)
    for cycles in cycles_by_program:  # each starts in the first place that comes free
        heapq.heapreplace(ends, ends[0] + cycles)
    return {
        "latency": max(ends) / CYCLES_A_US,
        "issue": totals.issue_tenths / 10 / (SCHEDULERS_EACH * min(MULTIPROCESSORS, programs)) / CYCLES_A_US,
        "memory": max(
            SECTOR_BYTES * totals.l2_sectors / L2_BYTES_A_US,
            SECTOR_BYTES * totals.dram_sectors / DRAM_BYTES_A_US,
            totals.atomics / ATOMICS_A_US,
        ),
        "programs": programs / PROGRAMS_A_US,
    }
