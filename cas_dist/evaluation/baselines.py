"""Temperature scaling and the base-rate guess, as two more confidences on each row."""

from collections.abc import Sequence

from cas_dist.evaluation.confidence import Baselines
from cas_dist.evaluation.metrics import Row, column, stating_rows
from cas_dist.hashing import derive_seed
from cas_dist.rewards import normalize


def fit_baselines(rows: Sequence[Row]) -> Baselines | None:
    if not (rows := stating_rows(rows)):
        return None
    return Baselines.fit(column(rows, "confidence"), column(rows, "correct"))


def add_baselines(rows: Sequence[Row], fitted: Baselines | None) -> None:
    """Where none were `fitted` beforehand, each half of the questions fits the other's."""
    halves: tuple[list[Row], list[Row]] = [], []
    for row in stating_rows(rows):
        halves[derive_seed(normalize(row["question"])) % 2].append(row)
    for half, other in (halves, halves[::-1]):
        if baselines := fitted or fit_baselines(other):
            for row in half:
                row.update(baselines.confidences(row["confidence"]))
