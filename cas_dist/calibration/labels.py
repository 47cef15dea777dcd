"""Evidence labels. A question's evidence is a set of pieces, and a passage may hold some."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cas_dist.calibration.teacher import Teacher
from cas_dist.config import Config
from cas_dist.data.records import Question, title_key
from cas_dist.episode import Episode, Search
from cas_dist.errors import InputError, ServiceError
from cas_dist.rewards import normalize

Pieces = set[str]


class Labeller:
    def __init__(self, config: Config) -> None:
        self._wanted = config.labels.source
        self._searches, self._on_index = config.searches, config.tool.name == "search"
        self._teacher = None
        if config.teacher.url:
            self._teacher = Teacher(config.teacher, Path(config.cache, "teacher"))

    def source(self, question: Question) -> str | None:
        """The best source that the settings allow and the question has."""
        available = {
            "gold_ids": self._on_index and question.gold_passage_ids,
            "gold_titles": self._on_index and question.gold_titles,
            "teacher": self._teacher and question.answers,
            "answer": question.answer_marks_evidence,
        }
        usable = (name for name, has in available.items() if has and self._wanted in ("auto", name))
        return next(usable, None) if self._searches else None

    async def check(self, questions: Sequence[Question]) -> None:
        """Fail now if the source asked for is absent, or the teacher cannot be reached."""
        answered = [each for each in questions if each.answers and self._searches]
        if self._wanted != "auto" and answered and not any(map(self.source, answered)):
            raise InputError(f"labels.source={self._wanted}, and no question has such labels")
        taught = next((each for each in questions if self.source(each) == "teacher"), None)
        if self._teacher and taught:
            await self._teacher.hops(taught)

    async def label(self, episode: Episode) -> None:
        """Label a finished episode's searches, and let go of the passages that it never saw."""
        if source := self.source(episode.question):
            try:
                _mark(episode, *await self._find(source, episode.question, episode.searches))
                episode.label_source = source
            except ServiceError as error:
                episode.teacher_failure = str(error)
        episode.searches = [replace(s, passages=s.passages[: s.shown]) for s in episode.searches]

    async def _find(
        self, source: str, question: Question, searches: list[Search]
    ) -> tuple[Pieces, list[list[Pieces]]]:
        """All the pieces, and those in each passage of each pool."""
        pools = [search.passages for search in searches]
        if source == "gold_ids":
            return set(question.gold_passage_ids), [[{p.id} for p in pool] for pool in pools]
        if source == "gold_titles":
            titles = set(map(title_key, question.gold_titles))
            return titles, [[{title_key(p.title)} for p in pool] for pool in pools]
        if source == "teacher" and self._teacher:
            hops = await self._teacher.hops(question)
            judged = (self._teacher.judge(question, hops, pool) for pool in pools)
            return set(hops), await asyncio.gather(*judged)
        return {source}, [
            [{source} if question.is_answered_by(p) else set() for p in pool] for pool in pools
        ]


def _mark(episode: Episode, pieces: Pieces, pools: list[list[Pieces]]) -> None:
    """Only a piece that is new to the episode counts, and a repeated query gets no label."""
    unseen, asked = set(pieces), set()
    for number, (search, pool) in enumerate(zip(episode.searches, pools, strict=True)):
        if unseen and (query := normalize(search.query)) not in asked:
            asked.add(query)
            rank = next((rank for rank, held in enumerate(pool) if held & unseen), None)
            episode.searches[number] = replace(search, labelled=True, evidence_rank=rank)
        unseen.difference_update(*pool[: search.shown])
    if len(pieces) > 1:
        episode.saw_all_evidence = not unseen
