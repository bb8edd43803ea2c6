"""Progress, which goes to standard error so that standard output holds only results."""

import sys


def say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
