"""Result files. Each is written atomically and carries a format; tables and plots are drawn from the CSV."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.files import replacing

FORMAT = 1


def write_json(values: dict[str, Any], path: Path) -> None:
    write_text(json.dumps({"format": FORMAT} | values, indent=2, ensure_ascii=False) + "\n", path)


def write_text(text: str, path: Path) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_csv(rows: Any, path: Path) -> None:
    """From a list of dicts or a DataFrame. The last column is `format`."""
    import pandas as pd  # here, so that processes whose memory is measured never load it

    write_text(pd.DataFrame(rows).assign(format=FORMAT).to_csv(index=False, float_format="%.6g"), path)


def read_csv(path: Path) -> Any:
    """A DataFrame without the `format` column. Only an empty cell is missing."""
    import pandas as pd

    table = pd.read_csv(path, keep_default_na=False, na_values=[""], dtype={"dataset": str})
    if "format" not in table or (table.pop("format") != FORMAT).any():
        raise UserError(f"{path} is not a result file of format {FORMAT}; move it, or choose another --out")
    return table


def markdown_text(value: Any) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(str(value).split()))


def markdown_table(rows: list[dict[str, Any]]) -> str:
    lines = [
        map(markdown_text, rows[0]),
        ["---"] * len(rows[0]),
        *(map(markdown_text, r.values()) for r in rows),
    ]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


@contextmanager
def plotting(path: Path, width: float, height: float) -> Iterator[Any]:
    """Yield a matplotlib Figure, in inches, and then save it. Pass `parse_math=False` with a user's text."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context({"axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False}):
        figure = Figure(figsize=(width, height), layout="constrained")
        yield figure
        with replacing(path) as scratch:
            figure.savefig(scratch, dpi=110)
