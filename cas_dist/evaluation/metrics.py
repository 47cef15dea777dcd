"""A row for each episode, and summaries that are computed from those rows alone."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from cas_dist.episode import Episode, Search
from cas_dist.rewards import token_f1

Row = dict[str, Any]
Summary = dict[str, float | None]


@dataclass(frozen=True)
class Evaluation:
    rows: list[Row]
    summary: Summary


def episode_row(episode: Episode) -> Row:
    question, answer = episode.question, episode.answer
    return {
        "question_id": question.id,
        "data_source": question.data_source,
        "question": question.question,
        "answers": list(question.answers),
        "text": episode.text,
        "answer": answer,
        "correct": episode.correct,
        "f1": 0.0 if answer is None else token_f1(answer, question.answers),
        "valid": episode.valid,
        "confidence": None,
        "reward": episode.reward,
        "score": episode.score if episode.usable else None,
        "weight": episode.weight,
        "policy_version": episode.policy_version,
        "ending": episode.ending.value,
        "void_turns": episode.void_turns,
        "tokens": len(episode.tokens),
        "policy_tokens": len(episode.policy_positions),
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
        "saw_all_evidence": mean(row["saw_all_evidence"] for row in multi_hop),
        **summarize_searches([search for row in scored for search in row["searches"]]),
        **{f"first_search_{name}": value for name, value in first.items()},
    }


def break_down(rows: Sequence[Row]) -> dict[str, Any]:
    """A guarantee over all questions can hide a data set or a turn that falls short."""
    by_source, by_turn = defaultdict(list), defaultdict(list)
    for row in scored_rows(rows):
        by_source[row["data_source"]].append(row)
        for turn, search in enumerate(row["searches"], 1):
            by_turn[turn].append(search)
    return {
        "label_sources": Counter(row["label_source"] or "none" for row in rows),
        "by_data_source": {name: summarize(part) for name, part in sorted(by_source.items())},
        "by_turn": [
            {"turn": turn, "searches": len(part), **summarize_searches(part)}
            for turn, part in by_turn.items()
        ],
    }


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
