"""What the first batch and the first update cost while Numba's cache is empty."""

import os
import time
from functools import cache

import torch

from thanos_gnn.harness.benchmarks.workloads import WORKLOADS

FIRST_BATCH, FIRST_UPDATE = "compiling for the first uniform batch", "compiling for the first update"
NODES, DEGREE, FEATURES = 20_000, 20, 100
"""A random graph on which every kernel takes the path that it takes on a large one, and almost no time."""


def cpu_seconds(empty_cache: str, task: str) -> dict[str, float]:
    return {"seconds": _cold_start(empty_cache)[task]}


@cache
def _cold_start(empty_cache: str) -> dict[str, float]:
    """CPU seconds until a uniform loader's first batch, and until a learning one has then made its first update.

    It must run in a process that has not imported Numba.
    """
    os.environ["NUMBA_CACHE_DIR"] = empty_cache
    from torch_geometric.data import Data

    from thanos_gnn.sampler.loader import ThanosLoader

    torch.manual_seed(0)
    edge_index, labels = torch.randint(NODES, (2, DEGREE * NODES)), torch.zeros(NODES, dtype=torch.int64)
    data, (batch_size, fanouts) = Data(torch.rand(NODES, FEATURES), edge_index, y=labels), WORKLOADS["paper"]
    start = time.process_time()
    next(iter(ThanosLoader(data, fanouts, batch_size=batch_size, policy="uniform")))
    first_batch = time.process_time() - start
    loader = ThanosLoader(data, fanouts, batch_size=batch_size, policy="thanos")
    loader.update(next(iter(loader)))
    return {FIRST_BATCH: first_batch, FIRST_UPDATE: time.process_time() - start}
