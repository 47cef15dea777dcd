"""One evaluation: its rows, their summary, and the same for each data set and each turn."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from cas_dist.evaluation.intervals import intervals
from cas_dist.evaluation.metrics import Row, Summary, scored_rows, summarize, summarize_searches


@dataclass(frozen=True)
class Evaluation:
    rows: list[Row]
    summary: Summary

    @cached_property
    def report(self) -> dict[str, Any]:
        """A figure over all questions can hide a data set or a turn that falls short."""
        by_source, by_turn = defaultdict(list), defaultdict(list)
        for row in self.rows:
            by_source[row["data_source"]].append(row)
        for row in scored_rows(self.rows):
            for turn, search in enumerate(row["searches"], 1):
                by_turn[turn].append(search)
        sets = {name: _with_intervals(rows) for name, rows in by_source.items()}
        whole = next(iter(sets.values())) if len(sets) == 1 else _with_intervals(self.rows)
        return {
            **self.summary,
            "intervals": whole["intervals"],
            "label_sources": Counter(row["label_source"] or "none" for row in self.rows),
            "by_data_source": sets,
            "by_turn": [
                {"turn": turn, "searches": len(part), **summarize_searches(part)}
                for turn, part in by_turn.items()
            ],
        }


def _with_intervals(rows: list[Row]) -> dict[str, Any]:
    summary = summarize(rows)
    return {**summary, "intervals": intervals(rows, summary)}
