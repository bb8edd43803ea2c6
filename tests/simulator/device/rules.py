"""CUDA's rules, applied to every torch operation: which devices may mix, what waits, and where results lie."""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from tests.simulator.counts import count
from tests.simulator.device.graphs import is_capturing, wait
from tests.simulator.device.marks import is_on_gpu, is_pinned, mark_on_gpu, storages, tensors_in, thread

POISON, MOST_POISONED_BYTES = 0xA5, 2**28
"""Fresh memory is filled with this byte, so that reading it before writing shows."""

_NEED_A_VALUE = {
    *("_local_scalar_dense", "item", "is_nonzero", "equal", "allclose"),
    *("nonzero", "masked_select", "bincount", "_unique", "_unique2", "unique_dim", "unique_consecutive"),
}
_ALLOCATE = {"empty", "new_empty", "empty_like", "empty_strided", "new_empty_strided"}
_LAUNCH_NOTHING = {*_ALLOCATE, "_local_scalar_dense", "_unsafe_view", "unsafe_split", "unsafe_split_with_sizes"}
_INDEX = {"index", "index_put", "index_put_", "_index_put_impl_"}
_TAKE_ANY_DEVICES = {"set_", "_has_compatible_shallow_copy_type", "is_same_size"}
_TAKE_HOST_SCALARS = {"fill", "masked_fill", "index_fill", "floor_divide", "where"}
"""As pointwise operations do."""
_ONLY_FOR_REALS = {"mm", "bmm", "addmm", "mv", "dot"}


class Rules(TorchDispatchMode):
    def __torch_dispatch__(self, operation: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        inputs = list(tensors_in([*args, *kwargs.values()]))
        on_host = [tensor for tensor in inputs if not is_on_gpu(tensor)]
        reads_gpu, to_gpu = len(on_host) < len(inputs), thread.to_gpu
        if inputs:
            thread.last_on_gpu = reads_gpu
        elif to_gpu is None and torch._C._current_graph_task_id() != -1:
            to_gpu = thread.last_on_gpu  # autograd's own zeros lie with the gradient in hand
        if not (reads_gpu or to_gpu):
            return operation(*args, **kwargs)
        if to_gpu is None and _is_composite(operation):
            with self:  # inference mode hands these over whole
                return operation.decompose(*args, **kwargs)

        name = operation.overloadpacket.__name__
        if name == "copy_":
            to_gpu = is_on_gpu(args[0])
            _check_copy(*args)
        elif name in _INDEX:
            _check_indexing(operation, bool(on_host), *args)
        elif on_host and to_gpu is None:
            _check_host_inputs(operation, on_host, inputs[0])
        if reads_gpu and (name in _NEED_A_VALUE or (name == "repeat_interleave" and kwargs.get("output_size") is None)):
            wait(name)
        if to_gpu is False or operation.is_view:
            return operation(*args, **kwargs)
        return _run_on_gpu(operation, args, kwargs, inputs)


@cache
def _is_composite(operation: OpOverload) -> bool:
    composite = torch._C.DispatchKey.CompositeImplicitAutograd
    return operation.namespace == "aten" and operation.has_kernel_for_dispatch_key(composite)


def _mixed_devices(operation: OpOverload) -> RuntimeError:
    return RuntimeError(f"Expected all tensors to be on the same device, but found cuda:0 and cpu ({operation})")


def _check_copy(target: Tensor, source: Tensor, non_blocking: bool = False) -> None:
    pageable = not (is_pinned(target) or is_pinned(source))
    if (
        is_on_gpu(target) != is_on_gpu(source)
        and target.numel()
        and (not non_blocking or (is_capturing() and pageable))
    ):
        wait("copy between host and device")


def _check_indexing(
    operation: OpOverload, reads_host: bool, indexed: Tensor, indices: Any, values: Tensor | None = None, *_: Any
) -> None:
    indices = list(tensors_in(indices))
    if not is_on_gpu(indexed) and any(map(is_on_gpu, indices)):
        raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor (cpu)")
    by_mask = any(index.dtype == torch.bool for index in indices)
    if values is not None:
        if is_on_gpu(values) != is_on_gpu(indexed) and values.dim():
            raise _mixed_devices(operation)
        if by_mask and len(indices) == 1 and values.numel() == 1 and not is_on_gpu(values):
            return  # torch makes a masked_fill of this
    if reads_host:
        wait("index or value from the host")
    elif by_mask:
        wait("mask")


def _check_host_inputs(operation: OpOverload, on_host: list[Tensor], first: Tensor) -> None:
    """Beside inputs on the GPU, only scalars pass, in some operations, and never as the target."""
    name = operation.overloadpacket.__name__
    if operation.namespace != "aten" or name in _TAKE_ANY_DEVICES:
        return
    takes_scalars = (
        torch.Tag.pointwise in operation.tags
        or name.rstrip("_") in _TAKE_HOST_SCALARS
        or name.startswith(("_foreach", "_fused"))
    )
    writes_host = name.endswith("_") and not is_on_gpu(first)
    if not takes_scalars or writes_host or any(tensor.dim() for tensor in on_host):
        raise _mixed_devices(operation)


def _run_on_gpu(operation: OpOverload, args: Any, kwargs: dict[str, Any], inputs: list[Tensor]) -> Any:
    name, graph = operation.overloadpacket.__name__, thread.capture
    if kwargs.get("generator") is not None:
        raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
    if name in _ONLY_FOR_REALS and not inputs[-1].is_floating_point():
        raise RuntimeError(f'"{name}_cuda" not implemented for {inputs[-1].dtype}')
    if graph is not None:
        aliases = (parameter.alias_info for parameter in operation._schema.arguments)
        written = [value for value, alias in zip(args, aliases, strict=False) if alias and alias.is_write]
        graph.save(tensors_in([*written, kwargs.get("out")]))

    result = operation(*args, **kwargs)

    given = {id(storage) for tensor in inputs for storage in storages(tensor)}
    for output in tensors_in([result]):
        if output.layout != torch.strided or id(output.untyped_storage()) not in given:
            mark_on_gpu(output)
            if graph is not None:
                graph.keep_alive(output)
            if name in _ALLOCATE and 0 < output.nbytes < MOST_POISONED_BYTES:
                output.untyped_storage().fill_(POISON)  # type: ignore[attr-defined]
    if name not in _LAUNCH_NOTHING:
        count("operation", name)
        if graph is not None:
            graph.add_operation(operation, args, kwargs, result)
    return result
