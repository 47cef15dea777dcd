"""How well stated confidences match outcomes. A figure that nothing defines is None."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, log_expit, logit

BINS = 10
EDGE = 0.005  # 0 and 100 stand for what rounds to them, so that they have a logit to scale
MAX_SCALE = 100.0

Values = NDArray[np.float64]  # [answers]; outcomes are 0 or 1


def confidence_figures(stated: Values, correct: Values) -> dict[str, float | None]:
    if not len(stated):
        return dict.fromkeys(("mean_confidence", "ece", "brier", "auroc", "mcip"))
    wrong = stated[correct == 0]
    return {
        "mean_confidence": float(stated.mean()),
        "ece": expected_calibration_error(stated, correct),
        "brier": float(np.mean((stated - correct) ** 2)),
        "auroc": auroc(stated, correct),
        "mcip": float(wrong.mean()) if len(wrong) else None,
    }


def bin_numbers(stated: Values) -> NDArray[np.int64]:
    """Ten bins of equal width, each of which includes its upper edge."""
    return np.ceil(np.round(stated * BINS, 9)).astype(np.int64).clip(min=1)


def expected_calibration_error(stated: Values, correct: Values) -> float:
    return float(np.abs(np.bincount(bin_numbers(stated), stated - correct)).sum() / len(stated))


def auroc(stated: Values, correct: Values) -> float | None:
    """The chance that a right answer has more confidence than a wrong one. A tie counts half."""
    levels = np.unique(stated, return_inverse=True)[1]
    right, wrong = np.bincount(levels, weights=correct), np.bincount(levels, weights=1 - correct)
    pairs = right.sum() * wrong.sum()
    return float(right @ (wrong.cumsum() - wrong / 2) / pairs) if pairs else None


@dataclass(frozen=True)
class Baselines:
    """Two ways to calibrate after training, from held-out answers."""

    scale: float  # the temperature that divides a confidence's logit
    base_rate: float

    @classmethod
    def fit(cls, stated: Values, correct: Values) -> "Baselines":
        from scipy.optimize import minimize_scalar

        margins = _logits(stated) * (2 * correct - 1)
        # The likelihood is concave in the inverse of the temperature.
        best = minimize_scalar(
            lambda inverse: -log_expit(inverse * margins).sum(), bounds=(1 / MAX_SCALE, MAX_SCALE)
        )
        return cls(float(1 / best.x), float(correct.mean()))

    def confidences(self, stated: float) -> dict[str, float]:
        scaled = float(expit(_logits(np.asarray(stated)) / self.scale))
        return {"scaled_confidence": scaled, "base_rate_confidence": self.base_rate}


def _logits(stated: Values) -> Values:
    return np.asarray(logit(stated.clip(EDGE, 1 - EDGE)))
