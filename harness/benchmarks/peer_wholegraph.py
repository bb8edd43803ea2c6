"""WholeGraph's adapter for `peers.py`. It has no sampler for a CPU."""

from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from typing import Any

import pylibwholegraph.torch as wholegraph
from pylibwholegraph.binding import wholememory_binding as binding
from pylibwholegraph.torch import graph_ops, utils, wholegraph_env
from torch import Tensor

from thanos_gnn.harness.benchmarks.peers import Draw, Files, hop_by_hop, load


def one_hop_operators(files: Files, fanouts: list[int], policy: str, form: str) -> Draw:
    """`form` is the type of ids. Its own call for several hops would expand every node again at each."""
    _start()
    graph = wholegraph.GraphStructure()
    graph.set_csr_graph(_viewed(load(files, "indptr", "int64")), _viewed(load(files, "indices", form)))
    sample = graph.unweighted_sample_without_replacement_one_hop
    if policy == "weighted":
        graph.set_edge_attribute("w", _viewed(load(files, "weights")))
        sample = partial(graph.weighted_sample_without_replacement_one_hop, "w")

    def hop(frontier: Tensor, nodes: Tensor, fanout: int) -> tuple[Tensor, Tensor, Tensor]:
        offsets, drawn = sample(frontier, fanout)
        nodes, sources = graph_ops.append_unique(nodes, drawn, need_neighbor_raw_to_unique=True)
        return nodes, offsets, sources

    return hop_by_hop(fanouts, hop)


@cache
def _start() -> None:
    """As the only rank. Unless its torch extension has been built, it allocates through slower calls to Python."""
    with suppress(ModuleNotFoundError):
        wholegraph_env.torch_cpp_ext_lib = import_module("pylibwholegraph_torch_ext")
        wholegraph_env.torch_cpp_ext_loaded = True
    wholegraph.init(0, 1, 0, 1, "warn")


def _viewed(tensor: Tensor) -> Any:
    """A view needs no communicator. It does not own its memory, which the cache of `load` keeps alive."""
    layout = binding.PyWholeMemoryTensorDescription()
    layout.set_dtype(utils.torch_dtype_to_wholememory_dtype(tensor.dtype))
    layout.set_shape(tuple(tensor.shape))
    layout.set_stride(tensor.stride())
    layout.set_storage_offset(0)
    return wholegraph.WholeMemoryTensor(binding.make_tensor_as_wholememory(layout, tensor.data_ptr()))
