"""Answer or abstain, by Learn-then-Test (Angelopoulos et al., 2021)."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import bdtr, bdtri

CANDIDATES = 10


@dataclass(frozen=True)
class Cutoff:
    """How the rule "answer when the confidence is above `threshold`" did on held-out questions."""

    threshold: float
    answered: int
    wrong: int


@dataclass(frozen=True)
class Abstention:
    """Each cutoff is tested at delta / 10, so all hold together and `max_error` may come later."""

    cutoffs: tuple[Cutoff, ...]

    @classmethod
    def fit(cls, confidences: ArrayLike, correct: ArrayLike) -> "Abstention":
        """From one answer to each question. A confidence of 0 is never answered."""
        values, right = np.asarray(confidences, dtype=float), np.asarray(correct, dtype=bool)
        if values.shape != right.shape or not ((values >= 0) & (values <= 1)).all():
            raise ValueError("each answer needs one confidence between 0 and 1")
        # Answers strictly above a decile are a fair sample of all such answers, ties or not.
        ordered = np.append(0.0, np.sort(values[values > 0]))
        deciles = ordered[np.arange(CANDIDATES) * (len(ordered) - 1) // CANDIDATES]
        return cls(
            tuple(
                Cutoff(float(at), int((values > at).sum()), int((~right[values > at]).sum()))
                for at in np.unique(deciles)
            )
        )

    def threshold(self, max_error: float, delta: float) -> float | None:
        """Above it, at most `max_error` of answers are wrong, with probability 1 − delta or more.

        It is the lowest that can be shown to do so, or None if there is none.
        """
        _require_levels(max_error, delta)
        passed = (
            each.threshold
            for each in self.cutoffs
            if bdtr(each.wrong, each.answered, max_error) <= delta / CANDIDATES
        )
        return min(passed, default=None)

    def lowest_error(self, delta: float) -> float:
        """The lowest `max_error` that has a threshold; 1 if none has."""
        _require_levels(delta)
        bounds = (
            float(bdtri(each.wrong, each.answered, delta / CANDIDATES))
            for each in self.cutoffs
            if each.wrong < each.answered
        )
        return min(bounds, default=1.0)


def answers_needed(max_error: float, delta: float) -> int:
    """The fewest answers that can pass the test, if all of them are right."""
    _require_levels(max_error, delta)
    return math.ceil(math.log(delta / CANDIDATES) / math.log1p(-max_error))


def _require_levels(*levels: float) -> None:
    if not all(0 < level < 1 for level in levels):
        raise ValueError(f"max_error and delta must lie between 0 and 1, not {levels}")
