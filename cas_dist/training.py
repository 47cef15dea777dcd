"""A training job from start to finish. It goes back to a checkpoint when an actor is lost."""

from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path

from cas_dist import stages
from cas_dist.calibration.answering import Answering
from cas_dist.calibration.promises import evidence_promise
from cas_dist.calibration.threshold import Calibration
from cas_dist.cluster.connection import ray_session
from cas_dist.cluster.crew import Crew, start_crew
from cas_dist.config.loading import required
from cas_dist.data.records import Question
from cas_dist.display import say, stage
from cas_dist.driver import Driver
from cas_dist.errors import ActorLost, DamagedFile, RunError
from cas_dist.evaluation.comparison import Outcome, compare
from cas_dist.evaluation.report import Evaluation
from cas_dist.inputs import Inputs
from cas_dist.runs.checkpoints import RunState
from cas_dist.runs.export import export_settings, export_thresholds
from cas_dist.runs.folder import RunFolder, read_evaluation, write_evaluation
from cas_dist.runs.identity import identity_of
from cas_dist.runs.owning import require_same_run
from cas_dist.storage import staged


@dataclass(frozen=True)
class Result:
    outcomes: list[Outcome]  # on the test questions
    benchmarks: Evaluation | None
    collapse: str | None


def train(inputs: Inputs, run: RunFolder) -> Result:
    config, failures, furthest = inputs.config, 0, 0
    outputs = run.path, required(config, "cache")
    with ray_session(config.cluster):
        while True:
            try:
                with stages.placed(config, trains=True, outputs=outputs) as placement:
                    require_same_run(inputs, run)  # now that there is an index
                    run.open(config, inputs.splits, identity_of(inputs))
                    state = run.checkpoints.latest()
                    with closing(start_crew(config, placement)) as crew:
                        return Attempt(inputs, run, crew).finish(state)
            except ActorLost as error:
                saved = max(run.checkpoints.steps(), default=0)
                failures, furthest = 1 if saved > furthest else failures + 1, saved
                if failures > config.cluster.max_restarts:
                    raise RunError(
                        f"{error}. It was restarted cluster.max_restarts="
                        f"{config.cluster.max_restarts} times without reaching a checkpoint"
                    ) from error
                say(f"{error}. Going back to step {saved}")


class Attempt:
    """The stages around the loop. Each finds its work done, if an earlier attempt did it."""

    def __init__(self, inputs: Inputs, run: RunFolder, crew: Crew) -> None:
        self.inputs, self.config, self.run, self.crew = inputs, inputs.config, run, crew
        # By temperature, for the weights that the engines hold.
        self.fitted: dict[float, Calibration | None] = {}

    def finish(self, saved: RunState | None) -> Result:
        config, run = self.config, self.run
        self.state = self.resume(saved) if saved else self.begin()
        before = self.evaluate_initial_policy()

        driver = Driver(self.inputs, run, self.crew, self.state)
        driver.train()
        step = self.choose(driver.state, driver.collapse)
        answering = self.export()

        outcomes, benchmarks = [], None
        for temperature in config.evaluation.temperatures:
            after = self.evaluate("after", self.inputs.splits.test, temperature, answering)
            outcomes.append(compare(temperature, before.get(temperature), after))
        if questions := self.inputs.benchmarks:
            benchmarks = self.evaluate("benchmarks", questions, outcomes[0].temperature, answering)
        summary = {"steps": self.inputs.steps, "exported_step": step, "collapse": driver.collapse}
        run.write_summary({"finished": True, **summary, "outcomes": list(map(asdict, outcomes))})
        return Result(outcomes, benchmarks, driver.collapse)

    def begin(self) -> RunState:
        crew = self.crew
        crew.rollouts.sleep()
        policy = stages.warm_start(self.inputs, crew.rollouts, crew.learners)
        self.run.note_initial_policy(policy, copy=policy != self.config.model)
        with stage("Starting the actors on the policy"):
            crew.load(policy)
            crew.sync(version=0)
        first = stages.first_calibration(self.inputs, policy, crew.rollouts)
        self.fitted[self.config.grpo.temperature] = _warn_of_shortfall(first.calibration)
        crew.calibrator.start(first.evidence_scores, first.answer_scores)
        return RunState(0, crew.calibrator.snapshot(), first.calibration)

    def resume(self, state: RunState) -> RunState:
        is_warm = self.config.warm_start.questions > 0
        with stage(f"Resuming after step {state.step}"):
            self.crew.load(str(self.run.warm_start) if is_warm else self.config.model)
            self._restore(self.run.checkpoints.folder(state.step), state.step)
            self.crew.calibrator.restore(state.calibrator)
        return state

    def evaluate_initial_policy(self) -> dict[float, Evaluation]:
        evaluations, settings = {}, self.config.evaluation
        for each in settings.temperatures:
            if found := read_evaluation(self.run.evaluation("before", each)):
                evaluations[each] = found
            elif settings.before_training and not self.state.step:
                evaluations[each] = self.evaluate("before", self.inputs.splits.test, each, None)
        return evaluations

    def choose(self, last: RunState, collapse: str | None) -> int:
        """Leave the best validated weights in the engines, or else the last. Return their step."""
        self.fitted.clear()
        if collapse and last.best is None:
            raise RunError(f"training collapsed before any validation: {collapse}")
        if last.best is None or last.best.step == last.step:
            return last.step
        try:
            self.run.checkpoints.read(last.best.step)
        except DamagedFile as error:
            if collapse:
                raise
            say(f"{error}, so the last step is exported in place of the best")
            return last.step
        with stage(f"Going back to the best validated weights, of step {last.best.step}"):
            self._restore(self.run.checkpoints.folder(last.best.step), last.best.step)
        return last.best.step

    def export(self) -> Answering:
        # The model goes first, so that `cas calibrate` can finish the job after a failure.
        with staged(self.run.model) as scratch:
            self.crew.learners.save(scratch)
            export_settings(scratch, self.config)
            self.run.drop_unfinished_export()
        config, questions = self.config, self.inputs.for_answers
        calibration = _warn_of_shortfall(self.calibrate(config.evaluation.temperatures[0]))
        answering = stages.calibrate_answers(config, self.crew.rollouts, questions, calibration)
        export_thresholds(self.run.model, calibration, answering)
        return answering

    def calibrate(self, temperature: float) -> Calibration | None:
        """A q̂ holds for the policy and the decoding that it was fitted with, so each gets one."""
        if not self.config.retrieval.refit:
            return self.state.first_calibration
        if temperature not in self.fitted:
            rollouts, questions = self.crew.rollouts, self.inputs.for_threshold
            fitted = stages.calibrate(self.config, rollouts, questions, temperature)
            self.fitted[temperature] = fitted
        return self.fitted[temperature]

    def evaluate(
        self, name: str, questions: list[Question], temperature: float, answering: Answering | None
    ) -> Evaluation:
        calibration = self.calibrate(temperature)
        evaluation = stages.evaluate(
            self.config, self.crew.rollouts, questions, temperature, calibration, answering
        )
        write_evaluation(self.run.evaluation(name, temperature), evaluation)
        return evaluation

    def _restore(self, checkpoint: Path, step: int) -> None:
        self.crew.rollouts.sleep()
        self.crew.learners.restore_state(checkpoint)
        self.crew.sync(version=step)


def _warn_of_shortfall(calibration: Calibration | None) -> Calibration | None:
    if calibration and calibration.shortfall:
        say(evidence_promise(calibration))
    return calibration
