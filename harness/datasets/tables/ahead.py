"""Overlapping two steps of a stream."""

from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

_Item = TypeVar("_Item")


@contextmanager
def ahead(items: Iterable[_Item]) -> Iterator[Iterator[_Item]]:
    """The `items`, of which a thread makes the next while the caller works on this one. None ends them."""
    source = iter(items)

    def made() -> Iterator[_Item]:
        coming = pool.submit(next, source, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, source, None)
            yield item

    try:
        with ThreadPoolExecutor(1) as pool:
            yield made()
    finally:
        if isinstance(source, Generator):  # after an error, it may hold a file or a progress bar
            source.close()
