"""usage: python -m tests.simulator (SCRIPT | -m MODULE) [ARGUMENT ...]

Runs a program on the simulated GPU. A race or a fault, in it or in a process that it starts, makes the exit status 1.
"""

import runpy
import sys
from pathlib import Path

from tests.simulator import simulated_gpu, take_findings


def run(arguments: list[str]) -> str | int | None:
    """Returns what the program passed to `sys.exit`."""
    try:
        if arguments[0] == "-m":
            sys.argv = arguments[1:]
            runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        else:
            sys.argv = arguments
            sys.path.insert(0, str(Path(sys.argv[0]).parent))
            runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as stop:
        return stop.code
    return None


def main(arguments: list[str]) -> str | int | None:
    if arguments in ([], ["-m"], ["-h"], ["--help"]):
        return __doc__
    with simulated_gpu():
        try:
            status = run(arguments)
        finally:
            findings = take_findings()
            summary = f"This ran on a simulated GPU, which found {len(findings) or 'no'} races or faults."
            print(summary, *findings, sep="\n  ", file=sys.stderr)
    return status or int(bool(findings))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
