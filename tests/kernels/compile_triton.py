"""Compile what the Triton launchers launch, for a GPU that need not be there.

    python -m tests.kernels.compile_triton sm_90 sm_80

prints one JSON line for each binary. The launchers run as usual, on CPU tensors, and Triton binds and
specialises their arguments as usual; only the launch itself is left out. TRITON_INTERPRET must not be set.
"""

import json
import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from tests.simulator.driver import resources
from thanos_gnn.kernels import triton_ops as ops
from thanos_gnn.kernels.triton_ops.launch import registers
from thanos_gnn.kernels.types import (
    Adjacency,
    Askers,
    Clock,
    Counters,
    Feedback,
    Hop,
    Messages,
    Part,
    Request,
    Routes,
    Weights,
)

TARGETS = {
    "sm_80": GPUTarget("cuda", 80, 32),
    "sm_90": GPUTarget("cuda", 90, 32),
    "gfx942": GPUTarget("hip", "gfx942", 64),
}


def call_every_launcher(size, offset):
    """`size` stands for every number that changes from batch to batch, and tensors start at `offset`."""

    def vector(dtype, length=size):
        return torch.zeros(length + offset, dtype=dtype)[offset:]

    ids, narrow_ids, values = vector(torch.int64), vector(torch.int32), vector(torch.float32)
    indptr, scalar = vector(torch.int64, size + 1), vector(torch.int64, 1)
    weights = Weights(values, values, ids, scalar, vector(torch.float64))

    ops.exp3m_probabilities(values, indptr, size, 0.4)
    ops.depround(values, indptr, ops.uniforms(scalar, size))
    ops.update_weights(values, ids, values, values, vector(torch.bool), 0.01)
    ops.summarize(indptr, weights)
    for clock in (None, Clock(scalar, size, scalar)):
        ops.update_policy(indptr, weights, Feedback(ids, indptr, ids, values, values), 0.01, 1.0, scalar, clock)
    for width, weight in ((100, None), (256, values)):
        messages = Messages(torch.zeros(size, width), indptr, ids, weight, size == 1)
        feedback = Feedback(ids, indptr, ids, values, values)
        ops.update_policy(indptr, weights, feedback, 0.01, 1.0, scalar, Clock(scalar, size, scalar), messages)
    ops.split_types(ids, indptr, [[size, 0]])
    ops.split_edges(ids, ids, ids, [Part(0, size, 0, size, 0, 0)] * size)
    for policy, fanout, indices, *eligible in (
        (weights, size, narrow_ids),
        (weights, min(size, 3), ids, (ids, ids)),
        (None, size, ids),
        (None, -1, narrow_ids, (ids, ids), ids),
        (None, size, ids, (ids, ids), ids, ids, Askers(ids, ids, ids)),
        (weights, size, narrow_ids, None, None, None, Askers(ids, ids, ids)),
    ):
        ops.draw(indptr, indices, policy, 0.4, Hop(ids, indptr, size, fanout, size, size, *eligible), scalar)
    routes = Routes(ids, torch.zeros(2, size % 5 + 1, size % 3 + 1, 3, dtype=torch.int64), (4, 4))
    for policy, sizes, fanouts, indices, until, excluded, routed in (
        (weights, (size,), (min(size, 3), 2), narrow_ids, None, None, None),
        (None, (size, 0), (min(size, 9), -1), narrow_ids, None, None, None),
        (weights, (0, size), (2, -1), ids, ids, None, None),
        (weights, (size,), (2, -1), narrow_ids, None, None, routes),
        (weights, (size,), (2,), narrow_ids, None, ids, None),
        (weights, (size, 1), (2, -1), narrow_ids, ids, ids, routes),
    ):
        graph, static = Adjacency(indptr, indices, 10, ids, until, until), -1 not in fanouts and size > 1
        request = Request(ids, sizes, fanouts, static, until is not None, until, excluded, routed)
        request = request._replace(since=None if excluded is None else until)
        ops.expand(graph, policy, 0.4, request, Counters(scalar, scalar), {})
    shared = Adjacency(indptr, narrow_ids, 10, ids, times=ids, tickets=narrow_ids)
    for request in (Request(ids, (size,), (2,)), Request(ids, (size,), (2,), False, True, ids, ids, routes, ids)):
        ops.expand(shared, None, 0.4, request, Counters(scalar, scalar), {})
    ops.thanos_reward(torch.zeros(size, 100), indptr, ids, None, normalized=True)
    rows = torch.zeros(size, 100)
    ops.read_rows(rows, rows, narrow_ids, ids)
    for heads, width, sources in ((1, 7, ids), (1, 256, narrow_ids), (3, 100, ids)):
        x, weight = torch.zeros(size, heads, width), torch.zeros(size, heads)
        ops.thanos_reward(x.flatten(1), indptr, ids, values, normalized=size == 1)
        ops.aggregate(x, indptr, sources, weight)
        ops.aggregate_grad_x(x, indptr, sources, weight, size)
        ops.aggregate_grad_weight(x, indptr, sources, x)


def main(gpus):
    run, seen = JITFunction.run, set()

    def compile_only(function, *args, grid, warmup, **constants):
        binary = run(function, *args, grid=grid, warmup=True, **constants)
        if binary.hash not in seen:
            seen.add(binary.hash)
            report = {"gpu": gpu, "kernel": binary.name, "batch": batch, "constants": constants}
            report |= {"bytes": len(binary.kernel), "shared_bytes": binary.metadata.shared}
            print(
                json.dumps(report | (resources(binary.kernel)._asdict() if TARGETS[gpu].backend == "cuda" else {})),
                flush=True,
            )

    JITFunction.run = compile_only
    torch.Tensor.new_empty = torch.Tensor.new_zeros  # no kernel runs to write the counts that `expand` reads
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_target=lambda: TARGETS[gpu], get_current_device=lambda: gpu, get_current_stream=lambda _: 0
        )
    )
    for gpu in gpus:  # noqa: B007
        registers.cache_clear()
        for batch, (size, offset) in enumerate([(37, 0), (1, 1), (16, 3), (8192, 0)]):  # noqa: B007
            call_every_launcher(size, offset)


if __name__ == "__main__":
    main(sys.argv[1:])
