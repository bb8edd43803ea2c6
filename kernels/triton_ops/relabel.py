"""Number the new nodes of a hop in order of first appearance, without a sort."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from thanos_gnn.kernels.triton_ops.launch import kernel, launch

CLAIM, RANK, NUMBER = tl.constexpr(1), tl.constexpr(2), tl.constexpr(4)


@kernel()
def relabel_kernel(
    ids: tl.tensor,
    table: tl.tensor,
    owners: tl.tensor,
    ranks: tl.tensor,
    counts: tl.tensor,
    ends: tl.tensor,
    numbers: tl.tensor,
    new_ids: tl.tensor,
    count: tl.int32,
    base: tl.int32,
    steps: tl.int32,
    SIZE: tl.constexpr,
) -> None:
    """A program owns SIZE positions of `ids`, and runs the steps whose bits are set in `steps`.

    Every program must finish a step before any starts the next. `counts` has one entry a program, and
    `ends` is its running sum.
    """
    position = tl.program_id(0) * SIZE + tl.arange(0, SIZE)  # 32 bits, like the table's entries
    live = position < count
    claim = base + position
    if steps & CLAIM != 0:
        node = tl.load(ids + position, live, -1)
        # The earliest position wins in any order. A node that has a number keeps it, as that is below base.
        tl.atomic_min(table + node, claim, node >= 0, sem="relaxed")
    tl.debug_barrier()
    if steps & RANK != 0:
        node = tl.load(ids + position, live, -1)
        owner = tl.load(table + node, node >= 0, -1)
        won = (owner == claim).to(tl.int32)
        tl.store(owners + position, owner, live)
        tl.store(ranks + position, tl.cumsum(won, 0) - 1, live)
        tl.store(counts + tl.program_id(0), tl.sum(won))
    tl.debug_barrier()
    if steps & NUMBER != 0:
        owner = tl.load(owners + position, live, -1)
        new = owner >= base
        program = (owner - base) // SIZE
        rank = tl.load(ends + program - 1, new & (program > 0), 0) + tl.load(ranks + (owner - base), new, 0)
        tl.store(numbers + position, tl.where(new, base + rank, owner).to(tl.int64), live)
        node = tl.load(ids + position, live, -1)
        tl.store(table + node, base + rank, owner == claim)
        tl.store(new_ids + rank, node, owner == claim)
        tl.store(new_ids + position, -1, live & (position >= tl.load(ends + tl.num_programs(0) - 1)))


def relabel(ids: Tensor, table: Tensor, base: int, static: bool) -> tuple[Tensor, Tensor]:
    numbers, new_ids = torch.empty_like(ids), torch.empty_like(ids)
    if len(ids) == 0:
        return numbers, new_ids
    size = 4096
    programs = triton.cdiv(len(ids), size)
    owners, ranks, counts = table.new_empty(len(ids)), table.new_empty(len(ids)), table.new_empty(programs)

    def run(steps: tl.constexpr, ends: Tensor) -> None:
        args = ids, table, owners, ranks, counts, ends, numbers, new_ids, len(ids), base, steps.value
        launch(relabel_kernel, (programs,), *args, SIZE=size, num_warps=16)

    ends = counts
    if programs == 1:  # its barriers order the steps, so a small hop costs one launch
        run(CLAIM | RANK | NUMBER, ends)
    else:
        run(CLAIM, ends)
        run(RANK, ends)
        ends = counts.cumsum(0, dtype=torch.int32)
        run(NUMBER, ends)
    return numbers, new_ids if static else new_ids[: int(ends[-1])]
