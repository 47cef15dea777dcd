"""A row for each episode, and summaries that are computed from those rows alone."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from cas_dist.episode import Episode, Search
from cas_dist.evaluation.confidence import Values, confidence_figures
from cas_dist.rewards import token_f1

Row = dict[str, Any]
Summary = dict[str, float | None]


def episode_row(episode: Episode) -> Row:
    question, answer = episode.question, episode.answer
    return {
        "question_id": question.id,
        "data_source": question.data_source,
        "question": question.question,
        "answers": list(question.answers),
        "text": episode.text,
        "turn_starts": episode.turn_starts,
        "answer": answer,
        "correct": episode.correct,
        "f1": max(float(episode.correct), token_f1(answer, question.answers) if answer else 0.0),
        "valid": episode.valid,
        "confidence_asked": episode.confidence_asked,
        "confidence": episode.confidence,
        "reward": episode.reward,
        "score": episode.score if episode.usable else None,
        "weight": episode.weight,
        "policy_version": episode.policy_version,
        "ending": episode.ending.value,
        "void_turns": episode.void_turns,
        "tokens": len(episode.tokens),
        "policy_tokens": len(episode.policy_positions),
        "tool_calls": len(episode.searches) + len(episode.calls),
        "passages": sum(search.shown for search in episode.searches),
        "label_source": episode.label_source,
        "saw_all_evidence": episode.saw_all_evidence,
        "searches": [_search_row(search) for search in episode.searches],
    }


def _search_row(search: Search) -> Row:
    return {
        "query": search.query,
        "shown": [passage.id for passage in search.passages[: search.shown]],
        "dropped": search.dropped,
        "labelled": search.labelled,
        "evidence_rank": search.evidence_rank,
        "covered": search.covered,
    }


def scored_rows(rows: Sequence[Row]) -> list[Row]:
    """An episode whose tool failed is counted, and left out of the means."""
    return [row for row in rows if row["ending"] != "tool_failed"]


def stating_rows(rows: Sequence[Row]) -> list[Row]:
    return [row for row in rows if row["confidence"] is not None]


def column(rows: Sequence[Row], name: str) -> Values:
    """With NaN where a row has no value."""
    return np.array([row.get(name) for row in rows], dtype=float)


def summarize(rows: Sequence[Row]) -> Summary:
    scored = scored_rows(rows)
    multi_hop = [row for row in scored if row["saw_all_evidence"] is not None]
    first = summarize_searches([row["searches"][0] for row in scored if row["searches"]])
    return {
        "episodes": len(rows),
        "tool_failures": len(rows) - len(scored),
        "exact_match": mean(row["correct"] for row in scored),
        "f1": mean(row["f1"] for row in scored),
        "reward": mean(row["reward"] for row in scored),
        "valid": mean(row["valid"] for row in scored),
        "void_rate": mean(row["void_turns"] > 0 for row in scored),
        "tokens_per_episode": mean(row["tokens"] for row in scored),
        "searches_per_episode": mean(len(row["searches"]) for row in scored),
        "tool_calls_per_episode": mean(row["tool_calls"] for row in scored),
        "passages_per_episode": mean(row["passages"] for row in scored),
        **_pass_at_k(scored),
        **_summarize_confidences(scored),
        "saw_all_evidence": mean(row["saw_all_evidence"] for row in multi_hop),
        **summarize_searches([search for row in scored for search in row["searches"]]),
        **{f"first_search_{name}": value for name, value in first.items()},
    }


def _pass_at_k(rows: Sequence[Row]) -> Summary:
    """The chance that k of a question's samples hold a right one, for k = 2, 4, … and all."""
    drawn = Counter(row["question_id"] for row in rows)
    wrong = Counter(row["question_id"] for row in rows if not row["correct"])
    most = max(drawn.values(), default=1)
    return {
        f"pass_at_{k}": mean(
            1 - math.comb(wrong[id], k) / math.comb(n, k) for id, n in drawn.items() if n >= k
        )
        for k in sorted({most, *(2**power for power in range(most.bit_length()))} - {1})
    }


def _summarize_confidences(rows: Sequence[Row]) -> Summary:
    """Missing ones are counted. The other figures are over those that were stated."""
    if not any(row["confidence_asked"] for row in rows):
        return {}
    stating = stating_rows(rows)
    summary: Summary = {"missing_confidences": len(rows) - len(stating)}
    summary |= confidence_figures(column(stating, "confidence"), column(stating, "correct"))
    for baseline in ("scaled", "base_rate"):
        if guessed := [row for row in stating if row.get(f"{baseline}_confidence") is not None]:
            guesses = column(guessed, f"{baseline}_confidence")
            figures = confidence_figures(guesses, column(guessed, "correct"))
            summary |= {f"{baseline}_{name}": figures[name] for name in ("ece", "brier")}
    return summary


def summarize_searches(searches: Sequence[Row]) -> Summary:
    labelled = [search for search in searches if search["labelled"]]
    found = [search for search in labelled if search["evidence_rank"] is not None]
    return {
        "labelled_share": mean(search["labelled"] for search in searches),
        "pool_recall": mean(search["evidence_rank"] is not None for search in labelled),
        "coverage": mean(search["covered"] for search in found),
        "marginal_coverage": mean(search["covered"] for search in labelled),
        "passages_per_search": mean(len(search["shown"]) for search in searches),
    }


def mean(values: Iterable[float]) -> float | None:
    listed = list(values)
    return fmean(listed) if listed else None
