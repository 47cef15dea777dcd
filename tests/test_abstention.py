import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from cas_dist.calibration.answering import Answering, fit_answering, is_answered, summarize_answers
from cas_dist.calibration.promises import answer_promise
from cas_dist.config import AbstentionConfig
from cas_dist.conformal import Abstention, Cutoff, answers_needed

GRID = np.linspace(0.0005, 0.9995, 1000)
# Equally likely confidences, and the chance that an answer with each is right.
WORLDS = {
    "calibrated": (GRID, GRID),
    "all just too wrong": (GRID, np.full(1000, 0.799)),
    "worst when surest": (GRID, np.where(GRID > 0.8, 0.55, 0.86)),
    "tied": (np.ceil(GRID * 3) / 3, np.select([GRID < 1 / 3, GRID < 2 / 3], [0.3, 0.66], 0.93)),
}


def simulate(world, questions, trials, choose):
    """The shares of trials that make a promise of 20%, and that make a false one."""
    rng, (confidences, accuracy) = np.random.default_rng(0), WORLDS[world]
    errors = []
    for _ in range(trials):
        drawn = rng.integers(len(confidences), size=questions)
        threshold = choose(
            Abstention.fit(confidences[drawn], rng.random(questions) < accuracy[drawn])
        )
        if threshold is not None:
            errors.append(1 - accuracy[confidences > threshold].mean())
    return len(errors) / trials, np.sum(np.array(errors) > 0.2) / trials


@pytest.mark.parametrize("world", WORLDS)
@pytest.mark.parametrize("questions", [100, 1000])
def test_the_promise_is_false_in_at_most_delta_of_trials(world, questions):
    made, false = simulate(world, questions, 2000, lambda fit: fit.threshold(0.2, delta=0.1))
    assert false <= 0.1
    if questions == 1000 and world in ("calibrated", "tied"):
        assert made > 0.9


def test_trusting_the_observed_error_would_break_the_promise():
    def naive(fit):
        return next((c.threshold for c in fit.cutoffs if c.wrong <= 0.2 * c.answered), None)

    assert simulate("all just too wrong", 1000, 200, naive)[1] > 0.5


@given(
    st.lists(st.tuples(st.sampled_from([0, 0.2, 0.5, 0.9, 1]), st.booleans()), max_size=30),
    st.floats(0.05, 0.95),
    st.floats(0.01, 0.9),
)
def test_the_threshold_is_the_lowest_that_scipys_binomial_test_passes(answers, max_error, delta):
    answers *= 4
    fit = Abstention.fit([c for c, _ in answers], [right for _, right in answers])
    passed = []
    for cutoff in fit.cutoffs:
        wrong = [not right for confidence, right in answers if confidence > cutoff.threshold]
        if wrong and binomtest(sum(wrong), len(wrong), max_error, "less").pvalue <= delta / 10:
            passed.append(cutoff.threshold)
    assert fit.threshold(max_error, delta) == min(passed, default=None)
    assert bool(passed) == (max_error >= fit.lowest_error(delta))


@pytest.mark.parametrize("max_error", [0.01, 0.1, 0.2])
def test_the_number_needed_is_exact(max_error):
    needed = answers_needed(max_error, 0.1)
    fits = (Abstention.fit(np.ones(n), np.ones(n)) for n in (needed - 1, needed))
    assert [fit.threshold(max_error, 0.1) for fit in fits] == [None, 0.0]


def test_rates_by_hand():
    def row(answer, score, correct, ending="answered"):
        return {
            "answer": answer,
            "answers": ["a"],
            "score": score,
            "confidence": None,
            "confidence_asked": False,
        } | {
            "correct": correct,
            "ending": ending,
        }

    rows = [row("a", 0.1, True), row("b", 0.2, False), row("b", 3, False), row(None, 0, False)]
    rows.append(row(None, None, False, "tool_failed"))
    rates = [list(summarize_answers(rows, threshold).values())[1:] for threshold in (0.5, None)]
    assert rates == [[0.5, 0.5], [0.75, pytest.approx(2 / 3)]]
    fit = fit_answering(rows, {})
    assert (fit.questions, fit.abstention.cutoffs[0]) == (4, Cutoff(0, 3, 2))


def test_a_stated_confidence_decides_where_one_was_asked_for():
    row = {"answer": "a", "score": 0.0, "confidence_asked": True}
    answered = [is_answered(row | {"confidence": each}, 0.5) for each in (0.6, 0.5, None)]
    assert answered == [True, False, False]


def test_a_promise_that_cannot_be_made_says_what_it_would_take():
    answering = Answering(Abstention((Cutoff(0.5, 15, 0),)), 15, {})
    refusal = answer_promise(answering, AbstentionConfig())
    assert refusal.startswith("No promise")
    assert "takes 21," in refusal
    assert refusal.endswith("abstention.max_error=0.27.")
    promise = answer_promise(answering, AbstentionConfig(max_error=0.27))
    assert "above confidence 0.500" in promise
    assert "at most 27% of the answers" in promise
