"""What is timed. A new part of `bench-sampling` is a function that lists its contenders, and one line here."""

from typing import NamedTuple


class Part(NamedTuple):
    contenders: str
    """Names a function of a `Lineup` and of `arguments`."""
    arguments: tuple[str, ...]
    share: float
    """Of the time budget."""
    panel: str = ""
    """The title of its plot, if it has one."""


PARTS = {
    "paper": Part("lineup:Lineup.sampling", ("paper",), 0.07, "A bare batch, paper workload"),
    "common": Part("lineup:Lineup.sampling", ("common",), 0.15, "A bare batch, common workload"),
    "paper-loader": Part("lineup:Lineup.loading", ("paper",), 0.1, "A batch with features, paper workload"),
    "common-loader": Part("lineup:Lineup.loading", ("common",), 0.2, "A batch with features, common workload"),
    "links": Part("lineup:Lineup.modes", ("links",), 0.05, "A batch of links with features"),
    "typed": Part("lineup:Lineup.modes", ("typed",), 0.07, "A typed batch with features"),
    "temporal": Part("lineup:Lineup.modes", ("temporal",), 0.05, "A temporal batch with features"),
    "epoch": Part("", (), 0.36, "A GCN epoch, paper workload"),
    "sage-epoch": Part("", (), 0.17, "A GraphSAGE epoch, common workload"),
    "growth": Part("", (), 0.03),
    "hub": Part("lineup:Lineup.hub", (), 0.02),
    "state": Part("", (), 0),
    "compile": Part("", (), 0),
}
"""Those that name no function are not timed batch by batch on the one graph, and `sampling.py` runs them itself."""
