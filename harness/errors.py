"""The errors that the command line reports in one line, with exit status 2."""

import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from thanos_gnn.harness.reporting.console import say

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


@contextmanager
def exiting_in_one_line() -> Iterator[None]:
    """Any other error is a fault of this package, and keeps its traceback."""
    try:
        yield
    except Exception as error:
        if cause := _lack_of_memory(error):
            cure = "allow it more, or lower --hidden, --batch-size or --fanouts"
            message = f"the command ran out of memory ({str(cause) or type(cause).__name__:.200}); {cure}"
        elif isinstance(error, UserError | OSError):
            message = str(error)
        elif hasattr(error, "format_message"):  # click's usage errors or typer's copies, depending on typer's version
            message = f"{error.format_message()} See thanos-gnn --help."
        else:
            raise
        say("error: " + " ".join(message.splitlines()))
        sys.exit(2)


def _lack_of_memory(error: BaseException) -> BaseException | None:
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
