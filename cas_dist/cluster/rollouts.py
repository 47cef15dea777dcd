"""The driver's handle on the rollout workers and the retrieval behind them."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle
from queue import Empty, SimpleQueue
from typing import Any

import ray
from ray.exceptions import RayActorError

from cas_dist.cluster.actors import Actor, start_retrieval, start_worker
from cas_dist.cluster.placement import Placement
from cas_dist.cluster.waiting import Waiter
from cas_dist.config import Config
from cas_dist.data.records import Question
from cas_dist.display import say
from cas_dist.episode import Episode, Group, Sampling, episodes_of, require_few_failures
from cas_dist.proof import Proof

POLL_S = 0.5


@dataclass
class Job:
    question: Question
    sampling: Sampling
    future: Future[Group]
    done: bool = False


Pending = list[Job]
Send = Callable[[list[Actor]], Proof]  # the learner's current weights, to these workers


class Rollouts:
    def __init__(self, config: Config, placement: Placement) -> None:
        """Retrieval and the engines begin to load. The first call that needs them waits."""
        self._config, self._placement = config, placement
        self._wait = Waiter("a rollout worker", config.cluster.timeout_s)
        self._searchers = start_retrieval(config, placement) if config.searches else []
        self.retrieval: Actor = next(iter(self._searchers), None)
        numbers = range(len(placement.plan.engines))
        self.workers = [start_worker(config, placement, number) for number in numbers]
        self._turns, self._starting = cycle(numbers), self._start(self.workers)
        self._send: Send | None = None
        self._revivals = 0  # since a batch was last completed

    def connect(self) -> None:
        if self._starting:
            self._check_retrieval("starting")
            self._wait(self._starting, "starting")
            self._introduce(self.workers, "starting")
            self._starting = []

    def submit(self, questions: Sequence[Question], sampling: Sampling) -> Pending:
        self.connect()
        return [
            Job(question, sampling, self._roll_out(question, sampling)) for question in questions
        ]

    def collect(
        self, pending: Pending, advance: Callable[[int], None] = lambda groups: None
    ) -> list[Group]:
        """`advance` is also called, with 0, while nothing finishes."""
        while lost := self._wait_for(pending, advance):
            self._revive()
            for job in lost:
                job.future = self._roll_out(job.question, job.sampling)
        self._revivals, groups = 0, [job.future.result() for job in pending]
        if any(episode.failure for episode in episodes_of(groups)):
            self._check_retrieval("searching")
        require_few_failures(episodes_of(groups), self._config)
        return groups

    def demonstrate(self, questions: Sequence[Question]) -> list[Episode]:
        self.connect()
        ids, found = [id for question in questions for id in question.gold_passage_ids], {}
        if self.retrieval:
            found = self._wait(self.retrieval.find.remote(ids), "demonstrating")
        pending = []
        for question, worker in zip(questions, cycle(self.workers)):
            gold = [found.get(id) for id in question.gold_passage_ids]
            pending.append(worker.demonstrate.remote(question, gold if all(gold) else []))
        return [episode for episode in self._wait(pending, "demonstrating") if episode is not None]

    def sleep(self) -> None:
        """Leave the GPUs to the learner, if it shares them, until the next sync."""
        if self._config.cluster.shares_gpus:
            self.connect()
            self._dead("sleep")  # that sync restarts them

    def sync(self, send: Send) -> float:
        """Wait until every engine has proved that it holds what is sent. Return the worst gap."""
        self.connect()
        self._send = send
        while True:
            self._replace(self._dead("pause"))
            self.proof = send(self.workers)
            gaps = [worker.resume.remote(self.proof) for worker in self.workers]
            if not self._dead_among(gaps):
                return float(max(ray.get(gaps)))

    def _revive(self) -> None:
        """Replace the workers that have died, and give the new ones the current weights."""
        dead = self._dead("__ray_ready__")
        if dead and self._send:
            self.sync(self._send)
        else:
            self._replace(dead)

    def close(self) -> None:
        for actor in (*self.workers, *self._searchers):
            ray.kill(actor)

    def _roll_out(self, question: Question, sampling: Sampling) -> Future[Group]:
        """A group stays on one engine, where its episodes share the prefix cache."""
        worker = self.workers[next(self._turns)]
        future: Future[Group] = worker.roll_out.remote(question, sampling).future()
        return future

    def _wait_for(self, pending: Pending, advance: Callable[[int], None]) -> Pending:
        """The jobs whose worker died. Any other failure is raised without waiting for the rest."""
        finished: SimpleQueue[Future[Group]] = SimpleQueue()
        waiting, heard = {job.future: job for job in pending if not job.done}, time.monotonic()
        for future in waiting:
            future.add_done_callback(finished.put)
        with self._wait.explaining("sampling"):
            while waiting:
                advance(0)
                with suppress(Empty):
                    job, heard = waiting.pop(finished.get(timeout=POLL_S)), time.monotonic()
                    with suppress(RayActorError):
                        job.done = bool(job.future.result())
                        advance(1)
                if time.monotonic() - heard > self._wait.timeout_s:
                    raise TimeoutError
        return [job for job in pending if not job.done]

    def _replace(self, numbers: list[int]) -> None:
        if not numbers:
            return
        if (revivals := self._revivals + 1) > self._config.cluster.max_restarts:
            raise self._wait.death("sampling")
        say(f"{self._wait.death('sampling')}. Restarting it")
        self._revivals = revivals
        for number in numbers:
            self.workers[number] = start_worker(self._config, self._placement, number)
        new = [self.workers[number] for number in numbers]
        self._wait(self._start(new), "restarting")
        self._introduce(new, "restarting")
        if self._send:
            self._wait([worker.pause.remote() for worker in new], "restarting")

    def _start(self, workers: list[Actor]) -> list[Any]:
        return [worker.start.remote(self._placement.plan.cache_bytes) for worker in workers]

    def _dead(self, method: str) -> list[int]:
        """Call every worker, and return the numbers of those that are dead."""
        return self._dead_among([getattr(worker, method).remote() for worker in self.workers])

    def _dead_among(self, replies: list[Any]) -> list[int]:
        dead = []
        with self._wait.explaining("taking weights"):
            for number, reply in enumerate(replies):
                try:
                    ray.get(reply, timeout=self._wait.timeout_s)
                except RayActorError:
                    dead.append(number)
        return dead

    def _check_retrieval(self, phase: str) -> None:
        if self.retrieval:
            Waiter("retrieval", self._wait.timeout_s)(self.retrieval.check.remote(), phase)

    def _introduce(self, workers: list[Actor], phase: str) -> None:
        self._wait([worker.connect.remote(self.retrieval) for worker in workers], phase)
