"""CAR's rewards, what they teach through our advantages, and the figures that measure it."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, roc_auc_score

from cas_dist.calibration.calibrator import Calibrator
from cas_dist.config import RewardConfig
from cas_dist.config.loading import load_config
from cas_dist.data.records import Question
from cas_dist.episode import Ending, Episode, Group, Turn
from cas_dist.evaluation.baselines import add_baselines
from cas_dist.evaluation.confidence import Baselines, confidence_figures
from cas_dist.evaluation.intervals import intervals, wilson
from cas_dist.evaluation.metrics import episode_row, summarize
from cas_dist.evaluation.pilot import pilot_study
from cas_dist.grading import built_in_reward
from cas_dist.learner.advantages import token_advantages
from cas_dist.learner.batches import grpo_batches
from cas_dist.rewards import brier_reward, mscr_reward


def episode(correct, confidence, id="q", **fields):
    fields = {"valid": confidence is not None, "ending": Ending.ANSWERED} | fields
    question, prompt = Question(str(id), f"Why {id}?", ("a",)), np.zeros(1, np.int32)
    stated = {"confidence": confidence, "confidence_asked": True}
    return Episode(question, prompt, correct=bool(correct), **stated, **fields)


def rows(*outcomes):
    return [episode_row(episode(*outcome)) for outcome in outcomes]


@pytest.mark.parametrize(
    ("correct", "confidence", "valid", "expected"),
    [
        (True, 0.8, True, (1, 0.96, 1.96)),
        (False, 0.8, True, (0, -0.64, -0.64)),
        (True, 0.0, True, (1, 0, 1)),
        (False, 0.0, True, (0, 0, 0)),
        (True, 0.8, False, (0.8, 0.76, 1.76)),
        (True, None, False, (0.8, -0.2, 0.8)),
        (False, None, False, (-0.2, -1.2, -1.2)),
    ],
)
def test_rewards_by_hand(correct, confidence, valid, expected):
    made = episode(correct, confidence, valid=valid)
    rewards = [built_in_reward(made, RewardConfig(n)) for n in ("accuracy", "brier", "mscr")]
    assert rewards == pytest.approx(expected)


def test_unequal_weights_by_hand():
    weights = {"brier_weight": 0.5, "right_weight": 2, "wrong_weight": 3}
    made = itertools.product(("brier", "mscr"), (episode(True, 0.6), episode(False, 0.6)))
    rewards = [built_in_reward(each, RewardConfig(name, **weights)) for name, each in made]
    assert rewards == pytest.approx([0.92, -0.18, 2.68, -1.08])


@given(st.booleans(), st.floats(0, 1), st.floats(0, 5))
def test_mscr_with_equal_weights_is_a_scaled_brier_reward(correct, confidence, beta):
    brier = brier_reward(correct, confidence, beta / (1 + beta))
    assert mscr_reward(correct, confidence, beta, beta) == pytest.approx(
        (1 + beta) * brier, abs=1e-9
    )


ACCURACIES, LEVELS = np.array([0.3, 0.7]), np.linspace(0, 1, 11)


def learnt_confidences(*overrides, weight_the_confidence=False):
    """A table of logits for each kind of question. Wrong answers have higher ACI scores."""
    config = load_config([*overrides, "grpo.questions_per_update=999"])
    rng, logits = np.random.default_rng(0), np.zeros((2, len(LEVELS)))
    calibrator = Calibrator(config.aci, config.retrieval, seed=0)
    for step in range(1, 301):
        policy, groups = special.softmax(logits, axis=1), []
        for kind in [0, 1] * 12:
            groups.append(Group([], 1.0))
            for level in rng.choice(len(LEVELS), 5, p=policy[kind]):
                made = episode(rng.random() < ACCURACIES[kind], LEVELS[level])
                made.append_turn(Turn(np.array([kind, level], np.int32), np.zeros(2, "f4"), 0))
                made.confidence_tokens = 0 if weight_the_confidence else 1
                made.reward, made.score = built_in_reward(made, config.reward), rng.random()
                made.score += not made.correct
                groups[-1].episodes.append(made)
        episodes = [each for group in groups for each in group.episodes]
        for made, weight in zip(
            episodes, calibrator.weigh([e.score for e in episodes])[0], strict=True
        ):
            made.weight = weight
        [batch] = grpo_batches(groups, config.grpo, step, step, config.reward)
        for sample in batch.samples:
            kind, level = sample.tokens[-2:]
            advantage = np.broadcast_to(sample.advantage, 2)[-1]
            logits[kind] += 0.025 * advantage * (np.eye(len(LEVELS))[level] - policy[kind])
    return special.softmax(logits, axis=1) @ LEVELS


@pytest.mark.parametrize("reward", ["mscr", "brier"])
@pytest.mark.parametrize("aci", ["false", "true"])
@pytest.mark.parametrize("weight", ["4", "null"])
def test_a_tabular_policy_learns_its_true_accuracy(reward, aci, weight):
    settings = f"reward={reward}", f"aci.enabled={aci}", f"grpo.confidence_weight={weight}"
    assert learnt_confidences(*settings) == pytest.approx(ACCURACIES, abs=0.04)


def test_a_confidence_is_credited_against_its_siblings_on_its_own_outcome():
    group = [episode(True, 0.9), episode(False, 0.5), episode(False, 0.1)]
    for made in group:
        made.append_turn(Turn(np.ones(2, np.int32), np.zeros(2, "f4"), 0))
        made.confidence_tokens, made.weight = 1, 0.5

    def by_token(name, step):
        config = load_config([f"reward={name}"])
        for made in group:
            made.reward = built_in_reward(made, config.reward)
        return np.array(token_advantages(group, config.grpo, config.reward, step))

    rewards, errors = np.array([1.99, -0.25, -0.01]), np.array([0.01, 0.25, 0.01])
    late, early = by_token("mscr", 100), by_token("mscr", 50)
    assert late[:, 0] == pytest.approx(0.5 * (rewards - rewards.mean()))
    assert late[:, 1] == pytest.approx(4 * ((0.01 + 0.25 + 0.81) / 3 - errors))
    distances = np.array([1.2, 0.8, 1.2])
    assert (early - late)[:, 1] == pytest.approx(4 * 0.4 * (distances - distances.mean()))
    assert by_token("accuracy", 1)[:, 1] == pytest.approx([2 / 3, -1 / 3, -1 / 3])


def test_it_would_not_with_standardised_advantages_or_a_weighted_confidence():
    plain = "reward=mscr", "grpo.confidence_weight=null"
    divided = learnt_confidences(*plain, "aci.enabled=false", "grpo.divide_by_std=true")
    assert np.abs(divided - ACCURACIES).max() > 0.1
    weighted = learnt_confidences(*plain, "aci.flagged_weight=0", weight_the_confidence=True)
    assert (weighted - ACCURACIES).max() > 0.08


@given(
    st.lists(st.tuples(st.integers(0, 100), st.booleans()), min_size=1, max_size=40),
    st.sampled_from(["mixed", "all right", "all wrong", "constant"]),
)
def test_figures_match_scikit_learn(answers, case):
    stated, correct = np.array(answers, dtype=float).T
    stated = np.full_like(stated, 0.7) if case == "constant" else stated / 100
    correct = {"all right": correct * 0 + 1, "all wrong": correct * 0}.get(case, correct)
    accuracy, confidence = calibration_curve(correct, stated, n_bins=10, pos_label=1)
    counts = np.unique(np.searchsorted(np.linspace(0, 1, 11)[1:-1], stated), return_counts=True)[1]
    assert confidence_figures(stated, correct) == {
        "mean_confidence": pytest.approx(stated.mean()),
        "ece": pytest.approx(np.average(abs(accuracy - confidence), weights=counts)),
        "brier": pytest.approx(brier_score_loss(correct, stated, pos_label=1)),
        "auroc": pytest.approx(roc_auc_score(correct, stated)) if np.ptp(correct) else None,
        "mcip": None if correct.all() else pytest.approx(np.average(stated, weights=1 - correct)),
    }


def test_temperature_scaling_is_logistic_regression_on_the_logit():
    rng = np.random.default_rng(0)
    stated = rng.uniform(0.01, 0.99, 2000)
    correct = (rng.random(2000) < special.expit(special.logit(stated) / 3)).astype(float)
    reference = LogisticRegression(C=1e9, fit_intercept=False, tol=1e-8)
    reference.fit(special.logit(stated)[:, None], correct)
    scaled = Baselines.fit(stated, correct).confidences(0.9)["scaled_confidence"]
    assert scaled == pytest.approx(reference.predict_proba([[special.logit(0.9)]])[0, 1], abs=1e-4)


def test_a_baseline_is_never_fitted_on_the_question_that_it_judges():
    def guess(first_correct):
        made = rows((first_correct, 1.0, 0), *((n % 3 == 0, 0.9, n) for n in range(1, 30)))
        add_baselines(made, None)
        return [(row["scaled_confidence"], row["base_rate_confidence"]) for row in made]

    right, wrong = guess(True), guess(False)
    assert right[0] == wrong[0]
    assert right != wrong


def test_missing_confidences_are_counted():
    summary = summarize(rows((1, 0.9, 0), (0, 0.4, 1), (1, None, 2)))
    assert (summary["missing_confidences"], summary["exact_match"]) == (1, 2 / 3)
    assert summary["brier"] == pytest.approx(0.085)
    nothing = summarize(rows((1, None, 0)))
    assert (nothing["missing_confidences"], nothing["ece"]) == (1, None)


@given(st.lists(st.lists(st.booleans(), min_size=5, max_size=5), min_size=1, max_size=4))
def test_pass_at_k_is_the_mean_over_all_subsets(questions):
    summary = summarize(rows(*((c, 0.5, n) for n, each in enumerate(questions) for c in each)))
    for k in (2, 4, 5):
        subsets = [any(part) for each in questions for part in itertools.combinations(each, k)]
        assert summary[f"pass_at_{k}"] == pytest.approx(np.mean(subsets))


@pytest.mark.parametrize("right", [0, 7, 30])
def test_wilsons_interval_matches_scipy(right):
    expected = stats.binomtest(right, 30).proportion_ci(method="wilson")
    assert wilson(right / 30, 30) == pytest.approx(tuple(expected))


def test_the_bootstrap_matches_scipy_and_copies_of_a_question_do_not_narrow_it():
    rng = np.random.default_rng(0)
    stated = rng.random(300).round(2)
    correct = rng.random(300) < stated
    once = rows(*zip(correct, stated, range(300), strict=True))
    expected = stats.bootstrap(((stated - correct) ** 2,), np.mean, method="percentile", rng=0)
    for made in (once, once * 4):
        found = intervals(made, summarize(made))
        assert found["brier"] == pytest.approx(tuple(expected.confidence_interval), abs=0.004)
        assert found["exact_match"] == pytest.approx(wilson(correct.mean(), 300))


def test_the_pilot_compares_the_common_wrong_answers_as_scipy_does():
    rng = np.random.default_rng(0)
    stated, correct = rng.random((3, 60)), rng.random((3, 60)) < 0.2
    common = np.flatnonzero(~correct.any(0))
    arms = {
        n: rows(*zip(correct[i], stated[i], range(60), strict=True)) for i, n in enumerate("abc")
    }
    arms["c"][common[0]]["confidence"] = None
    arms["b"].reverse()
    pilot, compared = pilot_study(arms), stated[:, common[1:]]
    assert (pilot.common_wrong, pilot.compared) == (len(common), len(common) - 1)
    assert list(pilot.mcip.values()) == pytest.approx(compared.mean(1))
    for test, (first, second) in zip(pilot.tests, itertools.combinations(compared, 2), strict=True):
        expected = stats.ttest_rel(second, first)
        assert test.p_value == pytest.approx(expected.pvalue)
        assert test.interval == pytest.approx(tuple(expected.confidence_interval()))


def test_a_pilot_with_nothing_in_common_or_no_spread_has_no_test():
    for right, count in ((True, 0), (False, 2)):
        pilot = pilot_study(
            {"a": rows((0, 0.2, 0), (0, 0.2, 1)), "b": rows((right, 0.9, 0), (right, 0.9, 1))}
        )
        assert (pilot.compared, pilot.tests[0].p_value) == (count, None)
