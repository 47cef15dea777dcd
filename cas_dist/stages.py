"""The stages around the training loop. Those that are cached are keyed by all their inputs."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cas_dist import __version__
from cas_dist.calibration.answering import Answering, conditions, fit_answering, summarize_answers
from cas_dist.calibration.threshold import (
    Calibration,
    evidence_scores,
    fit_threshold,
    require_reachable,
    threshold_of,
)
from cas_dist.cluster.connection import ray_session
from cas_dist.cluster.encoders import cluster_encoders
from cas_dist.cluster.learners import Learners
from cas_dist.cluster.placement import Placement, reserve
from cas_dist.cluster.rollouts import Rollouts
from cas_dist.config import Config
from cas_dist.config.loading import required
from cas_dist.conformal import KEEP_POOL
from cas_dist.data.records import Question
from cas_dist.display import decoding, say, stage
from cas_dist.episode import Ending, Episode, Sampling, episodes_of
from cas_dist.errors import InputError
from cas_dist.evaluation.baselines import add_baselines
from cas_dist.evaluation.metrics import episode_row, summarize
from cas_dist.evaluation.report import Evaluation
from cas_dist.hashing import derive_seed, fingerprint
from cas_dist.inputs import Inputs
from cas_dist.learner.batches import imitation_batches
from cas_dist.retrieval.approximate import measured_recall
from cas_dist.retrieval.binding import index_fingerprint, manifest_of
from cas_dist.retrieval.building import build_index, needs_building
from cas_dist.retrieval.index import Index
from cas_dist.retrieval.service import set_rule
from cas_dist.storage import read_record, staged, write_record


@dataclass(frozen=True)
class FirstCalibration:
    calibration: Calibration | None
    evidence_scores: list[float]  # the tracker's first window
    answer_scores: list[float]  # ACI's


def index_corpus(config: Config) -> None:
    """Make what is missing of the index, if the tool has one."""
    if not config.searches_index:
        return
    if needs_building(config):
        build_index(config, partial(cluster_encoders, config.cluster))
    if not config.retrieval.is_exact:
        found = measured_recall(Index(required(config, "index")), config.retrieval)
        say(f"{found.factory} finds {found.recall:.1%} of exact search's best {found.k} passages")


@contextmanager
def placed(config: Config, trains: bool, outputs: Sequence[Path] = ()) -> Iterator[Placement]:
    """A Ray session, with the job's GPUs reserved and its index built."""
    with ray_session(config.cluster):
        if config.searches_index and needs_building(config):
            # A cluster that will not do should not be found out after hours of indexing.
            with reserve(config, trains) as placement:
                placement.require_shared([*outputs, required(config, "index").parent])
        index_corpus(config)
        with reserve(config, trains) as placement:
            inputs = [Path(config.model), *[Path(config.index or "")] * config.searches_index]
            placement.require_shared(outputs, [each for each in inputs if each.is_absolute()])
            yield placement


@contextmanager
def inference(config: Config) -> Iterator[Rollouts]:
    """Engines and retrieval, without a learner."""
    with (
        placed(config, trains=False) as placement,
        closing(Rollouts(config, placement)) as rollouts,
    ):
        with stage("Starting the actors"):
            rollouts.connect()
        yield rollouts


def warm_start(inputs: Inputs, rollouts: Rollouts, learners: Learners) -> str:
    """The model that reinforcement learning starts from."""
    config, settings = inputs.config, inputs.config.warm_start
    if not settings.questions:
        return config.model
    questions = inputs.splits.train[: settings.questions]
    learner = config.learner
    optimizer = learner.weight_decay, learner.max_grad_norm, learner.lora_rank, learner.lora_alpha
    folder = _cached(inputs, "warm-start", inputs.model_revision, settings, optimizer, questions)
    if folder.exists():
        say(f"Warm start: reusing {folder}")
        return str(folder)

    if not (demonstrations := rollouts.demonstrate(questions)):
        need = "evidence" if config.searches else "a `request` that leads to its answer"
        raise InputError(f"the warm start found no question with {need} that fits an episode")
    batches = imitation_batches(demonstrations, settings.batch_size, settings.learning_rate)
    with stage(f"Warm start on {len(demonstrations)} demonstrations", len(batches)) as advance:
        learners.load(config.model, for_grpo=False)
        for batch in batches:
            learners.imitate(batch)
            advance(1)
        with staged(folder) as scratch:
            learners.save(scratch)
    return str(folder)


def first_calibration(inputs: Inputs, policy: str, rollouts: Rollouts) -> FirstCalibration:
    """The initial policy's q̂ and scores, from questions that training never sees."""
    config, questions = inputs.config, inputs.for_threshold
    temperature = config.grpo.temperature
    labels = config.labels, config.teacher.url, config.teacher.model
    settings = set_rule(config.retrieval), config.retrieval.alpha, labels, config.aci.enabled
    model = policy, inputs.model_revision, temperature
    folder = _cached(inputs, "calibration", model, settings, questions)
    if (file := folder / "first.json").exists():
        say(f"Calibration: reusing {folder}")
        return read_record(file, FirstCalibration)

    searched = _first_searches(config, rollouts, questions, temperature)
    calibration, scores = _fit(config, searched), []
    if calibration and calibration.misses:  # more questions cannot make up for poor recall
        require_reachable(calibration)
    if config.aci.enabled:
        sampling = Sampling(derive_seed("calibration"), temperature, threshold_of(calibration))
        episodes = _run("Scoring calibration answers", rollouts, questions, sampling)
        scores = [episode.score for episode in episodes if episode.usable]
    first = FirstCalibration(calibration, evidence_scores(searched, config.retrieval), scores)
    write_record(file, first)
    return first


def calibrate(
    config: Config, rollouts: Rollouts, questions: Sequence[Question], temperature: float
) -> Calibration | None:
    """Fit q̂ on the current policy's first search for each question, if the rule has a q̂."""
    return _fit(config, _first_searches(config, rollouts, questions, temperature))


def calibrate_answers(
    config: Config,
    rollouts: Rollouts,
    questions: Sequence[Question],
    calibration: Calibration | None,
) -> Answering:
    """Learn-then-Test, under the q̂ and the decoding that deployment will use."""
    temperature, threshold = config.evaluation.temperatures[0], threshold_of(calibration)
    sampling = Sampling(derive_seed("abstention"), temperature, threshold)
    rows = map(episode_row, _run("Calibrating abstention", rollouts, questions, sampling))
    return fit_answering(list(rows), conditions(config, threshold, temperature))


def answer_sampling(
    config: Config, temperature: float, calibration: Calibration | None, samples: int = 1
) -> Sampling:
    seed = derive_seed(config.seed, "evaluation")
    return Sampling(seed, temperature, threshold_of(calibration), samples)


def answer(
    config: Config,
    rollouts: Rollouts,
    questions: Sequence[Question],
    temperature: float,
    calibration: Calibration | None,
    samples: int = 1,
) -> list[Episode]:
    sampling = answer_sampling(config, temperature, calibration, samples)
    return _run(f"Answering, {decoding(temperature)}", rollouts, questions, sampling)


def evaluate(
    config: Config,
    rollouts: Rollouts,
    questions: Sequence[Question],
    temperature: float,
    calibration: Calibration | None,
    answering: Answering | None,
) -> Evaluation:
    """With the rates of answers and errors, if abstention was fitted for these very settings."""
    samples, threshold = config.evaluation.samples, threshold_of(calibration)
    episodes = answer(config, rollouts, questions, temperature, calibration, samples)
    rows = [episode_row(episode) for episode in episodes]
    if answering and answering.difference(conditions(config, threshold, temperature)):
        answering = None
    add_baselines(rows, answering.baselines if answering else None)
    summary = summarize(rows) | {"temperature": temperature, "threshold": threshold}
    if answering:
        summary |= summarize_answers(rows, answering.threshold(config.abstention))
    return Evaluation(rows, summary)


def _first_searches(
    config: Config, rollouts: Rollouts, questions: Sequence[Question], temperature: float
) -> list[Episode]:
    if not config.has_retrieval_threshold:
        return []
    sampling = Sampling(derive_seed("calibration"), temperature, KEEP_POOL, first_search_only=True)
    return _run(f"Calibrating, {decoding(temperature)}", rollouts, questions, sampling)


def _fit(config: Config, searched: list[Episode]) -> Calibration | None:
    if not config.has_retrieval_threshold:
        return None
    return fit_threshold(searched, config.retrieval, manifest_of(config))


def _run(
    name: str, rollouts: Rollouts, questions: Sequence[Question], sampling: Sampling
) -> list[Episode]:
    with stage(name, len(questions)) as advance:
        episodes = episodes_of(rollouts.collect(rollouts.submit(questions, sampling), advance))
    if {episode.ending for episode in episodes} == {Ending.PROMPT_TOO_LONG}:
        raise InputError("no prompt leaves room for an answer; raise agent.max_tokens")
    return episodes


def _cached(inputs: Inputs, name: str, *parts: object) -> Path:
    config = inputs.config
    episode = config.protocol, config.agent, config.retrieval.pool_size, config.cluster.precision
    tool = config.tool.name, config.tool.max_chars, config.python, config.reward.matching
    key = fingerprint(__version__, index_fingerprint(config), episode, tool, parts)
    return Path(config.cache, f"{name}-{key}")
