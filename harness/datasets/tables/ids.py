"""When two cells name the same node, as 7, 7.0 and 7.0e+00 do."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thanos_gnn.harness.datasets.tables.numbers import ascii_digits
from thanos_gnn.harness.datasets.tables.table import beyond_ascii, matching

_SCIENTIFIC = r"\d(?:\.\d+)?[eE]\+\d\d"


def places_in(texts: pa.Array, keys: pa.Array) -> np.ndarray:
    """-1 for none. A whole number may be written otherwise than its key, unless it is a key itself."""
    places = pc.index_in(texts, keys)
    if places.null_count:
        places = pc.coalesce(places, pc.index_in(whole(texts), keys))
    if places.null_count:
        places = pc.coalesce(places, pc.index_in(whole(texts), whole(keys)))
    return places.fill_null(-1).to_numpy()


def without_point(texts: pa.Array) -> pa.Array:
    """7 for 7.0, which pandas writes beside a gap."""
    return pc.replace_substring_regex(texts, r"^(\d+)\.0+$", r"\1")


def whole(texts: pa.Array) -> pa.Array:
    """Also 7 for NumPy's 7.0e+00 and 100000 for R's 1e+05, where no digit was lost."""
    scientific = matching(texts, _SCIENTIFIC)
    digits = [text if _was_rounded(text) else _digits(text) for text in texts.filter(scientific).to_pylist()]
    return without_point(pc.replace_with_mask(texts, scientific, pa.array(digits, texts.type)))


def rounded(texts: pa.Array) -> np.ndarray:
    """Marks those that several whole numbers would have been written as, such as 1.23457e+06."""
    marked = matching(texts, _SCIENTIFIC).copy()
    marked[marked] = list(map(_was_rounded, texts.filter(marked).to_pylist()))
    return marked


def bare(texts: pa.Array) -> pa.Array:
    """Also 1962 for 1,962 and for digits of another script, which may or may not be the same id."""
    plain = beyond_ascii(texts, ascii_digits)
    grouped = matching(plain, r"[1-9]\d{0,2}(?:[.,' ]\d{3})+")
    plain = pc.if_else(grouped, pc.replace_substring_regex(plain, r"\D", ""), whole(plain))
    return pc.if_else(matching(plain, r"\d+"), plain, texts)


def _digits(text: str) -> str:
    number = Decimal(text)
    return str(int(number)) if number == int(number) else text


def _was_rounded(text: str) -> bool:
    """It shows fewer digits than it has, or has more than a float holds. R shortens only what is exactly round."""
    number = Decimal(text)
    shown, length = len(number.as_tuple().digits), len(str(int(number)))
    is_rs = "e" in text and shown <= 2 and len(text) < length and ".0" not in text
    return number > 2**53 or (shown < length and not is_rs)
