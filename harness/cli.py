"""The `thanos-gnn` command."""

import sys
import warnings
from importlib.metadata import version
from pkgutil import resolve_name
from typing import Annotated

import typer

from thanos_gnn.harness.commands import COMMANDS
from thanos_gnn.harness.errors import blaming_options, exiting_in_one_line
from thanos_gnn.harness.reporting.files import one_command

app = typer.Typer(
    help="Train and measure GNNs with a learned neighbour sampler. A named data set brings its own defaults.",
    add_completion=False,
    pretty_exceptions_enable=False,
)
for name in COMMANDS:
    app.command(name.replace("_", "-"))(resolve_name(f"thanos_gnn.harness.commands.{name}:{name}"))


def _print_version(asked: bool) -> None:
    if asked:
        with blaming_options():  # a checkout that was not installed has no version
            print(f"thanos-gnn {version('thanos-gnn')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", help="Show the version and exit.", callback=_print_version)] = False,
) -> None:
    """Those that come before a command's name."""


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    with exiting_in_one_line(), one_command():
        sys.exit(app(standalone_mode=False, prog_name="thanos-gnn"))
