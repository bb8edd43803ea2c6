"""The counter-based generator that all back ends share: SplitMix64, nested once for each counter.

A number depends only on (seed, rank, call, depth, row, slot), so neither the order of work nor the
number of threads changes it. Each back end has these few lines in its own language.
"""

GOLDEN = 0x9E3779B97F4A7C15
MULTIPLIERS = (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
_MASK = 2**64 - 1


def fold(key: int, counter: int) -> int:
    """Output number `counter` of the SplitMix64 sequence that starts at `key`."""
    z = (key + (counter + 1) * GOLDEN) & _MASK
    z = ((z ^ (z >> 30)) * MULTIPLIERS[0]) & _MASK
    z = ((z ^ (z >> 27)) * MULTIPLIERS[1]) & _MASK
    return z ^ (z >> 31)


def stream_start(seed: int, rank: int = 0) -> int:
    """A stream's state before its first call. Each call adds 1; 62 bits leave room for that in an int64."""
    return fold(fold(seed, 0), rank) >> 2


def row_key(state: int, depth: int, row: int) -> int:
    return fold(fold(fold(state, 0), depth), row)


def uniform(key: int, slot: int) -> float:
    """A number in [0, 1) with 53 random bits, enough to reach every arm of any row at its rate."""
    return (fold(key, slot) >> 11) * 2.0**-53
