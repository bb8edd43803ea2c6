import pytest

from tests.graphs import star
from thanos_gnn.sampler import ThanosSampler, theorem_schedule


def test_the_theorems_values():
    """Worked by hand for D = 10, k = 3 and T = 10,000, with ln(D / k) = 1.204 and ln T = 9.210."""
    assert theorem_schedule(10, 3, 10_000) == pytest.approx((0.018569, 0.0064839, 301), rel=1e-4)
    scaled = theorem_schedule(10, 3, 10_000, max_reward=2, variation=8)
    assert scaled == pytest.approx((0.025318, 0.0023777, 76), rel=1e-4)


def test_per_period_tunes_for_the_time_between_restarts():
    whole, period = theorem_schedule(10, 3, 10_000), theorem_schedule(10, 3, 10_000, per_period=True)
    assert period.restart_every == whole.restart_every
    assert period[:2] == theorem_schedule(10, 3, whole.restart_every)[:2]


def test_a_short_horizon_only_explores_and_a_sampler_takes_the_schedule():
    schedule = theorem_schedule(100, 1, 100)
    sampler = ThanosSampler(star(100), [1], *schedule)
    assert (sampler.gamma, sampler.eta, sampler.restart_every) == (1, schedule.eta, schedule.restart_every)


@pytest.mark.parametrize(
    ("name", "value"), [("degree", 3), ("fanout", 0), ("steps", 9), ("max_reward", 1e4), ("variation", 0)]
)
def test_values_outside_the_theorem_are_refused(name, value):
    with pytest.raises(ValueError, match=name):
        theorem_schedule(**{"degree": 10, "fanout": 3, "steps": 100} | {name: value})
