"""A retrieval threshold that follows the queries as they change."""

import math
from collections.abc import Sequence

from cas_dist.conformal.aci import AdaptiveThreshold, Cutoff, Judgement
from cas_dist.conformal.sets import KEEP_POOL


class ThresholdTracker:
    """ACI over `SetRule.evidence_scores`, starting at the split threshold of `scores`.

    It steers by scores, with ties broken at random, and not by real misses. Those stay below
    alpha whenever the first passage is enough, which would wind the level up for a collapse.
    """

    def __init__(
        self,
        scores: Sequence[float],
        alpha: float,
        gamma: float = 0.02,
        window: int = 2000,
        seed: int = 0,
    ) -> None:
        self.aci = AdaptiveThreshold(alpha, gamma, window, seed)
        # One infinite score turns the plain quantile into the conformal one.
        self.aci.remember([*scores, math.inf])

    @property
    def threshold(self) -> float:
        return min(max(self.aci.threshold, 0.0), KEEP_POOL)

    @property
    def cutoff(self) -> Cutoff:
        """Keep it with a batch whose scores will arrive after other updates."""
        return self.aci.cutoff

    def update(self, scores: Sequence[float], served: Cutoff | None = None) -> Judgement:
        """Learn from the searches that `threshold` served. Without scores, nothing changes."""
        return self.aci.judge(scores, served)
