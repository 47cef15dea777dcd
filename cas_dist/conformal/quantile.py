"""The threshold of split conformal prediction."""

import math
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike


def conformal_quantile(scores: ArrayLike, alpha: float) -> float:
    """The ⌈(n+1)(1−α)⌉-th smallest of n scores, or infinity if there are too few.

    A new score from the same distribution is at most this with probability 1 − α or more.
    """
    ordered = np.sort(np.asarray(scores, dtype=float))
    rank = math.ceil((len(ordered) + 1) * (1 - _exact(alpha)))
    return float(ordered[rank - 1]) if rank <= len(ordered) else math.inf


def examples_needed(alpha: float) -> int:
    """The fewest scores that give a finite threshold."""
    return math.ceil(1 / _exact(alpha)) - 1


def shortfall(alpha: float, n: int, misses: int = 0) -> str | None:
    """Why n scores, of which `misses` are infinite, give no finite threshold; None if they do."""
    if n < (needed := examples_needed(alpha)):
        return f"alpha={alpha} needs {needed} calibration searches with a score, and there are {n}"
    if (reachable := Fraction(n - misses, n + 1)) < 1 - _exact(alpha):
        return (
            f"the pool holds the evidence in {n - misses} of {n} calibration searches, so the "
            f"highest marginal coverage within reach is {math.floor(1000 * reachable) / 10:g}% "
            f"(alpha={math.ceil(1000 * (1 - reachable)) / 1000:g})"
        )
    return None


def _exact(alpha: float) -> Fraction:
    if not 0 < alpha < 1:
        raise ValueError(f"alpha must lie between 0 and 1, not {alpha}")
    # In floating point 10 × (1 − 0.7) exceeds 3, and would round up a whole rank.
    return Fraction(str(alpha))
