"""The `thanos-gnn` command."""

import sys
import warnings
from pkgutil import resolve_name

import typer

from thanos_gnn.harness.commands import COMMANDS
from thanos_gnn.harness.commands.options import Out as Out  # a released name
from thanos_gnn.harness.errors import UserError, lack_of_memory
from thanos_gnn.harness.reporting.console import say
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
    try:
        with one_command():
            sys.exit(app(standalone_mode=False, prog_name="thanos-gnn"))
    except Exception as error:
        if cause := lack_of_memory(error):
            cure = "allow it more, or lower --hidden, --batch-size or --fanouts"
            _fail(f"the command ran out of memory ({str(cause) or type(cause).__name__:.200}); {cure}")
        if isinstance(error, UserError | OSError):
            _fail(str(error))
        # Usage errors are click's classes or typer's own copies of them, depending on typer's version.
        if not hasattr(error, "format_message"):
            raise
        _fail(f"{error.format_message()} See thanos-gnn --help.")


def _fail(message: str) -> None:
    say("error: " + " ".join(message.splitlines()))
    sys.exit(2)
