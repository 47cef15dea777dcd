"""When a policy answers and when it abstains, and the settings that this was measured under."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cas_dist.config import AbstentionConfig, Config
from cas_dist.config.loading import as_plain
from cas_dist.conformal import Abstention
from cas_dist.evaluation.baselines import fit_baselines
from cas_dist.evaluation.confidence import Baselines
from cas_dist.evaluation.metrics import Row, Summary, mean, scored_rows
from cas_dist.retrieval.binding import index_fingerprint

SHAPING_RETRIEVAL = ("rule", "pool_size", "temperature", "top_k", "min_passages")


@dataclass(frozen=True)
class Answering:
    abstention: Abstention
    questions: int
    conditions: dict[str, Any]  # all that shaped the answers, apart from the weights
    baselines: Baselines | None = None  # for a stated confidence

    def threshold(self, config: AbstentionConfig) -> float | None:
        return self.abstention.threshold(config.max_error, config.delta)

    def difference(self, conditions: dict[str, Any]) -> str | None:
        """The first condition that is no longer as it was measured."""
        changed = (name for name, value in self.conditions.items() if conditions.get(name) != value)
        return next(changed, None)


def conditions(config: Config, threshold: float, temperature: float) -> dict[str, Any]:
    settings = as_plain(config)
    names = {part: settings[part] for part in ("protocol", "agent")}
    names |= {"retrieval": SHAPING_RETRIEVAL, "tool": ["max_chars"], "reward": ["matching"]}
    return {
        "tool": config.tool.name,
        "index": index_fingerprint(config),
        **{f"{part}.{name}": settings[part][name] for part in names for name in names[part]},
        "retrieval threshold": threshold,
        "evaluation.temperatures": temperature,
    }


def fit_answering(rows: Sequence[Row], conditions: dict[str, Any]) -> Answering:
    rows = scored_rows(rows)
    abstention = Abstention.fit([confidence(row) for row in rows], [row["correct"] for row in rows])
    return Answering(abstention, len(rows), conditions, fit_baselines(rows))


def confidence(row: Row) -> float:
    """The stated one if it was asked for, or else the answer's mean token probability."""
    if not row["answer"]:
        return 0.0
    if row["confidence_asked"]:
        return row["confidence"] or 0.0
    return min(1.0, math.exp(-row["score"]))


def is_answered(row: Row, threshold: float | None) -> bool:
    """Without a threshold there is no promise to keep, so every answer is given."""
    return bool(row["answer"]) if threshold is None else confidence(row) > threshold


def summarize_answers(rows: Sequence[Row], threshold: float | None) -> Summary:
    rows = scored_rows(rows)
    given = [row for row in rows if is_answered(row, threshold) and row["answers"]]
    return {
        "confidence_threshold": threshold,
        "answer_rate": mean(is_answered(row, threshold) for row in rows),
        "error_rate": mean(not row["correct"] for row in given),
    }
