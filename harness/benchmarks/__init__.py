"""What is timed. A benchmark lists trials of cases, `runner.py` measures each, and `table.py` has their figures.

A new part of `bench-sampling` is a function that lists its cases, and one line here.
"""

from typing import NamedTuple


class Part(NamedTuple):
    cases: str
    """Names a function of a `Lineup` and of `arguments`."""
    arguments: tuple[str, ...]
    share: float
    """Of the time budget. A part without one runs once."""


PARTS = {
    "paper": Part("lineup:Lineup.sampling", ("paper",), 0.07),
    "common": Part("lineup:Lineup.sampling", ("common",), 0.15),
    "paper-loader": Part("lineup:Lineup.loading", ("paper",), 0.1),
    "common-loader": Part("lineup:Lineup.loading", ("common",), 0.2),
    "links": Part("lineup:Lineup.modes", ("links",), 0.05),
    "typed": Part("lineup:Lineup.modes", ("typed",), 0.07),
    "temporal": Part("lineup:Lineup.modes", ("temporal",), 0.05),
    "epoch": Part("lineup:Lineup.epoch", ("epoch",), 0.36),
    "sage-epoch": Part("lineup:Lineup.epoch", ("sage-epoch",), 0.17),
    "growth": Part("lineup:Lineup.growth", (), 0.03),
    "hub": Part("lineup:Lineup.hub", (), 0.02),
    "state": Part("lineup:Lineup.state", (), 0),
    "compile": Part("lineup:Lineup.compiling", (), 0),
}
