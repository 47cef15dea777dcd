"""The training loop."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import ray

from cas_dist import stages
from cas_dist.calibration.threshold import Calibration
from cas_dist.cluster.actors import require_gpus, start_calibrator
from cas_dist.cluster.connection import ray_session
from cas_dist.cluster.learners import Learners
from cas_dist.cluster.rollouts import Rollouts
from cas_dist.config.loading import required
from cas_dist.data.records import Question
from cas_dist.data.splits import training_batches
from cas_dist.display import say, stage, step_line
from cas_dist.episode import Sampling, episodes_of
from cas_dist.evaluation.comparison import Outcome, compare
from cas_dist.evaluation.metrics import Row, Summary, episode_row, summarize
from cas_dist.hashing import derive_seed
from cas_dist.inputs import Inputs
from cas_dist.learner.batches import grpo_batches
from cas_dist.runs.export import export_agent
from cas_dist.runs.folder import RunFolder
from cas_dist.storage import staged

Calibrations = dict[float, Calibration | None]  # by evaluation temperature


def train(inputs: Inputs, run: RunFolder) -> list[Outcome]:
    stages.index_corpus(inputs.config, inputs.passages_to_index)
    with ray_session(inputs.config.cluster):
        driver = Driver(inputs, run)
        driver.prepare_policy()
        before = driver.evaluate("before", driver.calibrate())
        driver.train()
        calibrations = driver.export()
        after = driver.evaluate("after", calibrations)
    return [compare(temperature, before[temperature], after[temperature]) for temperature in after]


class Driver:
    def __init__(self, inputs: Inputs, run: RunFolder) -> None:
        self.inputs, self.config, self.run = inputs, inputs.config, run
        cluster, cache = self.config.cluster, required(self.config, "cache")
        require_gpus(cluster, cluster.rollout_workers + cluster.learner_ranks)
        run.create(self.config, inputs.splits)
        cache.mkdir(parents=True, exist_ok=True)
        with stage("Starting the actors"):
            self.rollouts = Rollouts(self.config)
            self.calibrator = start_calibrator(self.config)
            self.learners = Learners(self.config, shared_folders=[run.path, cache])
            self.rollouts.connect()

    def prepare_policy(self) -> None:
        policy = stages.warm_start(self.inputs, self.rollouts, self.learners)
        with stage("Loading the policy"):
            self.learners.load(policy, with_reference=self.config.grpo.kl_weight > 0)
            self.rollouts.load(self.learners.publish(version=0))
        first = stages.first_calibration(self.inputs, policy, self.rollouts)
        ray.get(self.calibrator.start.remote(first.threshold, first.scores))

    def train(self) -> None:
        config, steps, began = self.config, self.inputs.steps, time.monotonic()
        size = config.grpo.questions_per_step
        batches = training_batches(self.inputs.splits.train, size, config.seed)
        with stage("Training", steps) as advance:
            for step in range(1, steps + 1):
                metrics, rows = self.step(step, next(batches))
                self.run.log_step(step, metrics, rows)
                say(step_line(step, steps, metrics, time.monotonic() - began))
                advance(1)

    def step(self, step: int, questions: list[Question]) -> tuple[Summary, list[Row]]:
        grpo, seed = self.config.grpo, derive_seed(self.config.seed, step)
        times: Summary = {}

        with _timed(times, "rollout"):
            threshold = ray.get(self.calibrator.threshold.remote())
            sampling = Sampling(seed, grpo.temperature, threshold, grpo.group_size)
            groups = self.rollouts.collect(self.rollouts.submit(questions, sampling))

        with _timed(times, "calibration"):
            usable = [episode for episode in episodes_of(groups) if episode.usable]
            weights, aci = ray.get(self.calibrator.weigh.remote([each.score for each in usable]))
            for episode, weight in zip(usable, weights, strict=True):
                episode.weight = weight

        with _timed(times, "update"):
            learnt = self.learners.reinforce(grpo_batches(groups, grpo, step, seed))

        with _timed(times, "sync"):
            learnt["sync_logprob_gap"] = self.rollouts.load(self.learners.publish(version=step))

        rows = [episode_row(episode) for episode in episodes_of(groups)]
        return summarize(rows) | {"retrieval_threshold": threshold} | aci | learnt | times, rows

    def calibrate(self) -> Calibrations:
        """A q̂ holds for the policy and the decoding that it was fitted with, so each gets one."""
        questions = self.inputs.splits.calibration
        return {
            temperature: stages.calibrate(self.config, self.rollouts, questions, temperature)
            for temperature in self.config.evaluation.temperatures
        }

    def evaluate(self, name: str, calibrations: Calibrations) -> dict[float, list[Row]]:
        questions, rows = self.inputs.splits.test, {}
        for temperature, calibration in calibrations.items():
            folder = self.run.evaluation(name, temperature)
            rows[temperature] = stages.evaluate(
                self.config, self.rollouts, questions, temperature, calibration, folder
            )
        return rows

    def export(self) -> Calibrations:
        # The weights go first, so that a failure in calibration cannot lose them.
        with staged(self.run.model) as scratch:
            self.learners.save(scratch)
        calibrations = self.calibrate()
        export_agent(self.run.model, self.config, next(iter(calibrations.values())))
        return calibrations


@contextmanager
def _timed(times: Summary, phase: str) -> Iterator[None]:
    began = time.perf_counter()
    yield
    times[f"time_{phase}"] = time.perf_counter() - began
