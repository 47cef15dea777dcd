"""Searches without a policy, in which each question is its own query."""

import asyncio
from collections.abc import Sequence

import numpy as np

from cas_dist.calibration.labels import Labeller
from cas_dist.config import Config
from cas_dist.config.loading import required
from cas_dist.data.records import Question
from cas_dist.display import stage
from cas_dist.episode import Ending, Episode, Search, require_few_failures
from cas_dist.retrieval.approximate import measured_recall
from cas_dist.retrieval.dense import local_service
from cas_dist.retrieval.index import Index
from cas_dist.retrieval.remote import RemoteService
from cas_dist.retrieval.service import RetrievalService
from cas_dist.retrieval.web import WebService


class DirectSearcher:
    def __init__(self, config: Config) -> None:
        self._config, self._labeller = config, Labeller(config)
        self._service = _service(config)

    async def search(self, questions: Sequence[Question], threshold: float) -> list[Episode]:
        """A labelled episode of one search for each question."""
        await self._labeller.check(questions)
        await self._service.check()

        async def search(question: Question) -> Episode:
            pool = await self._service.search(question.question, threshold)
            made = Search(question.question, pool.passages, pool.similarities, pool.shown, 0)
            episode = Episode(
                question, np.empty(0, np.int32), searches=[made], ending=Ending.FIRST_SEARCH
            )
            await self._labeller.label(episode)
            advance(1)
            return episode

        with stage(f"Searching for {len(questions):,} questions", len(questions)) as advance:
            episodes = await asyncio.gather(*map(search, questions))
        require_few_failures(episodes, self._config)
        return episodes


def _service(config: Config) -> RetrievalService | WebService:
    if not config.searches_index:
        return WebService(config) if config.tool.name == "web" else RemoteService(config)
    folder = required(config, "index")
    if not config.retrieval.is_exact:
        measured_recall(Index(folder), config.retrieval)
    return local_service(folder, config.retrieval)
