"""The training loop."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import ray

from cas_dist import stages
from cas_dist.calibration.answering import Answering
from cas_dist.calibration.promises import evidence_promise
from cas_dist.calibration.threshold import Calibration, evidence_scores
from cas_dist.cluster.actors import start_calibrator
from cas_dist.cluster.learners import Learners
from cas_dist.cluster.placement import Placement
from cas_dist.cluster.rollouts import Pending, Rollouts
from cas_dist.config.loading import required
from cas_dist.data.records import Question
from cas_dist.data.splits import training_batches
from cas_dist.display import say, stage, step_line
from cas_dist.episode import Sampling, episodes_of
from cas_dist.evaluation.comparison import Outcome, compare
from cas_dist.evaluation.metrics import Row, Summary, episode_row, summarize
from cas_dist.evaluation.report import Evaluation
from cas_dist.hashing import derive_seed
from cas_dist.inputs import Inputs
from cas_dist.learner.batches import grpo_batches
from cas_dist.runs.export import export_settings, export_thresholds
from cas_dist.runs.folder import RunFolder, write_evaluation
from cas_dist.storage import staged


def train(inputs: Inputs, run: RunFolder) -> tuple[list[Outcome], Evaluation | None]:
    """The results on the test questions, and on the benchmarks."""
    outputs = run.path, required(inputs.config, "cache")
    with stages.placed(inputs.config, trains=True, outputs=outputs) as placement:
        driver = Driver(inputs, run, placement)
        driver.prepare_policy()
        before = driver.evaluate("before") if inputs.config.evaluation.before_training else {}
        driver.train()
        answering = driver.export()
        after = driver.evaluate("after", answering)
        benchmarked = driver.benchmark(answering) if inputs.benchmarks else None
    return [compare(each, before.get(each), after[each]) for each in after], benchmarked


class Driver:
    def __init__(self, inputs: Inputs, run: RunFolder, placement: Placement) -> None:
        self.inputs, self.config, self.run = inputs, inputs.config, run
        run.create(self.config, inputs.splits)
        with stage("Starting the actors"):
            self.rollouts = Rollouts(self.config, placement)
            self.calibrator = start_calibrator(self.config)
            self.learners = Learners(self.config, placement)
            self.rollouts.connect()

    def prepare_policy(self) -> None:
        self.rollouts.sleep()
        policy = stages.warm_start(self.inputs, self.rollouts, self.learners)
        self.run.note_initial_policy(policy)
        with stage("Loading the policy"):
            self.learners.load(policy, with_reference=self.config.grpo.kl_weight > 0)
            self.learners.connect(self.rollouts.workers)
            self.sync(version=0)
        self.first = first = stages.first_calibration(self.inputs, policy, self.rollouts)
        _warn_of_shortfall(first.calibration)
        self.fitted[self.config.grpo.temperature] = first.calibration
        ray.get(self.calibrator.start.remote(first.evidence_scores, first.answer_scores))

    def train(self) -> None:
        config, steps, began = self.config, self.inputs.steps, time.monotonic()
        size = config.grpo.questions_per_step
        batches = training_batches(self.inputs.splits.train, size, config.seed)
        running: dict[int, Pending] = {}
        with stage("Training", steps) as advance:
            for step in range(1, steps + 1):
                # The engines hold the weights of step − 1, which is what bounds the staleness.
                for ahead in range(step, min(step + config.max_staleness, steps) + 1):
                    if ahead not in running:
                        running[ahead] = self.submit(ahead, next(batches))
                metrics, rows = self.step(step, running.pop(step))
                self.run.log_step(step, metrics, rows)
                say(step_line(step, steps, metrics, time.monotonic() - began))
                advance(1)

    def submit(self, step: int, questions: list[Question]) -> Pending:
        grpo, seed = self.config.grpo, derive_seed(self.config.seed, step)
        threshold = ray.get(self.calibrator.threshold.remote(step))
        sampling = Sampling(seed, grpo.temperature, threshold, grpo.group_size)
        return self.rollouts.submit(questions, sampling)

    def step(self, step: int, pending: Pending) -> tuple[Summary, list[Row]]:
        config, times = self.config, Summary()

        with _timed(times, "rollout"):
            groups = self.rollouts.collect(pending)

        with _timed(times, "calibration"):
            usable = [episode for episode in episodes_of(groups) if episode.usable]
            weights, aci = ray.get(self.calibrator.weigh.remote([each.score for each in usable]))
            for episode, weight in zip(usable, weights, strict=True):
                episode.weight = weight
            scores = evidence_scores(usable, config.retrieval)
            tracked = ray.get(self.calibrator.track.remote(step, scores))

        with _timed(times, "update"):
            self.rollouts.sleep()
            seed = derive_seed(config.seed, step)
            batches = grpo_batches(groups, config.grpo, step, seed, config.reward)
            learnt = self.learners.reinforce(batches)

        with _timed(times, "sync"):
            learnt["sync_logprob_gap"] = self.sync(version=step)

        rows = [episode_row(episode) for episode in episodes_of(groups)]
        learnt["staleness"] = max((step - 1 - (e.policy_version or 0) for e in usable), default=0)
        return summarize(rows) | tracked | aci | learnt | times, rows

    def sync(self, version: int) -> float:
        self.fitted: dict[float, Calibration | None] = {}  # by temperature, for these weights
        self.learners.release()
        return self.rollouts.sync(lambda: self.learners.publish(version))

    def calibrate(self, temperature: float) -> Calibration | None:
        """A q̂ holds for the policy and the decoding that it was fitted with, so each gets one."""
        if not self.config.retrieval.refit:
            return self.first.calibration
        if temperature not in self.fitted:
            self.fitted[temperature] = fitted = stages.calibrate(
                self.config, self.rollouts, self.inputs.for_threshold, temperature
            )
            _warn_of_shortfall(fitted)
        return self.fitted[temperature]

    def evaluate(self, name: str, answering: Answering | None = None) -> dict[float, Evaluation]:
        temperatures, questions = self.config.evaluation.temperatures, self.inputs.splits.test
        return {each: self._score(name, questions, each, answering) for each in temperatures}

    def benchmark(self, answering: Answering) -> Evaluation:
        temperature = self.config.evaluation.temperatures[0]
        return self._score("benchmarks", self.inputs.benchmarks, temperature, answering)

    def _score(
        self, name: str, questions: list[Question], temperature: float, answering: Answering | None
    ) -> Evaluation:
        calibration = self.calibrate(temperature)
        evaluation = stages.evaluate(
            self.config, self.rollouts, questions, temperature, calibration, answering
        )
        write_evaluation(self.run.evaluation(name, temperature), evaluation)
        return evaluation

    def export(self) -> Answering:
        # The model goes first, so that `cas calibrate` can finish the job after a failure.
        with staged(self.run.model) as scratch:
            self.learners.save(scratch)
            export_settings(scratch, self.config)
        config, questions = self.config, self.inputs.for_answers
        calibration = self.calibrate(config.evaluation.temperatures[0])
        answering = stages.calibrate_answers(config, self.rollouts, questions, calibration)
        export_thresholds(self.run.model, calibration, answering)
        return answering


def _warn_of_shortfall(calibration: Calibration | None) -> None:
    if calibration and calibration.shortfall:
        say(evidence_promise(calibration))


@contextmanager
def _timed(times: Summary, phase: str) -> Iterator[None]:
    began = time.perf_counter()
    yield
    times[f"time_{phase}"] = time.perf_counter() - began
