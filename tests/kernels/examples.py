"""Rows that several test files share."""

import numpy as np
from hypothesis import strategies as st

# Log-weights, k, gamma, and probabilities worked out from Algorithm 5.
WORKED = [
    (np.log([8, 4, 2, 1, 1]), 2, 0.2, [0.88, 0.48, 0.28, 0.18, 0.18]),
    (np.log([100, 4, 2, 1, 1]), 2, 0.2, [1, 0.42, 0.25, 0.165, 0.165]),
    (np.log([1000, 10, 1, 1, 1, 1]), 3, 0.3, [1, 1, 0.25, 0.25, 0.25, 0.25]),
    (np.array([500, 0, np.log(3), 0]), 2, 0.2, [1, 0.24, 0.52, 0.24]),
]

HUB = 4200  # longer than any back end's tile
DEGREES = [0, 1, 2, 3, 4, 5, 8, 9, 15, 16, 17, 32, 33, 63, 64, 65, 128, 129, 256, 257]

SHAPES = {
    "equal": lambda random, degree: np.full(degree, random.normal(0, 100)),
    "mild": lambda random, degree: random.normal(0, 1, degree),
    "wide": lambda random, degree: random.normal(0, 8, degree),
    "offset": lambda random, degree: random.normal(-3000, 2, degree),
    "gaps": lambda random, degree: random.normal(0, 1, degree) + 500 * random.integers(0, 4, degree),
    "ladder": lambda random, degree: 500.0 * random.permutation(degree),
    "ties": lambda random, degree: 30.0 * (random.permutation(degree) < random.integers(1, 6)),
    "spikes": lambda random, degree: random.exponential(20, degree) * (random.permutation(degree) < 4),
    "extreme": lambda random, degree: random.choice([-1e30, 0, 1, 1e30], degree),
}


def varied_rows(degrees, seed=0):
    """A row of log-weights for each degree, going through the shapes in turn."""
    random, shapes = np.random.default_rng(seed), list(SHAPES.values())
    return [shapes[(seed + i) % len(shapes)](random, degree) for i, degree in enumerate(degrees)]


@st.composite
def log_weight_rows(draw, impossible=False):
    """A few rows, now and then with a hub. `impossible` sets some log-weights to -inf."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    degrees = draw(st.lists(st.sampled_from(DEGREES), min_size=2, max_size=6))
    degrees.insert(1, draw(st.sampled_from([6, 7, HUB])))
    rows = [SHAPES[draw(st.sampled_from(list(SHAPES)))](random, degree) for degree in degrees]
    if impossible:
        rows = [np.where(random.random(len(r)) < random.choice([0, 0.5, 0.99]), -np.inf, r) for r in rows]
    return rows


fanouts = st.sampled_from([3, 1, 2, 4, 8, 15])
gammas = st.sampled_from([0.4, 0.0, 1e-6, 0.05, 0.999, 1.0])
