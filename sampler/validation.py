"""The kernels trust a graph, so all that they read of one is checked here, whether a caller or a folder gives it."""

from collections.abc import Callable

import torch
from torch import Tensor

from thanos_gnn.kernels import checks
from thanos_gnn.sampler.memory import runs_of
from thanos_gnn.sampler.rows import Rows
from thanos_gnn.sampler.types import bounds, ends


def checked(given: Rows) -> Rows:
    """As contiguous integers on the device of `indices`. Every edge is read."""
    indices = checks.integers("indices", given.indices).contiguous()
    indptr = checks.integers("indptr", given.indptr).to(indices.device).contiguous()
    if indices.dim() != 1:
        raise ValueError(f"indices must be a vector; got shape {list(indices.shape)}")
    checks.check_indptr(indptr, len(indices))
    rows = with_optional(Rows(indptr, indices, types=given.types), vars(given))
    check_edges(rows)
    return rows


def with_optional(bare: Rows, arrays: dict[str, Tensor]) -> Rows:
    """`bare`, with those of a graph's optional `arrays` that are there. All lengths are checked, but no edge."""
    if bare.num_rows != (num_rows := bounds(bare.layout.rows)[-1]):
        raise ValueError(f"indptr must have {num_rows + 1} offsets for these types; got {len(bare.indptr)}")
    optional = {
        name: checks.integer_vector(name, values, length, bare.device)
        for name, length in (("edge_order", bare.num_edges), ("times", bare.num_edges), ("node_times", bare.num_nodes))
        if (values := arrays.get(name)) is not None
    }
    if "node_times" in optional and "times" not in optional:
        raise ValueError("node_times needs times, which gives each edge that of its source")
    return Rows(bare.indptr, bare.indices, types=bare.types, **optional)


def check_edges(rows: Rows) -> None:
    """Their ids are in range, no two have one number, and times ascend."""
    check_ranges(rows, slice(0, rows.num_edges))
    if rows.edge_order is not None:
        seen = torch.zeros_like(rows.edge_order, dtype=torch.bool)
        if not seen.index_fill_(0, rows.edge_order, True).all():
            raise ValueError("edge_order must give each edge a number of its own")
    if rows.times is not None:
        earlier, later = rows.times[:-1], rows.times[1:]
        for run in runs_of(later):
            falls = (later[run] < earlier[run]).nonzero().flatten() + run.start + 1
            if (rows.offsets[torch.searchsorted(rows.offsets, falls)] != falls).any():
                raise ValueError("times must ascend within each row")


def check_ranges(rows: Rows, arms: slice, naming: Callable[[str], str] = str) -> None:
    """Among `arms`, each type's edges come from its type of source, and have that type's numbers."""
    for edge_type, span in rows.edges_by_type.items():
        of_type = slice(max(span.start, arms.start), min(span.stop, arms.stop))
        for field, allowed in (("indices", rows.layout.nodes[ends(edge_type)[0]]), ("edge_order", span)):
            if (values := getattr(rows, field)) is not None:
                name = naming(field) + (f" of {edge_type}" if edge_type else "")
                checks.check_ids(name, values[of_type], allowed.stop, allowed.start)
