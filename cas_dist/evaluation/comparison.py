"""The change between two evaluations of the same questions."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from cas_dist.evaluation.intervals import Estimate, Z, percentiles, resampled
from cas_dist.evaluation.metrics import Row, Summary, mean, scored_rows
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


def paired_gain(before: Sequence[Row], after: Sequence[Row]) -> Gain:
    """With the interval of Bonett and Price (2012), which holds on few questions too."""
    earlier, later = _accuracies(before), _accuracies(after)
    changes = [later[id] - earlier[id] for id in sorted(earlier.keys() & later.keys())]
    padded = np.array([*changes, 1, -1])
    centre, margin = float(padded.mean()), Z * float(padded.std()) / math.sqrt(len(padded))
    low, high = max(-1.0, centre - margin), min(1.0, centre + margin)
    return Gain(len(changes), mean(changes) or 0.0, low, high)


def paired_differences(
    first: Sequence[Row], second: Sequence[Row]
) -> tuple[int, dict[str, Estimate]]:
    """How many questions they share, and on those each figure of `second` less that of `first`."""
    if not (shared := _accuracies(first).keys() & _accuracies(second).keys()):
        return 0, {}
    one, other = (
        resampled([row for row in scored_rows(rows) if row["question_id"] in shared])
        for rows in (first, second)
    )
    gain, rest = paired_gain(first, second), {name: other[name] - one[name] for name in one}
    accuracy = Estimate(gain.mean, gain.low, gain.high)
    return len(shared), {"exact_match": accuracy} | percentiles(rest)


def _accuracies(rows: Sequence[Row]) -> dict[str, float]:
    outcomes = defaultdict(list)
    for row in scored_rows(rows):
        outcomes[row["question_id"]].append(row["correct"])
    return {id: fmean(each) for id, each in outcomes.items()}
