"""What kind of feature each column of a table is, and its values as one column of numbers."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thanos_gnn.harness.datasets.labels import mostly_alone
from thanos_gnn.harness.datasets.limits import MOST_CATEGORIES, MOST_COLUMNS
from thanos_gnn.harness.datasets.tables.dates import dotted_dates, fits, read_days
from thanos_gnn.harness.datasets.tables.ids import places_in
from thanos_gnn.harness.datasets.tables.numbers import GAP, NO_VALUE, Numbers, dotted_codes
from thanos_gnn.harness.datasets.tables.table import Table, beyond_ascii, canonical, listing, matching

Kind = dict[str, Any]
"""An entry of a schema's `kinds`."""

_VECTOR = re.compile(r"\[[-+.\deE,\s]+\]|[-+.\deE]+(?:, ?[-+.\deE]+){7,}")


def read_feature(
    numbers: Numbers, name: str, known: Kind | None, date_format: str, wanted: bool
) -> tuple[np.ndarray, Kind] | None:
    """Numbers, days or each category's number, with NaN for gaps. A `known` kind is not guessed again.

    None for a column that is left out, which a `wanted` one never is.
    """
    table, asked = numbers.table, known["type"] if known else None
    cure = "correct it" if known else "correct it, or name the column in --categories or --ignore"
    values, kind = None, Kind()
    if asked is None and not table.begins_with_numbers(name):
        asked = "category" if _holds_codes(table, name, date_format) else None
        may_be_dates = asked is None
    else:
        may_be_dates = asked == "date"
    if may_be_dates:
        trained = known["format"] if known else ""
        if dated := read_days(table, name, date_format, f"give its --date-format, {cure}", trained):
            values, kind = dated[0], {"type": "date", "format": dated[1]}
    if values is None and asked in (None, "number"):
        numbers.thousands_marks |= {name: known["thousands"]} if known and "thousands" in known else {}
        values, kind = numbers.read(name, "feature", cure, sure=bool(asked)), {"type": "number"}
        kind |= {"thousands": "."} if numbers.thousands_marks.get(name) == "." else {}  # 1.108 alone would not show it
    if values is None:
        return _read_categories(table, name, known, wanted or bool(known))
    if not known and np.isnan(values).all():
        table.leave_out([name], "it is empty")
        return None
    if known and not known["gaps"] and (gaps := int(np.isnan(values).sum())):
        table.note(f"{name!r} has {gaps:,} gaps, and had none in training; they get the mean, or 0 among 0s and 1s")
    return values, kind


def _holds_codes(table: Table, name: str, date_format: str) -> bool:
    """Whether most cells are addresses or versions, which resemble numbers and dates."""
    if not table.any_begins(name, r"\d+\.\d+\."):
        return False
    texts, codes = table.distinct(name)
    coded, filled = dotted_codes(texts) & ~dotted_dates(texts), ~matching(texts, NO_VALUE)
    return 2 * coded[codes].sum() > filled[codes].sum() and not fits(texts, date_format)


def _read_categories(table: Table, name: str, known: Kind | None, wanted: bool) -> tuple[np.ndarray, Kind] | None:
    texts, codes = table.distinct(name)
    texts = beyond_ascii(texts, canonical)
    trained = known.get("categories") if known else None
    names = texts.filter(pc.not_equal(texts, "")).unique().sort()
    numbers = pc.index_in(texts, names).fill_null(-1).to_numpy()[codes]
    if not wanted and mostly_alone(np.bincount(numbers[~matching(texts, GAP)[codes]])):
        table.leave_out([name], "its text is another in nearly every row, like a name; --categories keeps it")
        return None
    if not wanted and len(names) == 1 and (numbers == 0).all():
        table.leave_out([name], "its text is the same in every row")
        return None
    if trained is not None:  # a category that training never saw is no gap, and is none of the others
        places = places_in(texts, pa.array(trained, texts.type))[codes]
        if (unseen := (places < 0) & (numbers >= 0)).any():
            some = listing(names.take(np.unique(numbers[unseen])).to_pylist(), 3)
            table.note(f"{int(unseen.sum()):,} rows have a category of {name!r} that training never saw: {some}")
        return np.where(numbers < 0, np.nan, places), {"type": "category", "categories": trained}
    if len(names) > MOST_CATEGORIES:
        raise table.error(
            -1,
            f"the column {name!r} has {len(names):,} categories, past the limit of {MOST_CATEGORIES:,}; "
            "group them, or leave it out with --ignore",
        )
    return np.where(numbers < 0, np.nan, numbers), {"type": "category", "categories": names.to_pylist()}


def spread_words(table: Table, name: str, trained: list[str] | None) -> list[str] | None:
    """Replace a column whose cells are words joined by | with a flag for each word, such as "genres=Drama".

    Returns their names, or None for any other column. `trained` has the names of a model's features.
    """
    prefix, kind = f"{name}=", table.columns[name].type
    words = [flag.removeprefix(prefix) for flag in trained or () if flag.startswith(prefix)]
    of_texts = getattr(kind, "value_type", None) in (pa.string(), pa.large_string())
    is_list = of_texts and not pa.types.is_fixed_size_list(kind)  # which holds the last cells of a row of text
    if not words and (trained is not None or table.begins_with_numbers(name)):
        return None
    if not (words or is_list or table.any_begins(name, r"[^|]*\|")):
        return None
    texts, codes = table.distinct(name)
    groups = pc.split_pattern(beyond_ascii(texts, canonical), "|")
    each, owners = pc.utf8_trim_whitespace(groups.flatten()), pc.list_parent_indices(groups).to_numpy()
    found = pc.drop_null(pc.if_else(pc.equal(each, ""), None, each)).unique().sort()
    if not words:
        places = pc.index_in(each, found).fill_null(len(found)).to_numpy()
        counts = np.bincount(places, np.bincount(codes)[owners])[: len(found)]
        if not 0 < len(found) <= MOST_CATEGORIES or mostly_alone(counts):
            return None
        words = found.to_pylist()
    if unseen := sorted(set(found.to_pylist()) - set(words)):
        table.note(f"{name!r} has categories that training never saw: {listing(unseen, 3)}")
    places = pc.index_in(each, pa.array(words, each.type)).fill_null(-1).to_numpy()
    flags = {}
    for place, word in enumerate(words):
        has = np.bincount(owners[places == place], minlength=len(texts)) > 0
        flags[prefix + word] = pa.chunked_array([has[codes]])
    table.spread(name, flags)
    return list(flags)


def spread_vector(table: Table, name: str) -> list[str]:
    """Replace a column whose cells are lists of numbers by one column for each place. Returns the names left."""
    column = table.columns[name]
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        if not (len(table) and _VECTOR.fullmatch(table.cell(0, name))):
            return [name]
        if "..." in table.cell(0, name):
            raise table.error(0, f"the list in {name!r} was cut short with '...'; save the table as Parquet")
        column = pc.split_pattern_regex(pc.utf8_trim(column, "[] \n"), r"[,\s]+")
    elif not hasattr(column.type, "value_type"):
        return [name]
    lengths = pc.list_value_length(column)
    lengths = lengths.fill_null(pc.max(lengths).as_py() or 0).to_numpy()
    if (uneven := lengths != lengths[0]).any() or not 0 < lengths[0] <= MOST_COLUMNS - len(table.columns):
        raise table.error(
            int(uneven.argmax()),
            f"the lists in {name!r} must be equally long, with at most {MOST_COLUMNS:,} columns in all; "
            "correct them, or leave the column out with --ignore",
        )
    names = [f"{name}[{place}]" for place in range(lengths[0])]
    runs = (pa.table([pc.list_element(run, place) for place in range(len(names))], names) for run in column.chunks)
    places = dict(zip(names, table.spill.joined(runs).columns, strict=True))
    table.spread(name, places)
    return list(places)
