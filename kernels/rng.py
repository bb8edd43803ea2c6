"""The counter-based generator that all back ends share: SplitMix64, nested once for each counter.

A number depends only on (seed, rank, call, depth, row, slot), so neither the order of work nor the
number of threads changes it. Each back end has these few lines in its own language.
"""

GOLDEN = 0x9E3779B97F4A7C15
MULTIPLIERS = (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
TICKET_MULTIPLIERS = (0xED5AD4BB, 0xAC4C1B51, 0x31848BAB)
"""Those of Wellons's `triple32` hash."""
_MASK, _HALF = 2**64 - 1, 2**32 - 1


def fold(key: int, counter: int) -> int:
    """Output number `counter` of the SplitMix64 sequence that starts at `key`."""
    z = (key + (counter + 1) * GOLDEN) & _MASK
    z = ((z ^ (z >> 30)) * MULTIPLIERS[0]) & _MASK
    z = ((z ^ (z >> 27)) * MULTIPLIERS[1]) & _MASK
    return z ^ (z >> 31)


def stream_start(seed: int, rank: int = 0) -> int:
    """A stream's state before its first call. Each call adds 1; 62 bits leave room for that in an int64."""
    return fold(fold(seed, 0), rank) >> 2


def hop_key(state: int, depth: int) -> int:
    return fold(fold(state, 0), depth)


def row_key(state: int, depth: int, row: int) -> int:
    return fold(hop_key(state, depth), row)


def uniform(key: int, slot: int) -> float:
    """A number in [0, 1) with 53 random bits, enough to reach every arm of any row at its rate."""
    return (fold(key, slot) >> 11) * 2.0**-53


def ticket_number(key: int, ticket: int) -> int:
    """What a ticket below 2³² draws under a `hop_key`. Every step can be undone, so no two tickets tie.

    A shared draw needs one for each arm of a row, so this keeps to 32-bit steps, of which a CPU takes eight at once.
    """
    z = ((ticket ^ (ticket >> 16) ^ key) * TICKET_MULTIPLIERS[0]) & _HALF
    z = (((z ^ (z >> 15)) + (key >> 32)) * TICKET_MULTIPLIERS[1]) & _HALF
    return ((z ^ (z >> 15)) * TICKET_MULTIPLIERS[2]) & _HALF
