"""Result files. Each is written atomically and carries a format; tables and plots are drawn from the CSV."""

import json
import re
from pathlib import Path
from typing import Any

from thanos_gnn.harness.errors import UserError, blaming_options
from thanos_gnn.harness.reporting.files import replacing
from thanos_gnn.sampler.formats import current_format, upgraded

FORMAT = current_format("result")

_USERS_TEXT = ("dataset", "label")
_FORMULA = re.compile(r"(?![+-](\d+[.,]?\d*|\.\d+)([eE][+-]?\d+)?$)[-=+@\t\r]")


def as_text(cell: Any) -> Any:
    """Behind an apostrophe, if a spreadsheet would take it for a formula. Numbers stay as they are."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def write_json(values: dict[str, Any], path: Path) -> None:
    write_text(json.dumps({"format": FORMAT} | values, indent=2, ensure_ascii=False) + "\n", path)


def write_text(text: str, path: Path) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_csv(rows: Any, path: Path) -> None:
    """From a list of dicts or a DataFrame. The last column is `format`."""
    import pandas as pd  # here, so that processes whose memory is measured never load it

    table = pd.DataFrame(rows).assign(format=FORMAT)
    table = table.assign(**{name: table[name].map(as_text) for name in _USERS_TEXT if name in table})
    write_text(table.to_csv(index=False, float_format="%.6g"), path)


def read_csv(path: Path) -> Any:
    """A DataFrame without the `format` column. Only an empty cell is missing."""
    import pandas as pd

    try:
        table = pd.read_csv(path, keep_default_na=False, na_values=[""], dtype={"dataset": str})
    except ValueError:
        table = pd.DataFrame()
    if "format" not in table or len(versions := table.pop("format").unique().tolist()) > 1:
        raise UserError(f"{path} is not a result file; move it, or choose another --out")
    for name in table.columns.intersection(_USERS_TEXT):
        table[name] = table[name].replace(r"^'(?=[-=+@\t\r])", "", regex=True)
    with blaming_options():
        return upgraded("result", table, versions[0] if versions else FORMAT, path)
