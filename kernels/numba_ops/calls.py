"""Calls from one kernel to another by its address.

Numba links what a function calls by name into it, and optimises it all again, several times over for a parallel
loop. A kernel that is called by address is compiled once, and only if it is needed.
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

FAILED = -(2**40)
"""What a call gives for an exception. A sum of results that includes it is still negative."""

_INT = ir.IntType(64)
TASK = (types.int64,) * 2
"""The arguments of a task: the address of its job, and which part of it to run."""
FORK = (types.int64,) * 3
"""Those of a fork: the addresses of a task and its job, and the number of parts."""


def address_of(function: Any, kinds: tuple[Any, ...]) -> int:
    """Compile `function` for arguments of these types, or load it from the cache."""
    function.compile(kinds)
    compiled = function.overloads[kinds]
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


def _call(context: Any, builder: Any, address: Any, kinds: Sequence[Any], values: Sequence[Any]) -> Any:
    """The function returns an int64, or None, which counts as 0."""
    function = builder.inttoptr(address, context.call_conv.get_function_type(types.int64, kinds).as_pointer())
    status, result = context.call_conv.call_function(builder, function, types.int64, kinds, values)
    return builder.select(status.is_error, _INT(FAILED), result)


def _task(context: Any, module: Any, job_type: Any, kinds: Sequence[Any]) -> Any:
    """A function that runs one part of a job, and adds the result to the job's total."""
    task = ir.Function(module, context.call_conv.get_function_type(types.int64, TASK), module.get_unique_name("task"))
    task.linkage = "internal"
    builder = ir.IRBuilder(task.append_basic_block())
    address, part = context.call_conv.decode_arguments(builder, TASK, task)
    job = builder.inttoptr(address, job_type.as_pointer())
    total, *fields = (cgutils.gep_inbounds(builder, job, 0, i) for i in range(4))
    kernel, parts, args = map(builder.load, fields)
    values = part, parts, *cgutils.unpack_tuple(builder, args, len(kinds))
    result = _call(context, builder, kernel, (types.int64, types.int64, *kinds), values)
    builder.atomic_rmw("add", total, result, "seq_cst")  # which also completes the part's streaming stores
    context.call_conv.return_value(builder, result)
    return task


@intrinsic
def run_task(_: Any, task: Any, job: Any, part: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return _call(context, builder, values[0], TASK, values[1:])

    return types.int64(types.int64, *TASK), generate


@intrinsic
def in_parts(_: Any, fork: Any, kernel: Any, parts: Any, args: Any) -> Any:
    """The sum of `kernel(part, parts, *args)` over all parts. `fork` gives each a thread, if there are several.

    `kernel` must have been compiled for just the types of `args`.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        fork, kernel, parts, args = values
        fields = cgutils.make_anonymous_struct(builder, [_INT(0), kernel, parts, args])
        job = cgutils.alloca_once(builder, fields.type)
        builder.store(fields, job)
        task = _task(context, builder.module, fields.type, tuple(signature.args[-1]))
        task.attributes.add("noinline")
        addresses = builder.ptrtoint(task, _INT), builder.ptrtoint(job, _INT)
        with builder.if_else(builder.icmp_signed("==", parts, _INT(1))) as (alone, together):
            with alone:
                _call(context, builder, addresses[0], TASK, (addresses[1], _INT(0)))
            with together:
                _call(context, builder, fork, FORK, (*addresses, parts))
        return builder.load(cgutils.gep_inbounds(builder, job, 0, 0))

    return types.int64(types.int64, types.int64, types.int64, args), generate
