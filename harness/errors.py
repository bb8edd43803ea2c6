"""The error that the command line reports in one line, with exit status 2."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any


class UserError(ValueError):
    """A mistake in a user's options or files. Its message is one line that names the cause and the cure."""


@contextmanager
def blaming_options() -> Iterator[None]:
    """Report the library's refusal of an argument as the user's mistake, since the value was theirs."""
    try:
        yield
    except (ValueError, ModuleNotFoundError) as error:
        raise UserError(str(error)) from None


def look_up(kind: str, name: str, table: Mapping[str, Any]) -> Any:
    if name not in table:
        raise UserError(f"there is no {kind} {name!r}; choose one of {', '.join(table)}")
    return table[name]
