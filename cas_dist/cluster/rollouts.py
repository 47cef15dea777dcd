"""The driver's handle on the rollout workers and the retrieval behind them."""

from collections.abc import Callable, Sequence
from itertools import cycle
from queue import SimpleQueue
from typing import Any

import ray

from cas_dist.cluster.actors import Actor, start_retrieval, start_workers
from cas_dist.cluster.placement import Placement
from cas_dist.cluster.waiting import Waiter
from cas_dist.config import Config
from cas_dist.data.records import Question
from cas_dist.episode import Episode, Group, Sampling, episodes_of, require_few_failures
from cas_dist.proof import Proof

Pending = list["ray.ObjectRef[Group]"]


class Rollouts:
    def __init__(self, config: Config, placement: Placement) -> None:
        """Retrieval and the engines begin to load; `connect` waits for them."""
        self._config, self._wait = config, Waiter("a rollout worker", config.cluster.timeout_s)
        self.retrieval: Actor = start_retrieval(config, placement) if config.searches else None
        self.workers = start_workers(config, placement)
        self._turns = cycle(self.workers)
        self._started = [worker.start.remote(placement.plan.cache_bytes) for worker in self.workers]

    def connect(self) -> None:
        if self.retrieval:
            Waiter("retrieval", self._wait.timeout_s)(self.retrieval.check.remote(), "starting")
        self._wait(self._started, "starting")
        self._call("starting", "connect", self.retrieval)

    def submit(self, questions: Sequence[Question], sampling: Sampling) -> Pending:
        """A group stays on one engine, where its episodes share the prefix cache."""
        return [
            worker.roll_out.remote(question, sampling)
            for question, worker in zip(questions, self._turns, strict=False)
        ]

    def collect(
        self, pending: Pending, advance: Callable[[int], None] = lambda groups: None
    ) -> list[Group]:
        futures, finished = [reference.future() for reference in pending], SimpleQueue[Any]()
        for future in futures:
            future.add_done_callback(finished.put)
        with self._wait.explaining("sampling"):
            for _ in futures:  # as they finish, since a failure should not wait for the rest
                finished.get(timeout=self._wait.timeout_s).result()
                advance(1)
        groups = [future.result() for future in futures]
        require_few_failures(episodes_of(groups), self._config)
        return groups

    def demonstrate(self, questions: Sequence[Question]) -> list[Episode]:
        ids = [id for question in questions for id in question.gold_passage_ids]
        found = (
            self._wait(self.retrieval.find.remote(ids), "demonstrating") if self.retrieval else {}
        )
        pending = []
        for question, worker in zip(questions, self._turns, strict=False):
            gold = [found.get(id) for id in question.gold_passage_ids]
            pending.append(worker.demonstrate.remote(question, gold if all(gold) else []))
        return [episode for episode in self._wait(pending, "demonstrating") if episode is not None]

    def sleep(self) -> None:
        """Leave the GPUs to the learner, if it shares them, until the next sync."""
        self._call("going to sleep", "sleep")

    def sync(self, send: Callable[[], Proof]) -> float:
        """Wait until every engine has proved that it holds what is sent. Return the worst gap."""
        self._call("taking weights", "pause")
        return float(max(self._call("taking weights", "resume", send())))

    def _call(self, phase: str, method: str, *arguments: Any) -> Any:
        return self._wait(
            [getattr(each, method).remote(*arguments) for each in self.workers], phase
        )
