"""Each epoch's record, for TensorBoard."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from thanos_gnn.harness.errors import UserError

FOLDER = "tensorboard"
Record = dict[str, Any]


def require_tensorboard() -> None:
    if not find_spec("tensorboard"):
        raise UserError("--tensorboard needs the package of that name; run `pip install tensorboard`, or leave it out")


@contextmanager
def board(run: Path, earlier: list[Record]) -> Iterator[Callable[[Record], None]]:
    """Yields a function that writes a record. The `earlier` ones come first, and hide all that the folder held."""
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(str(run / FOLDER), purge_step=1) as writer:

        def write(record: Record) -> None:
            for name in record.keys() - {"epoch"}:
                writer.add_scalar(name, record[name], record["epoch"])
            writer.flush()

        for record in earlier:
            write(record)
        yield write
