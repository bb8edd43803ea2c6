"""Seeded splits, for data sets that bring none."""

import numpy as np

from thanos_gnn.harness.datasets.dataset import Split


def labelled(y: np.ndarray) -> np.ndarray:
    """A mask of the nodes that have a label."""
    return ~np.isnan(y) if y.ndim == 1 and y.dtype.kind == "f" else (y if y.ndim == 1 else y[:, 0]) >= 0


def random_split(y: np.ndarray, rng: np.random.Generator) -> Split:
    """60 % of the labelled nodes to train on, 20 % to validate and 20 % to test."""
    return _fifths(rng.permutation(np.flatnonzero(labelled(y))))


def completed(split: Split, y: np.ndarray, rng: np.random.Generator) -> Split:
    """Parts that are None share the labelled nodes left over. With none, validation takes a fifth of training."""
    parts, missing = list(split), [place for place, ids in enumerate(split) if ids is None]
    if not missing:
        return split
    free = labelled(y)
    free[np.concatenate([ids for ids in split if ids is not None])] = False
    ids = rng.permutation(np.flatnonzero(free))
    shares = np.split(ids, [len(ids) * 3 // 4 if 0 in missing else len(ids) // 2]) if len(missing) == 2 else [ids]
    for place, share in zip(missing, shares, strict=True):
        parts[place] = share
    if 1 in missing and not len(parts[1]):
        parts[1], parts[0] = np.split(rng.permutation(parts[0]), [max(len(parts[0]) // 5, 1)])
    return parts[0], parts[1], parts[2]


def split_by_class(y: np.ndarray, rng: np.random.Generator) -> Split:
    """20 nodes a class to validate and 30 to test. A class that would keep none is split 60/20/20."""
    parts = []
    for label in np.unique(y[labelled(y)]):
        ids = rng.permutation(np.flatnonzero(y == label))
        parts.append(_hold_out(ids, 20, 30) if len(ids) > 50 else _fifths(ids))
    train, val, test = map(np.concatenate, zip(*parts, strict=True))
    return train, val, test


def split_by_date(times: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> Split:
    """The latest fifth of the labels to test, and the fifth before to validate.

    With two times, the later one's labels share those parts at random. With one, all three are random.
    """
    times = np.where(labelled(y), times, np.nan)
    if len(dates := np.unique(known := times[labelled(y)])) > 2:
        return split_by_cuts(times, cuts_in(known, 0.2, 0.2))
    if len(dates) < 2:
        return random_split(y, rng)
    val, test = np.array_split(rng.permutation(np.flatnonzero(times == dates[1])), 2)
    return np.flatnonzero(times == dates[0]), val, test


def cuts_in(when: np.ndarray, val_share: float, test_share: float) -> np.ndarray:
    """The first times of validation and of testing, among three or more. Equal times stay together."""
    times, counts = np.unique(when, return_counts=True)
    later = counts[::-1].cumsum()[::-1] / len(when)
    test = 2 + np.abs(later[2:] - test_share).argmin()
    val = 1 + np.abs(later[1:test] - later[test] - val_share).argmin()
    return times[[val, test]]


def split_by_cuts(times: np.ndarray, cuts: np.ndarray) -> Split:
    parts = np.searchsorted(cuts, times, "right")
    train, val, test = (np.flatnonzero(parts == part) for part in range(3))
    return train, val, test


def _fifths(ids: np.ndarray) -> Split:
    fifth = max(len(ids) // 5, 1) if len(ids) >= 3 else 0
    return _hold_out(ids, fifth, fifth)


def _hold_out(ids: np.ndarray, val: int, test: int) -> Split:
    return ids[val + test :], ids[:val], ids[val : val + test]
