"""Which passages of a pool to show, and the threshold that makes them hold the evidence."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import softmax

from cas_dist.conformal.quantile import conformal_quantile, shortfall

Rule = Literal["aps", "aps_inclusive", "lac", "top_k"]
Guarantee = Literal["conditional", "marginal"]

# A pool's similarities, best first, and the rank from 0 of its first evidence, if it has any.
Example = tuple[ArrayLike, int | None]

KEEP_POOL = 1.0  # no score is higher


@dataclass(frozen=True)
class SetRule:
    """Shows the first passages of a pool. Calibration and serving must use equal rules and pools.

    A `conditional` guarantee is for pools that hold the evidence, a `marginal` one for all pools.
    """

    name: Rule = "aps"
    guarantee: Guarantee = "conditional"
    temperature: float = 0.01
    min_size: int = 1
    top_k: int = 3

    def __post_init__(self) -> None:
        for value, kind in ((self.name, Rule), (self.guarantee, Guarantee)):
            if value not in get_args(kind):
                raise ValueError(f"{value!r} is not one of {', '.join(get_args(kind))}")
        if not self.temperature > 0:
            raise ValueError(f"the temperature must be positive, not {self.temperature}")

    def scores(self, similarities: ArrayLike) -> NDArray[np.float64]:
        """For each passage of a pool, or of each row. They lie in [0, 1] and never fall."""
        if self.name == "top_k":
            raise ValueError("top_k has no scores, and needs no threshold")
        values = np.asarray(similarities, dtype=float)
        if not np.isfinite(values).all() or (np.diff(values) > 0).any():
            raise ValueError("a pool is a list of finite similarities, the highest first")
        if not values.size:
            return values
        mass: NDArray[np.float64] = softmax(values / self.temperature, axis=-1)
        if self.name == "lac":
            return 1 - mass
        through = np.cumsum(mass, axis=-1).clip(max=1.0)
        if self.name == "aps_inclusive":
            return through
        return np.concatenate((np.zeros_like(mass[..., :1]), through[..., :-1]), axis=-1)

    def size(self, similarities: ArrayLike, threshold: float = KEEP_POOL) -> int:
        """How many passages to show."""
        return int(self.sizes([similarities], threshold)[0])

    def sizes(self, pools: ArrayLike | list[ArrayLike], threshold: float) -> NDArray[np.int64]:
        """The same for each row."""
        values = np.asarray(pools, dtype=float)
        if self.name == "top_k":
            return np.full(len(values), min(self.top_k, values.shape[1]))
        scores = self.scores(values)
        shown = (scores <= threshold).sum(1)
        if self.name == "aps_inclusive":  # it rounds up, to the passage that reaches the threshold
            shown = np.maximum(shown, (scores < threshold).sum(1) + 1)
        return np.asarray(np.minimum(np.maximum(shown, self.min_size), values.shape[1]))

    def evidence_scores(self, examples: Iterable[Example]) -> list[float]:
        """The threshold that each example needs. No threshold makes up for a pool's miss."""
        return [
            math.inf if rank is None else float(self.scores(similarities)[rank])
            for similarities, rank in examples
            if rank is not None or self.guarantee == "marginal"
        ]

    def fit(self, examples: Iterable[Example], alpha: float) -> float:
        """The threshold for coverage 1 − alpha. Raises ValueError if the examples give none."""
        scores = self.evidence_scores(examples)
        if reason := shortfall(alpha, len(scores), scores.count(math.inf)):
            raise ValueError(reason)
        return conformal_quantile(scores, alpha)
