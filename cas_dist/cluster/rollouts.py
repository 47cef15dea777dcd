"""The driver's handle on the rollout workers and the retrieval behind them."""

from collections.abc import Callable, Sequence
from concurrent.futures import as_completed
from itertools import cycle
from typing import Any

import ray

from cas_dist.cluster.actors import Actor, start_retrieval, start_workers
from cas_dist.config import Config
from cas_dist.data.records import Question
from cas_dist.episode import Episode, Group, Sampling, episodes_of, require_few_failures

Pending = list["ray.ObjectRef[Group]"]


class Rollouts:
    def __init__(self, config: Config) -> None:
        """Retrieval and the engines begin to load; `connect` waits for them."""
        self._config = config
        self.retrieval: Actor = start_retrieval(config) if config.searches else None
        self._workers = start_workers(config)
        self._turns = cycle(self._workers)
        self._started = [worker.start.remote() for worker in self._workers]

    def connect(self) -> None:
        ray.get(self._started + ([self.retrieval.check.remote()] if self.retrieval else []))
        ray.get([worker.connect.remote(self.retrieval) for worker in self._workers])

    def submit(self, questions: Sequence[Question], sampling: Sampling) -> Pending:
        """A group stays on one engine, where its episodes share the prefix cache."""
        return [
            worker.roll_out.remote(question, sampling)
            for question, worker in zip(questions, self._turns, strict=False)
        ]

    def collect(
        self, pending: Pending, advance: Callable[[int], None] = lambda groups: None
    ) -> list[Group]:
        futures = [reference.future() for reference in pending]
        for future in as_completed(futures):
            future.result()  # a failure should not wait for the rest
            advance(1)
        groups = [future.result() for future in futures]
        require_few_failures(episodes_of(groups), self._config)
        return groups

    def demonstrate(self, questions: Sequence[Question]) -> list[Episode]:
        ids = [id for question in questions for id in question.gold_passage_ids]
        found = ray.get(self.retrieval.find.remote(ids)) if self.retrieval else {}
        pending = []
        for question, worker in zip(questions, self._turns, strict=False):
            gold = [found.get(id) for id in question.gold_passage_ids]
            pending.append(worker.demonstrate.remote(question, gold if all(gold) else []))
        return [episode for episode in ray.get(pending) if episode is not None]

    def load(self, update: Any) -> float:
        """Wait until every engine has proved that it holds the update. Return the worst gap."""
        return float(max(ray.get([worker.load.remote(update) for worker in self._workers])))
