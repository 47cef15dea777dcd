"""95% intervals. The unit is the question, since its samples are not independent."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from cas_dist.evaluation.confidence import Values, confidence_figures
from cas_dist.evaluation.metrics import Row, Summary, column, scored_rows

RESAMPLES = 1000
Z = float(ndtri(0.975))

Interval = tuple[float, float]


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def intervals(rows: Sequence[Row], summary: Summary) -> dict[str, Interval]:
    """Wilson's for the shares of right answers, and the percentile bootstrap's for the rest."""
    if not (rows := scored_rows(rows)):
        return {}
    count = len({row["question_id"] for row in rows})
    passes = {name: share for name, share in summary.items() if name.startswith("pass_at_")}
    found = {name: (low, high) for name, (_, low, high) in estimates(rows).items()}
    return found | {name: wilson(share or 0.0, count) for name, share in passes.items()}


def estimates(rows: Sequence[Row]) -> dict[str, Estimate]:
    if not rows:
        return {}
    share, count = float(column(rows, "correct").mean()), len({row["question_id"] for row in rows})
    return {"exact_match": Estimate(share, *wilson(share, count))} | percentiles(resampled(rows))


def resampled(rows: Sequence[Row]) -> dict[str, Values]:
    """Each figure, and then its resamples. Rows of the same questions get the same draws."""
    questions = np.unique([row["question_id"] for row in rows], return_inverse=True)[1]
    count, rng = int(questions.max()) + 1, np.random.default_rng(0)
    stated, correct = column(rows, "confidence"), column(rows, "correct")
    costs = {
        f"{name}_per_episode": column(rows, name) for name in ("tool_calls", "passages", "tokens")
    }
    means = {"f1": column(rows, "f1"), **costs}
    covered, found = np.transpose([_coverage_counts(row) for row in rows])

    def figures(copies: NDArray[np.int64]) -> Summary:
        picked = np.repeat(np.arange(len(rows)), copies[questions])
        stating, pools = picked[~np.isnan(stated[picked])], found[picked].sum()
        return {
            **{name: values[picked].mean() for name, values in means.items()},
            "coverage": covered[picked].sum() / pools if pools else None,
            **confidence_figures(stated[stating], correct[stating]),
        }

    draws = (
        np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(RESAMPLES)
    )
    drawn = [figures(np.ones(count, np.int64)), *map(figures, draws)]
    return {name: column(drawn, name) for name in drawn[0]}


def percentiles(figures: dict[str, Values]) -> dict[str, Estimate]:
    return {
        name: Estimate(float(values[0]), *np.nanpercentile(values[1:], (2.5, 97.5)).tolist())
        for name, values in figures.items()
        if not np.isnan(values[0])
    }


def _coverage_counts(row: Row) -> tuple[int, int]:
    found = [x for x in row["searches"] if x["labelled"] and x["evidence_rank"] is not None]
    return sum(search["covered"] for search in found), len(found)


def wilson(share: float, count: int) -> Interval:
    centre, margin = (
        share + Z**2 / (2 * count),
        Z * math.sqrt(share * (1 - share) / count + (Z / (2 * count)) ** 2),
    )
    scale = 1 + Z**2 / count
    return max(0.0, (centre - margin) / scale), min(1.0, (centre + margin) / scale)
