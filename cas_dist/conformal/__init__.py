"""Conformal retrieval sets, adaptive thresholds and abstention. It needs only NumPy and SciPy."""

from cas_dist.conformal.abstention import Abstention, Cutoff, answers_needed
from cas_dist.conformal.aci import AdaptiveThreshold, Judgement
from cas_dist.conformal.quantile import conformal_quantile, examples_needed, shortfall
from cas_dist.conformal.sets import KEEP_POOL, SetRule
from cas_dist.conformal.tracking import ThresholdTracker

__all__ = [
    "KEEP_POOL",
    "Abstention",
    "AdaptiveThreshold",
    "Cutoff",
    "Judgement",
    "SetRule",
    "ThresholdTracker",
    "answers_needed",
    "conformal_quantile",
    "examples_needed",
    "shortfall",
]
