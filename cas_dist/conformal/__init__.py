"""Conformal prediction for retrieval and for weighting episodes. It needs only NumPy and SciPy."""

from cas_dist.conformal.aci import AdaptiveThreshold, Judgement
from cas_dist.conformal.quantile import conformal_quantile, examples_needed
from cas_dist.conformal.sets import aps_scores, aps_set_size

__all__ = [
    "AdaptiveThreshold",
    "Judgement",
    "aps_scores",
    "aps_set_size",
    "conformal_quantile",
    "examples_needed",
]
