"""The largest entries in each row of a matrix product that is too large to hold."""

import torch
from torch import Tensor

from thanos_gnn.harness.reporting.console import passing

_SCORES_AT_ONCE = 2**24
_GROUP = 64


def top_columns(rows: Tensor, columns: Tensor, left_out: Tensor, top: int) -> tuple[Tensor, Tensor]:
    """The `top` values of each row of `rows @ columns.T` and their places, on the host, with -inf where too few remain.

    `left_out` has ascending positions in the flattened product. Selecting costs several times what a maximum does, so
    only the groups of columns with the largest maxima are searched: the best values must all lie in those.
    """
    width, top = len(columns), min(top, len(columns))
    groups = -(-width // _GROUP)
    columns = torch.cat([columns, columns.new_zeros(groups * _GROUP - width, columns.shape[1])])
    step, left_out = max(_SCORES_AT_ONCE // max(len(columns), 1), 1), left_out.to(rows.device)
    product, members = rows.new_empty(min(step, len(rows)), len(columns)), torch.arange(_GROUP, device=rows.device)
    values, places = torch.empty(len(rows), top), torch.empty(len(rows), top, dtype=torch.int64)
    with passing("ranking", len(rows), " nodes") as bar:
        for first in range(0, len(rows) if width else 0, step):
            run = slice(first, first + step)
            scores = torch.mm(rows[run], columns.T, out=product[: len(rows[run])])
            start, stop = torch.searchsorted(left_out, left_out.new_tensor([first, first + step]) * width)
            scores[left_out[start:stop] // width - first, left_out[start:stop] % width] = -torch.inf
            scores[:, width:] = -torch.inf
            best = scores.view(len(scores), _GROUP, groups).amax(1).topk(min(top, groups)).indices
            searched = (best.unsqueeze(2) + members * groups).flatten(1)
            found = scores.gather(1, searched).topk(top)
            values[run], places[run] = found.values.cpu(), searched.gather(1, found.indices).cpu()
            bar.update(len(scores))
    return values, places
