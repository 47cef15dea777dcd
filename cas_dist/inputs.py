"""A job's files and models, found and checked before Ray starts."""

import asyncio
import math
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from cas_dist.calibration.labels import Labeller
from cas_dist.config import Config
from cas_dist.config.loading import required
from cas_dist.data.arithmetic import generate_problems
from cas_dist.data.records import Question
from cas_dist.data.sets import load_questions
from cas_dist.data.splits import Splits, divide_calibration, split_questions
from cas_dist.data.tables import write_rows
from cas_dist.data.world import generate_world
from cas_dist.errors import InputError
from cas_dist.hashing import file_fingerprint, fingerprint
from cas_dist.hub import find_model, require_policy
from cas_dist.plugins import is_plugin, load_plugin
from cas_dist.retrieval.index import manifest_of, plan_index
from cas_dist.retrieval.web import serper_key
from cas_dist.storage import require_vacant
from cas_dist.tools.sandbox import Sandbox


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
    if config.evaluation.samples > 1:
        raise InputError("evaluation.samples is for `cas eval`")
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
    """Check the model, the tool and the reward, and return how many passages need encoding."""
    require_policy(config.model, config.agent.max_tokens)
    for setting, name in (("tool", config.tool.name), ("reward", config.reward.name)):
        if is_plugin(name):
            load_plugin(name, setting)
    if config.tool.name == "python":
        Sandbox(config.python)
    passages = check_retrieval(config)
    asyncio.run(Labeller(config).check(questions))
    return passages


def check_retrieval(config: Config) -> int:
    if config.tool.name == "search":
        return plan_index(required(config, "index"), config.corpus, config.encoder)
    if config.tool.name == "web":
        serper_key()
        find_model(manifest_of(config).encoder, "encoder")
    return 0


def with_index_folder(config: Config) -> Config:
    """Without `index`, a corpus's index lives in the cache."""
    if config.index is not None or config.tool.name != "search":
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
    size, boxed = config.demo_world, config.protocol.style == "boxed"
    passages, questions = ([], generate_problems(size)) if boxed else generate_world(size)
    folder = Path(config.cache, f"world-{fingerprint(passages, questions)}")
    write_rows(corpus_file := folder / "corpus.jsonl", passages)
    write_rows(question_file := folder / "questions.jsonl", questions)
    return replace(config, corpus=str(corpus_file), questions=str(question_file))
