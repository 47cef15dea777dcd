"""The training loop."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice

from cas_dist.calibration.threshold import evidence_scores
from cas_dist.cluster.crew import Crew
from cas_dist.cluster.rollouts import Pending
from cas_dist.data.records import Question
from cas_dist.data.splits import training_batches
from cas_dist.display import percent, say, stage, step_line
from cas_dist.episode import Group, Sampling, episodes_of
from cas_dist.errors import Stopped
from cas_dist.evaluation.metrics import Summary, episode_row, mean, summarize
from cas_dist.guard import collapse
from cas_dist.hashing import derive_seed
from cas_dist.inputs import Inputs
from cas_dist.learner.batches import grpo_batches
from cas_dist.runs.checkpoints import Best, RunState
from cas_dist.runs.folder import RunFolder
from cas_dist.stopping import StopRequest, deferred_signals


class Driver:
    def __init__(self, inputs: Inputs, run: RunFolder, crew: Crew, state: RunState) -> None:
        """The crew must be as `state` describes it. Whatever was logged after that is dropped."""
        self.inputs, self.config, self.run, self.crew = inputs, inputs.config, run, crew
        self.state, self.history = state, run.roll_back(state.step)
        self._saved_step, self._saved_at = state.step, time.monotonic()

    def train(self) -> None:
        """Until the last step, a collapse or a signal. Each leaves a checkpoint."""
        with deferred_signals() as stop:
            with suppress(Stopped):
                self._steps(stop)
            self.save()

    @property
    def collapse(self) -> str | None:
        return collapse(self.history, self.config.guard, self.config.grpo.questions_per_step)

    def _steps(self, stop: StopRequest) -> None:
        config, done, steps = self.config, self.state.step, self.inputs.steps
        order = training_batches(
            self.inputs.splits.train, config.grpo.questions_per_step, config.seed
        )
        batches, running, began = islice(order, done, None), dict[int, Pending](), time.monotonic()
        with stage("Training", steps - done) as advance:
            while (step := self.state.step + 1) <= steps and not self.collapse:
                # The engines hold the weights of step − 1, which is what bounds the staleness.
                for ahead in range(step, min(step + config.max_staleness, steps) + 1):
                    if ahead not in running:
                        running[ahead] = self.submit(ahead, next(batches))
                metrics = self.step(step, running.pop(step), stop)
                say(step_line(step, steps, metrics, (time.monotonic() - began) / (step - done)))
                if self._is_time_to_save():
                    self.save()
                advance(1)

    def submit(self, step: int, questions: list[Question]) -> Pending:
        grpo, seed = self.config.grpo, derive_seed(self.config.seed, step)
        threshold = self.crew.calibrator.threshold(step)
        sampling = Sampling(seed, grpo.temperature, threshold, grpo.group_size)
        return self.crew.rollouts.submit(questions, sampling)

    def step(self, step: int, pending: Pending, stop: StopRequest) -> Summary:
        config, crew, metrics = self.config, self.crew, Summary()

        with _timed(metrics, "rollout"):  # the one phase that a signal can cut short at no cost
            groups = crew.rollouts.collect(pending, lambda finished: stop.check())

        with _timed(metrics, "calibration"):
            usable = [episode for episode in episodes_of(groups) if episode.usable]
            weights, figures = crew.calibrator.weigh([episode.score for episode in usable])
            for episode, weight in zip(usable, weights, strict=True):
                episode.weight = weight
            metrics |= figures | crew.calibrator.track(
                step, evidence_scores(usable, config.retrieval)
            )

        with _timed(metrics, "update"):
            crew.rollouts.sleep()
            seed = derive_seed(config.seed, step)
            metrics |= crew.learners.reinforce(
                grpo_batches(groups, config.grpo, step, seed, config.reward)
            )

        with _timed(metrics, "sync"):
            metrics["sync_logprob_gap"] = crew.sync(version=step)

        self.state = replace(self.state, step=step)
        if self._is_time_to_validate():
            with _timed(metrics, "validation"):
                metrics |= self.validate()
        return self._log(groups, metrics)

    def validate(self) -> Summary:
        """Score the current weights on held-out questions, and remember the best so far."""
        config, step, rollouts = self.config, self.state.step, self.crew.rollouts
        seed = derive_seed(config.seed, "validation")
        temperature = config.evaluation.temperatures[0]
        sampling = Sampling(seed, temperature, self.crew.calibrator.threshold(step + 1))
        groups = rollouts.collect(rollouts.submit(self.inputs.splits.validation, sampling))
        summary = summarize([episode_row(episode) for episode in episodes_of(groups)])
        reward, best = summary["reward"], self.state.best
        if reward is not None and (best is None or reward >= best.reward):
            self.state = replace(self.state, best=Best(step, reward))
        say(f"Validation at step {step}: exact match {percent(summary['exact_match'])}")
        return {f"validation_{name}": summary[name] for name in ("reward", "exact_match")}

    def save(self) -> None:
        if self._saved_step < self.state.step:
            self.state = replace(self.state, calibrator=self.crew.calibrator.snapshot())
            with stage(f"Saving step {self.state.step}"):
                self.run.save(
                    self.state, self.crew.learners.save_state, self.config.checkpoint.keep
                )
            self._saved_step, self._saved_at = self.state.step, time.monotonic()

    def _is_time_to_validate(self) -> bool:
        """The last step competes too, if it has a rival."""
        every, state = self.config.guard.validate_every, self.state
        is_last = state.step == self.inputs.steps and state.best is not None
        return bool(
            self.inputs.splits.validation and (is_last or every and state.step % every == 0)
        )

    def _is_time_to_save(self) -> bool:
        settings, step, best = self.config.checkpoint, self.state.step, self.state.best
        is_late = time.monotonic() - self._saved_at >= 60 * settings.every_minutes
        is_due = settings.every_steps is not None and step % settings.every_steps == 0
        return is_late or is_due or (best is not None and best.step == step)

    def _log(self, groups: list[Group], metrics: Summary) -> Summary:
        episodes, step = episodes_of(groups), self.state.step
        rows, usable = list(map(episode_row, episodes)), [each for each in episodes if each.usable]
        oldest = min((each.policy_version or 0 for each in usable), default=step - 1)
        entropy = mean(-float(each.policy_logprobs.mean()) for each in usable)
        metrics = summarize(rows) | metrics | {"entropy": entropy, "staleness": step - 1 - oldest}
        self.run.log_step(step, metrics, rows)
        self.history.append(metrics)
        return metrics


@contextmanager
def _timed(metrics: Summary, phase: str) -> Iterator[None]:
    began = time.perf_counter()
    yield
    metrics[f"time_{phase}"] = time.perf_counter() - began
