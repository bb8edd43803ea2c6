"""The log of races and faults. It is a file, so that child processes can add to it."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

LOG = "THANOS_SIMULATOR_LOG"


@contextmanager
def new_log() -> Iterator[dict[str, str]]:
    """Yields the environment variable that directs findings to it."""
    with tempfile.NamedTemporaryFile(prefix="thanos-simulator-") as file:
        yield {LOG: file.name}


def add_finding(finding: str) -> None:
    with Path(os.environ[LOG]).open("a") as log:
        print(finding, file=log)


def take_findings() -> list[str]:
    """Each distinct race and fault since the last call. A test that expects some takes them, and so passes."""
    log = Path(os.environ[LOG])
    findings = list(dict.fromkeys(log.read_text().splitlines()))
    log.write_text("")
    return findings
