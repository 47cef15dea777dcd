import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cas_dist.calibration.calibrator import Calibrator
from cas_dist.config import AciConfig
from cas_dist.conformal import (
    AdaptiveThreshold,
    aps_scores,
    aps_set_size,
    conformal_quantile,
    examples_needed,
)


@given(st.integers(0, 300), st.integers(1, 99))
def test_the_quantile_is_the_lowest_that_keeps_its_promise(n, percent):
    """A new score falls among n others at each of n + 1 places with equal chance."""
    enough = [rank for rank in range(1, n + 1) if 100 * rank >= (100 - percent) * (n + 1)]
    expected = min(enough, default=math.inf)
    assert conformal_quantile(np.arange(n, 0, -1), percent / 100) == expected
    assert math.isfinite(expected) == (n >= examples_needed(percent / 100))


def test_an_aps_score_is_the_mass_above_the_passage():
    similarities = 0.01 * np.log([0.5, 0.3, 0.2])
    assert aps_scores(similarities, 0.01) == pytest.approx([0, 0.5, 0.8])
    sizes = [aps_set_size(similarities, 0.01, threshold) for threshold in (-1, 0, 0.6, 1)]
    assert sizes == [1, 1, 2, 3]


@pytest.mark.parametrize("alpha", [0.2, 0.05])
def test_aps_sets_cover_at_the_level_asked(alpha):
    rng = np.random.default_rng(0)
    pools = -np.sort(-rng.normal(0.8, 0.01, (4000, 10)))
    ranks = np.minimum(rng.geometric(0.5, len(pools)) - 1, 9)
    scores = np.array([aps_scores(p, 0.01)[rank] for p, rank in zip(pools, ranks, strict=True)])
    covered = []
    for _ in range(200):
        chosen = rng.permutation(len(pools))
        threshold = conformal_quantile(scores[chosen[:99]], alpha)
        covered += [ranks[n] < aps_set_size(pools[n], 0.01, threshold) for n in chosen[-50:]]
    assert np.mean(covered) == pytest.approx(1 - alpha, abs=0.015)


@given(
    st.lists(st.lists(st.integers(0, 3), min_size=1, max_size=9), min_size=1, max_size=6),
    st.sampled_from([-1, 0, 1]),
    st.floats(0.05, 0.95),
    st.floats(0.05, 1),
)
def test_aci_keeps_its_bound_on_tied_and_drifting_scores(pattern, drift, target, gamma):
    aci, steps = AdaptiveThreshold(target, gamma, window=7), 120
    batches = (np.add(pattern[t % len(pattern)], drift * t) for t in range(steps))
    error = np.mean([aci.judge(batch).flagged.mean() for batch in batches])
    assert abs(error - target) <= (max(target, 1 - target) + gamma) / (gamma * steps)


def test_a_batch_is_judged_before_it_joins_the_window():
    calibrator = Calibrator(AciConfig(), seed=0)
    calibrator.start(0.5, list(range(1, 101)))
    weights, figures = calibrator.weigh([1000.0] * 300 + [74.5] * 100)
    assert weights == [0.5] * 300 + [1.0] * 100
    assert figures == {"aci_alpha": 0.25, "aci_threshold": 75, "aci_error": 0.75}
    assert calibrator.weigh([])[0] == []
    following = calibrator.weigh([1.0])[1]
    assert following["aci_alpha"] == pytest.approx(0.25 + 0.1 * (0.25 - 0.75))
    assert following["aci_threshold"] == 1000


def test_a_batch_larger_than_the_window_is_subsampled_at_random():
    aci = AdaptiveThreshold(0.5, 0.1, window=500)
    aci.remember(np.arange(10_000))
    assert aci.judge([]).threshold == pytest.approx(5000, abs=600)


def test_smoothing_and_clipping():
    aci = AdaptiveThreshold(0.25, 1.0, window=5, smoothing=0.5, clip=0.01)
    aci.remember([0])
    aci.judge([1, 1, 1, -1])
    assert aci.alpha == 0.25 + 0.25 - 0.5 * 0.75
    aci.judge([2])
    assert aci.alpha == 0.01


def test_without_aci_every_weight_is_one():
    calibrator = Calibrator(AciConfig(enabled=False), seed=0)
    calibrator.start(0.5, [0.0])
    assert calibrator.weigh([9.0, 9.0])[0] == [1.0, 1.0]
