"""The one owner of q̂ and α_t during training."""

from collections.abc import Sequence

import numpy as np

from cas_dist.config import AciConfig
from cas_dist.conformal import AdaptiveThreshold


class Calibrator:
    def __init__(self, config: AciConfig, seed: int) -> None:
        self._config = config
        self._aci = AdaptiveThreshold(
            config.target, config.gamma, config.window, seed, config.smoothing, config.clip
        )

    def start(self, threshold: float, scores: Sequence[float]) -> None:
        """Begin from the initial policy's q̂, and its scores on the calibration questions."""
        self._threshold = threshold
        self._aci.remember(scores)

    def threshold(self) -> float:
        return self._threshold

    def weigh(self, scores: Sequence[float]) -> tuple[list[float], dict[str, float | None]]:
        """A weight for each of a step's episodes, and the step's ACI figures."""
        if not self._config.enabled or not scores:
            return [1.0] * len(scores), dict.fromkeys(("aci_alpha", "aci_threshold", "aci_error"))
        judgement = self._aci.judge(scores)
        return np.where(judgement.flagged, self._config.flagged_weight, 1.0).tolist(), {
            "aci_alpha": judgement.alpha,
            "aci_threshold": judgement.threshold,
            "aci_error": float(judgement.flagged.mean()),
        }
