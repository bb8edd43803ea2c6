"""Reading a pickle that others wrote. Nothing that it names is imported or called, so it can run no code."""

import pickle
from pathlib import Path
from typing import Any, Self

import numpy as np


class Described:
    """Stands in for an object. Its class has the name of what the pickle would have called with `arguments`."""

    arguments: tuple[Any, ...]
    state: Any

    def __new__(cls, *arguments: Any) -> Self:
        self = super().__new__(cls)
        self.arguments = arguments
        return self

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return (lambda *_: {}) if name == "defaultdict" else type(name, (Described,), {})


def read_pickle(path: Path) -> Any:
    """Python's plain values and containers as they are, and every other object as `Described`."""
    with path.open("rb") as file:
        return _Unpickler(file, encoding="latin1").load()  # Python 2 kept bytes in strings


def as_array(found: Any) -> np.ndarray:
    """The numbers of a `Described` NumPy array, or of a SciPy CSR matrix."""
    match type(found).__name__:
        case "csr_matrix":
            from scipy import sparse

            parts = tuple(as_array(found.state[part]) for part in ("data", "indices", "indptr"))
            matrix = sparse.csr_array(parts, found.state["_shape"])
            matrix.check_format()  # SciPy trusts the indices unless it is asked
            return matrix.toarray()
        case "_reconstruct":
            _, shape, dtype, by_columns, data = found.state
            order = "F" if by_columns else "C"
        case "_frombuffer":
            data, dtype, shape, order = found.arguments
        case other:
            raise ValueError(f"a pickle holds {other!r} in place of an array")
    if isinstance(data, Described):  # protocol 2 has no bytes, and encodes a string
        data = data.arguments[0]
    values = np.frombuffer(
        data.encode("latin1") if isinstance(data, str) else data, dtype.state[1] + dtype.arguments[0]
    )
    return values.reshape(shape, order=order)  # type: ignore[call-overload]
