"""The error that the command line reports in one line, with exit status 2."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

_NO_MEMORY = re.compile(
    "allocate memory|out of memory|bad_alloc|size calculation overflowed|failed to map segment|start new thread", re.I
)


class UserError(ValueError):
    """A mistake in a user's options or files. Its message is one line that names the cause and the cure."""


@contextmanager
def blaming_options() -> Iterator[None]:
    """Report the library's refusal of an argument as the user's mistake, since the value was theirs."""
    try:
        yield
    except (ValueError, ModuleNotFoundError) as error:
        raise UserError(str(error)) from None


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """`error`, the one that was being handled when it was raised, and so on."""
    while error is not None:
        yield error
        error = error.__context__


def lack_of_memory(error: BaseException) -> BaseException | None:
    """The first cause of `error` that is one, even if a reader took it for a damaged file. Most have no class."""
    for cause in reversed([*causes(error)]):
        is_vague = isinstance(cause, RuntimeError | OSError | ImportError)
        if isinstance(cause, MemoryError) or (is_vague and _NO_MEMORY.search(str(cause))):
            return cause
    return None


def look_up(kind: str, name: str, table: Mapping[str, Any]) -> Any:
    if name not in table:
        raise UserError(f"there is no {kind} {name!r}; choose one of {', '.join(table)}")
    return table[name]
