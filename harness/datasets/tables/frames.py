"""pandas DataFrames, read as the Parquet files that they would be saved as."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa


@dataclass(frozen=True)
class Frame:
    """It stands where a file's path does, and messages call it by its `name`."""

    name: str
    values: Any

    def __post_init__(self) -> None:
        import pandas as pd

        if not isinstance(self.values, pd.DataFrame):
            raise TypeError(f"{self.name} must be a pandas DataFrame; got {type(self.values).__name__}")

    def __str__(self) -> str:
        return self.name

    def columns(self) -> list[tuple[str, pa.Array]]:
        """An index that has a name is among them."""
        frame = self.values
        levels = [
            (name, frame.index.get_level_values(name)) for name in frame.index.names if name not in (None, *frame)
        ]
        return [(str(name), _array(values)) for name, values in (*levels, *frame.items())]


def _array(values: Any) -> pa.Array:
    """What is not a plain value is text, as in a CSV file: numbers among words, intervals, periods and the like."""
    with suppress(pa.ArrowException, OverflowError):
        array = pa.array(values, from_pandas=True)
        kind = array.type.value_type if pa.types.is_dictionary(array.type) else array.type
        if not isinstance(kind, pa.BaseExtensionType) and not pa.types.is_struct(kind):
            return array
    return pa.array(values.astype(object).astype("string"), from_pandas=True)
