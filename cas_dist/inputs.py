"""A job's files and models, found and checked before Ray starts."""

import asyncio
import math
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from cas_dist.calibration.labels import Labeller
from cas_dist.config import Config
from cas_dist.config.loading import required
from cas_dist.data.readers import read_questions
from cas_dist.data.records import Question
from cas_dist.data.splits import Splits, divide_calibration, split_questions
from cas_dist.data.tables import write_rows
from cas_dist.data.world import generate_world
from cas_dist.errors import InputError
from cas_dist.hashing import file_fingerprint, fingerprint
from cas_dist.hub import find_model, require_policy
from cas_dist.retrieval.index import plan_index
from cas_dist.storage import require_vacant


@dataclass(frozen=True)
class Inputs:
    config: Config  # with its paths and its number of steps filled in
    splits: Splits
    for_threshold: list[Question]  # the calibration questions that fit q̂ and start ACI's window
    for_answers: list[Question]  # those that fit abstention
    steps: int
    model_revision: str
    passages_to_index: int


def training_inputs(config: Config) -> Inputs:
    if config.questions is None:
        config = _with_demo_world(config)
    config = with_index_folder(replace(config, run=config.run or new_folder("train")))
    require_vacant(required(config, "run"), "run")
    splits = split_questions(questions := load_questions(config), config.splits)
    divided = divide_calibration(splits.calibration, config)
    passages = check_agent(config, questions)
    revision = find_model(config.model, "model").revision
    steps = config.steps or math.ceil(len(splits.train) / config.grpo.questions_per_step)
    return Inputs(replace(config, steps=steps), splits, *divided, steps, revision, passages)


def check_agent(config: Config, questions: list[Question]) -> int:
    """Check the model, the index and the labels, and return how many passages need encoding."""
    require_policy(config.model, config.agent.max_tokens)
    passages = plan_index(required(config, "index"), config.corpus, config.encoder)
    asyncio.run(Labeller(config).check(questions))
    return passages


def load_questions(config: Config, need_answers: bool = True) -> list[Question]:
    questions = read_questions(required(config, "questions"), need_answers)
    for question in questions:
        if config.protocol.prompt_from_data and not question.prompt:
            raise InputError(f"protocol.prompt_from_data is on, but {question.id} has no prompt")
    return questions


def with_index_folder(config: Config) -> Config:
    """Without `index`, a corpus's index lives in the cache."""
    if config.index is not None:
        return config
    if config.corpus is None:
        raise InputError("corpus= or index= is missing")
    prefixes = config.retrieval.query_prefix, config.retrieval.passage_prefix
    key = fingerprint(file_fingerprint(Path(config.corpus)), config.encoder, prefixes)
    return replace(config, index=str(Path(config.cache, f"index-{key}")))


def new_folder(job: str) -> str:
    return str(Path("runs", f"{job}-{datetime.now():%Y%m%d-%H%M%S}").absolute())


def _with_demo_world(config: Config) -> Config:
    if config.demo_world is None:
        raise InputError("questions= is missing; to train without data, try experiment=demo")
    if config.corpus is not None:
        raise InputError("questions= is missing; the demo world's do not fit your corpus")
    passages, questions = generate_world(config.demo_world)
    folder = Path(config.cache, f"world-{fingerprint(passages, questions)}")
    write_rows(corpus_file := folder / "corpus.jsonl", passages)
    write_rows(question_file := folder / "questions.jsonl", questions)
    return replace(config, corpus=str(corpus_file), questions=str(question_file))
