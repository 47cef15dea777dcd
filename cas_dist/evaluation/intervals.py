"""95% intervals. The unit is the question, since its samples are not independent."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from cas_dist.evaluation.confidence import confidence_figures
from cas_dist.evaluation.metrics import Row, Summary, column, scored_rows

RESAMPLES = 1000
Z = float(ndtri(0.975))

Interval = tuple[float, float]


def intervals(rows: Sequence[Row], summary: Summary) -> dict[str, Interval]:
    """Wilson's for the shares of right answers, and the percentile bootstrap's for the rest."""
    if not (rows := scored_rows(rows)):
        return {}
    questions = np.unique([row["question_id"] for row in rows], return_inverse=True)[1]
    count, rng = int(questions.max()) + 1, np.random.default_rng(0)
    stated, correct = column(rows, "confidence"), column(rows, "correct")
    means = {"f1": column(rows, "f1")}
    means |= {f"{name}_per_episode": column(rows, name) for name in ("tool_calls", "passages")}

    drawn: dict[str, list[float]] = defaultdict(list)
    for _ in range(RESAMPLES):
        copies = np.bincount(rng.integers(count, size=count), minlength=count)[questions]
        picked = np.repeat(np.arange(len(rows)), copies)
        stating = picked[~np.isnan(stated[picked])]
        figures = confidence_figures(stated[stating], correct[stating])
        figures |= {name: float(values[picked].mean()) for name, values in means.items()}
        for name, value in figures.items():
            if value is not None:
                drawn[name].append(value)

    shares = {name: summary[name] for name in summary if name.startswith(("exact_m", "pass_at_"))}
    return {name: wilson(share or 0.0, count) for name, share in shares.items()} | {
        name: (float(np.percentile(values, 2.5)), float(np.percentile(values, 97.5)))
        for name, values in drawn.items()
    }


def wilson(share: float, count: int) -> Interval:
    centre, margin = (
        share + Z**2 / (2 * count),
        Z * math.sqrt(share * (1 - share) / count + (Z / (2 * count)) ** 2),
    )
    scale = 1 + Z**2 / count
    return max(0.0, (centre - margin) / scale), min(1.0, (centre + margin) / scale)
