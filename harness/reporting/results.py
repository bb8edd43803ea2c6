"""Result files. Each is written atomically and carries a format; tables and plots are drawn from the CSV."""

import json
from pathlib import Path
from typing import Any

from thanos_gnn.harness.errors import UserError, blaming_options
from thanos_gnn.harness.reporting.files import replacing
from thanos_gnn.sampler.formats import current_format, upgraded

FORMAT = current_format("result")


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
    if "format" not in table or len(versions := table.pop("format").unique().tolist()) > 1:
        raise UserError(f"{path} is not a result file; move it, or choose another --out")
    with blaming_options():
        return upgraded("result", table, versions[0] if versions else FORMAT, path)
