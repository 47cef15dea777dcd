"""The stages around the training loop. Those that are cached are keyed by all their inputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cas_dist import __version__
from cas_dist.calibration.threshold import Calibration, fit_threshold
from cas_dist.cluster.learners import Learners
from cas_dist.cluster.rollouts import Rollouts
from cas_dist.config import Config
from cas_dist.config.loading import required
from cas_dist.data.records import Question
from cas_dist.display import decoding, say, stage
from cas_dist.episode import Ending, Episode, Sampling, episodes_of
from cas_dist.errors import InputError
from cas_dist.evaluation.metrics import Row, episode_row, summarize
from cas_dist.hashing import derive_seed, fingerprint
from cas_dist.inputs import Inputs
from cas_dist.learner.batches import imitation_batches
from cas_dist.retrieval.index import Index, build_index
from cas_dist.retrieval.service import KEEP_POOL
from cas_dist.runs.folder import write_evaluation
from cas_dist.storage import read_record, staged, write_record


@dataclass(frozen=True)
class FirstCalibration:
    threshold: float  # q̂
    scores: list[float]  # ACI's first window


def index_corpus(config: Config, passages: int) -> None:
    """Build the index, unless there are no `passages` left to encode."""
    if passages:
        with stage(f"Indexing {passages:,} passages", passages) as advance:
            folder, corpus = required(config, "index"), required(config, "corpus")
            build_index(folder, corpus, config.encoder, config.retrieval, advance)


def warm_start(inputs: Inputs, rollouts: Rollouts, learners: Learners) -> str:
    """The model that reinforcement learning starts from."""
    config, settings = inputs.config, inputs.config.warm_start
    if not settings.questions:
        return config.model
    questions = inputs.splits.train[: settings.questions]
    optimizer = config.learner.weight_decay, config.learner.max_grad_norm
    folder = _cached(inputs, "warm-start", inputs.model_revision, settings, optimizer, questions)
    if folder.exists():
        say(f"Warm start: reusing {folder}")
        return str(folder)

    if not (demonstrations := rollouts.demonstrate(questions)):
        raise InputError("the warm start found no question with evidence that fits an episode")
    batches = imitation_batches(demonstrations, settings.batch_size, settings.learning_rate)
    with stage(f"Warm start on {len(demonstrations)} demonstrations", len(batches)) as advance:
        learners.load(config.model, with_reference=False)
        for batch in batches:
            learners.imitate(batch)
            advance(1)
        with staged(folder) as scratch:
            learners.save(scratch)
    return str(folder)


def first_calibration(inputs: Inputs, policy: str, rollouts: Rollouts) -> FirstCalibration:
    """The initial policy's q̂ and scores, from questions that training never sees."""
    config, questions = inputs.config, inputs.splits.calibration
    temperature = config.grpo.temperature
    rule = replace(config.retrieval, shards=1, batch_size=1)  # these two change no result
    settings = rule, config.aci.enabled, temperature
    folder = _cached(inputs, "calibration", policy, inputs.model_revision, settings, questions)
    if (file := folder / "first.json").exists():
        say(f"Calibration: reusing {folder}")
        return read_record(file, FirstCalibration)

    threshold = _threshold(calibrate(config, rollouts, questions, temperature))
    scores = []
    if config.aci.enabled:
        sampling = Sampling(derive_seed("calibration"), temperature, threshold)
        episodes = _run("Scoring calibration answers", rollouts, questions, sampling)
        scores = [episode.score for episode in episodes if episode.usable]
    write_record(file, first := FirstCalibration(threshold, scores))
    return first


def calibrate(
    config: Config, rollouts: Rollouts, questions: Sequence[Question], temperature: float
) -> Calibration | None:
    """Fit q̂ on the current policy's first search for each question, if the rule has a q̂."""
    if config.retrieval.rule == "top_k":
        return None
    sampling = Sampling(derive_seed("calibration"), temperature, KEEP_POOL, first_search_only=True)
    episodes = _run(f"Calibrating, {decoding(temperature)}", rollouts, questions, sampling)
    searches = [search for episode in episodes for search in episode.searches]
    calibration = fit_threshold(searches, config.retrieval, _index_fingerprint(config))
    if calibration.shortfall:
        say(f"Searches will show their whole pool: {calibration.shortfall}")
    return calibration


def evaluate(
    config: Config,
    rollouts: Rollouts,
    questions: Sequence[Question],
    temperature: float,
    calibration: Calibration | None,
    folder: Path,
) -> list[Row]:
    seed = derive_seed(config.seed, "evaluation")
    sampling = Sampling(seed, temperature, _threshold(calibration))
    episodes = _run(f"Evaluating, {decoding(temperature)}", rollouts, questions, sampling)
    rows = [episode_row(episode) for episode in episodes]
    used = {"temperature": temperature, "threshold": sampling.threshold}
    write_evaluation(folder, rows, summarize(rows) | used)
    return rows


def _threshold(calibration: Calibration | None) -> float:
    return KEEP_POOL if calibration is None else calibration.threshold


def _run(
    name: str, rollouts: Rollouts, questions: Sequence[Question], sampling: Sampling
) -> list[Episode]:
    with stage(name, len(questions)) as advance:
        episodes = episodes_of(rollouts.collect(rollouts.submit(questions, sampling), advance))
    if all(episode.ending == Ending.PROMPT_TOO_LONG for episode in episodes):
        raise InputError("no prompt leaves room for an answer; raise agent.max_tokens")
    return episodes


def _cached(inputs: Inputs, name: str, *parts: object) -> Path:
    config = inputs.config
    episode = config.protocol, config.agent, config.retrieval.pool_size, config.cluster.precision
    key = fingerprint(__version__, _index_fingerprint(config), episode, parts)
    return Path(config.cache, f"{name}-{key}")


def _index_fingerprint(config: Config) -> str:
    return Index(required(config, "index")).manifest.fingerprint
