"""The change in exact match between two evaluations of the same questions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from scipy.special import ndtri

from cas_dist.evaluation.metrics import Row, Summary, scored_rows
from cas_dist.evaluation.report import Evaluation


@dataclass(frozen=True)
class Gain:
    questions: int
    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class Outcome:
    temperature: float
    before: Summary | None
    after: Summary
    gain: Gain | None


def compare(temperature: float, before: Evaluation | None, after: Evaluation) -> Outcome:
    if before is None:
        return Outcome(temperature, None, after.summary, None)
    return Outcome(temperature, before.summary, after.summary, paired_gain(before.rows, after.rows))


def paired_gain(before: Sequence[Row], after: Sequence[Row], level: float = 0.95) -> Gain:
    """With the interval of Bonett and Price (2012), which holds on few questions too."""
    earlier, later = (
        {row["question_id"]: row["correct"] for row in scored_rows(rows)}
        for rows in (before, after)
    )
    changes = [later[id] - earlier[id] for id in earlier.keys() & later.keys()]
    won, lost = ((changes.count(change) + 1) / (len(changes) + 2) for change in (1, -1))
    error = math.sqrt((won + lost - (won - lost) ** 2) / (len(changes) + 2))
    margin = float(ndtri((1 + level) / 2)) * error
    low, high = max(-1.0, won - lost - margin), min(1.0, won - lost + margin)
    return Gain(len(changes), sum(changes) / max(1, len(changes)), low, high)
