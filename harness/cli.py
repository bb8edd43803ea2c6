"""The `thanos-gnn` command."""

import sys
import warnings
from pkgutil import resolve_name

import typer

from thanos_gnn.harness.commands import COMMANDS
from thanos_gnn.harness.errors import exiting_in_one_line
from thanos_gnn.harness.reporting.files import one_command

app = typer.Typer(
    help="Train and measure GNNs with a learned neighbour sampler. A named data set brings its own defaults.",
    add_completion=False,
    pretty_exceptions_enable=False,
)
for name in COMMANDS:
    globals()[name] = app.command(name.replace("_", "-"))(resolve_name(f"thanos_gnn.harness.commands.{name}:{name}"))


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    with exiting_in_one_line(), one_command():
        sys.exit(app(standalone_mode=False, prog_name="thanos-gnn"))
