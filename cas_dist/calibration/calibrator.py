"""The one owner of q̂ and α_t during training."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cas_dist.config import AciConfig, RetrievalConfig
from cas_dist.conformal import AdaptiveThreshold, Judgement, ThresholdTracker
from cas_dist.conformal.aci import Cutoff

Figures = dict[str, float | None]
Snapshot = dict[str, Any]


class Calibrator:
    def __init__(self, aci: AciConfig, retrieval: RetrievalConfig, seed: int) -> None:
        self._config, self._retrieval, self._seed = aci, retrieval, seed
        self._aci = AdaptiveThreshold(
            aci.target, aci.gamma, aci.window, seed, aci.smoothing, aci.clip
        )
        self._served: dict[int, tuple[float, Cutoff]] = {}

    def start(self, evidence_scores: Sequence[float], answer_scores: Sequence[float]) -> None:
        """Begin from the initial policy's scores on the calibration questions."""
        self._track_from(evidence_scores, max(self._retrieval.window, len(evidence_scores) + 1))
        self._aci.remember(answer_scores)

    def snapshot(self) -> Snapshot:
        return {
            "aci": self._aci.snapshot(),
            "tracker": self._tracker.aci.snapshot(),
            "window": self._window,
            "served": [[step, q, *cutoff] for step, (q, cutoff) in self._served.items()],
        }

    def restore(self, snapshot: Snapshot) -> None:
        self._track_from([], snapshot["window"])
        self._tracker.aci.restore(snapshot["tracker"])
        self._aci.restore(snapshot["aci"])
        self._served = {step: (q, (score, draw)) for step, q, score, draw in snapshot["served"]}

    def threshold(self, step: int) -> float:
        """The q̂ for a step's searches. It stays the same until they are tracked."""
        return self._served.setdefault(step, (self._tracker.threshold, self._tracker.cutoff))[0]

    def track(self, step: int, scores: Sequence[float]) -> Figures:
        """Move q̂ by the evidence scores of a step's searches."""
        threshold, cutoff = self._served.pop(step)
        tracking = self._retrieval.track and scores
        judgement = self._tracker.update(scores, cutoff) if tracking else None
        return {"retrieval_threshold": threshold} | _figures("retrieval", judgement)

    def weigh(self, scores: Sequence[float]) -> tuple[list[float], Figures]:
        """A weight for each of a step's episodes, and the step's ACI figures."""
        if not self._config.enabled or not scores:
            return [1.0] * len(scores), _figures("aci", None) | {"aci_threshold": None}
        judgement = self._aci.judge(scores)
        weights = np.where(judgement.flagged, self._config.flagged_weight, 1.0).tolist()
        return weights, _figures("aci", judgement) | {"aci_threshold": judgement.threshold}

    def _track_from(self, scores: Sequence[float], window: int) -> None:
        self._window, alpha, gamma = window, self._retrieval.alpha, self._retrieval.gamma
        self._tracker = ThresholdTracker(scores, alpha, gamma, window, self._seed)


def _figures(name: str, judgement: Judgement | None) -> Figures:
    return {
        f"{name}_alpha": judgement.alpha if judgement else None,
        f"{name}_error": float(judgement.flagged.mean()) if judgement else None,
    }
