import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cas_dist.calibration.calibrator import Calibrator
from cas_dist.config import AciConfig, RetrievalConfig
from cas_dist.conformal import (
    KEEP_POOL,
    AdaptiveThreshold,
    SetRule,
    ThresholdTracker,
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


POOL = 0.01 * np.log([0.5, 0.3, 0.2])


@pytest.mark.parametrize(
    ("rule", "scores", "sizes"),
    [
        (SetRule("aps"), [0, 0.5, 0.8], [1, 2, 2, 3]),
        (SetRule("aps_inclusive"), [0.5, 0.8, 1], [1, 2, 2, 3]),
        (SetRule("lac"), [0.5, 0.7, 0.8], [1, 1, 2, 3]),
        (SetRule("lac", min_size=2), [0.5, 0.7, 0.8], [2, 2, 2, 3]),
    ],
)
def test_scores_and_sets_by_hand(rule, scores, sizes):
    assert rule.scores(POOL) == pytest.approx(scores)
    assert [rule.size(POOL, threshold) for threshold in (0, 0.6, 0.75, 0.9)] == sizes


def test_top_k_short_pools_and_wrong_arguments():
    assert [SetRule("top_k", top_k=2).size(POOL[:n]) for n in range(4)] == [0, 1, 2, 2]
    assert [SetRule(min_size=2).size(POOL[:n], 0) for n in range(4)] == [0, 1, 2, 2]
    with pytest.raises(ValueError, match="the highest first"):
        SetRule().size(POOL[::-1], 0.5)
    with pytest.raises(ValueError, match="aps, aps_inclusive, lac, top_k"):
        SetRule("APS")


@given(
    st.sampled_from(["aps", "aps_inclusive", "lac"]),
    st.lists(st.sampled_from([-1, 0.2, 0.8, 0.801, 0.81, 1]), min_size=1, max_size=8),
)
def test_a_passage_is_shown_at_its_own_score_despite_ties_and_rounding(name, similarities):
    rule, pool = SetRule(name), sorted(similarities, reverse=True)
    assert all(rule.size(pool, score) > rank for rank, score in enumerate(rule.scores(pool)))
    assert rule.size(pool, KEEP_POOL) == len(pool)


def searches(rng, count, first_rate=0.5, recall=1.0):
    pools = -np.sort(-rng.normal(0.8, 0.01, (count, 10)))
    ranks = np.minimum(rng.geometric(first_rate, count) - 1, 9)
    return [(p, r if rng.random() < recall else None) for p, r in zip(pools, ranks, strict=True)]


def covered(rule, threshold, examples):
    counted = (each for each in examples if each[1] is not None or rule.guarantee == "marginal")
    return [rank is not None and rank < rule.size(pool, threshold) for pool, rank in counted]


@pytest.mark.parametrize("name", ["aps", "lac", "aps_inclusive"])
@pytest.mark.parametrize("guarantee", ["conditional", "marginal"])
def test_sets_cover_at_the_level_asked(name, guarantee):
    rng, rule, outcomes = np.random.default_rng(0), SetRule(name, guarantee), []
    for _ in range(150):
        threshold = rule.fit(searches(rng, 99, recall=0.92), alpha=0.2)
        outcomes += covered(rule, threshold, searches(rng, 60, recall=0.92))
    assert 0.785 < np.mean(outcomes) < (1 if name == "aps_inclusive" else 0.82)


def test_a_level_out_of_reach_names_the_examples_needed_or_the_level_within_reach():
    with pytest.raises(ValueError, match="needs 19 calibration searches with a score.* are 18"):
        SetRule().fit([(POOL, 0)] * 18 + [(POOL, None)] * 50, 0.05)
    rule, examples = SetRule(guarantee="marginal"), [(POOL, 1)] * 85 + [(POOL, None)] * 14
    with pytest.raises(ValueError, match=r"within reach is 85% \(alpha=0.15\)"):
        rule.fit(examples, 0.149)
    assert rule.fit(examples, 0.15) == pytest.approx(0.5)


@given(st.integers(0, 200), st.integers(1, 99))
def test_tracking_starts_at_the_split_threshold(n, percent):
    scores, alpha = np.linspace(0, 0.9, n).tolist(), percent / 100
    tracker = ThresholdTracker(scores, alpha)
    tracker.update([])
    assert tracker.threshold == min(conformal_quantile(scores, alpha), KEEP_POOL)


@pytest.mark.parametrize("guarantee", ["conditional", "marginal"])
@pytest.mark.parametrize("track", [True, False])
def test_tracking_holds_coverage_after_a_long_easy_spell_and_freezing_does_not(guarantee, track):
    rng, rule = np.random.default_rng(0), SetRule(guarantee=guarantee)
    calibrator = Calibrator(AciConfig(), RetrievalConfig(alpha=0.1, track=track), seed=0)
    calibrator.start(rule.evidence_scores(searches(rng, 200, 0.99)), [])
    outcomes = []
    for step in range(400):
        batch = searches(rng, 20, 0.99 if step < 200 else 0.4, recall=0.97)
        outcomes.append(covered(rule, calibrator.threshold(0), batch))
        calibrator.track(0, rule.evidence_scores(batch))
    late = np.mean(np.concatenate(outcomes[200:]))
    assert late == pytest.approx(0.9, abs=0.025) if track else late < 0.5


SCORES = st.integers(0, 2) | st.floats(-1e300, 1e300)


@given(
    st.lists(st.lists(SCORES, min_size=1, max_size=9), min_size=1, max_size=20),
    st.sampled_from(["repeat", "rise", "fall", "above", "below", "equal"]),
    st.floats(0.05, 0.95),
    st.floats(0.05, 1),
    st.integers(1, 50),
)
def test_aci_keeps_its_bound_at_every_step_on_any_scores(pattern, course, target, gamma, window):
    """Some courses watch the threshold, and put the whole batch beside it or on it."""
    aci, excess = AdaptiveThreshold(target, gamma, window), 0.0
    for step in range(150):
        batch = np.array(pattern[step % len(pattern)], dtype=float)
        batch += {"rise": step, "fall": -step}.get(course, 0)
        if course in ("above", "below", "equal") and math.isfinite(aci.threshold):
            batch[:] = aci.threshold + {"above": 1, "below": -1, "equal": 0}[course]
        excess += aci.judge(batch).flagged.mean() - target
        assert abs(excess) <= (max(target, 1 - target) + gamma) / gamma


def test_a_batch_is_judged_before_it_joins_the_window():
    calibrator = Calibrator(AciConfig(), RetrievalConfig(), seed=0)
    calibrator.start([], list(range(1, 101)))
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
    calibrator = Calibrator(AciConfig(enabled=False), RetrievalConfig(), seed=0)
    calibrator.start([], [0.0])
    assert calibrator.weigh([9.0, 9.0])[0] == [1.0, 1.0]


@given(st.integers(0, 16), st.integers(0, 99), st.sampled_from([0.02, 0.3]))
def test_late_scores_are_judged_by_the_threshold_that_served_them(delay, seed, gamma):
    rng, steps = np.random.default_rng(seed), 120
    calibrator = Calibrator(AciConfig(), RetrievalConfig(alpha=0.2, gamma=gamma, window=50), seed)
    calibrator.start(rng.random(30).tolist(), [])
    served, errors = {}, []
    for step in range(steps):
        for ahead in range(step, step + delay + 1):
            served.setdefault(ahead, calibrator.threshold(ahead))
        scores = rng.random(8) ** (0.1 if step // 20 % 2 else 5)
        figures = calibrator.track(step, scores.tolist())
        assert figures["retrieval_threshold"] == served[step]
        assert figures["retrieval_error"] == np.mean(scores > served[step])
        errors.append(figures["retrieval_error"])
    assert abs(np.mean(errors) - 0.2) <= (0.8 + (delay + 1) * gamma) / (gamma * steps)
