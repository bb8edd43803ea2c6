"""Rows from a cache on the device, and the others by way of the CPU."""

from torch import Tensor


def read_rows(host: Tensor, cache: Tensor, places: Tensor, ids: Tensor) -> Tensor:
    if not len(places):
        return host.index_select(0, ids.to(host.device)).to(ids.device)
    found = places.index_select(0, ids)
    missed = (found < 0).nonzero().flatten()
    rows = host.index_select(0, ids[missed].to(host.device)).to(ids.device)
    return cache.index_select(0, found.clamp_(min=0)).index_copy_(0, missed, rows)
