"""Adaptive conformal inference (Gibbs and Candès, 2021) over batches of scores."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Cutoff = tuple[float, float]  # a threshold, and the draw that splits scores equal to it


@dataclass(frozen=True)
class Judgement:
    flagged: NDArray[np.bool_]  # [batch]
    alpha: float  # the level that judged this batch
    threshold: float


class AdaptiveThreshold:
    """Flags the highest scores, steering its level so that a `target` share is flagged.

    Without `smoothing` and `clip`, the mean of T batches' flagged shares is within
    (max(target, 1 − target) + gamma) / (gamma T) of the target, for any finite scores.
    An infinite score is always flagged.
    """

    def __init__(
        self,
        target: float,
        gamma: float,
        window: int,
        seed: int = 0,
        smoothing: float = 1.0,
        clip: float | None = None,
    ) -> None:
        self.alpha = target
        self._target = target
        self._gamma = gamma
        self._size = window
        self._smoothing = smoothing
        self._clip = clip
        self._error = 0.0
        self._random = np.random.default_rng(seed)
        self._window = np.empty((0, 2))  # a score, and the draw that orders it among equals

    @property
    def threshold(self) -> float:
        """The one that will judge the next batch."""
        return self.cutoff[0]

    def snapshot(self) -> dict[str, Any]:
        """All that changes, as plain values."""
        random, window = self._random.bit_generator.state, self._window.tolist()
        return {"alpha": self.alpha, "error": self._error, "random": random, "window": window}

    def restore(self, snapshot: dict[str, Any]) -> None:
        self.alpha, self._error = snapshot["alpha"], snapshot["error"]
        self._random.bit_generator.state = snapshot["random"]
        self._window = np.reshape(snapshot["window"], (-1, 2))

    def remember(self, scores: ArrayLike) -> None:
        """Add scores to the window without judging them."""
        self._extend(self._with_draws(scores))

    def judge(self, scores: ArrayLike, served: Cutoff | None = None) -> Judgement:
        """Flag a batch, then update the level and let the batch join the window.

        Scores that arrive d batches late are judged by the `cutoff` that `served` them. The
        bound then has (d + 1) gamma in place of its first gamma.
        """
        batch = self._with_draws(scores)
        threshold, draw = served or self.cutoff
        flagged = (batch[:, 0] > threshold) | ((batch[:, 0] == threshold) & (batch[:, 1] > draw))
        flagged |= batch[:, 0] == math.inf
        judgement = Judgement(flagged, self.alpha, threshold)
        if len(batch):
            self._error += self._smoothing * (float(flagged.mean()) - self._error)
            self.alpha += self._gamma * (self._target - self._error)
            if self._clip is not None:
                self.alpha = min(max(self.alpha, self._clip), 1 - self._clip)
            self._extend(batch)
        return judgement

    @property
    def cutoff(self) -> Cutoff:
        if self.alpha >= 1:
            return -math.inf, -1.0
        if self.alpha <= 0 or not len(self._window):
            return math.inf, 1.0
        order = np.lexsort((self._window[:, 1], self._window[:, 0]))
        rank = math.ceil(round((1 - self.alpha) * len(order), 9))  # 10 × (1 − 0.7) is not above 3
        score, draw = self._window[order[max(rank, 1) - 1]]
        return float(score), float(draw)

    def _with_draws(self, scores: ArrayLike) -> NDArray[np.float64]:
        values = np.asarray(scores, dtype=float)
        if np.isnan(values).any():
            raise ValueError("a score is NaN")
        return np.column_stack((values, self._random.random(len(values))))

    def _extend(self, batch: NDArray[np.float64]) -> None:
        # Shuffled, so that what falls out of the window is a random part of its batch.
        self._window = np.concatenate((self._window, self._random.permutation(batch)))
        self._window = self._window[-self._size :]
