"""A job's files and models, found and checked before Ray starts."""

import asyncio
import math
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from cas_dist.calibration.labels import Labeller
from cas_dist.config import Config
from cas_dist.config.loading import output_root
from cas_dist.data.arithmetic import generate_problems
from cas_dist.data.corpus import Corpus
from cas_dist.data.paper import with_paper_passages, with_paper_questions
from cas_dist.data.records import Question
from cas_dist.data.sets import load_benchmarks, load_questions
from cas_dist.data.splits import Splits, divide_calibration, split_questions, without
from cas_dist.data.tables import write_rows
from cas_dist.data.world import generate_world
from cas_dist.display import note
from cas_dist.errors import InputError
from cas_dist.hashing import fingerprint
from cas_dist.hub import find_model, require_policy
from cas_dist.plugins import is_plugin, load_plugin
from cas_dist.retrieval.binding import manifest_of
from cas_dist.retrieval.building import needs_building
from cas_dist.retrieval.web import serper_key
from cas_dist.tools.sandbox import Sandbox


@dataclass(frozen=True)
class Inputs:
    config: Config  # with its paths and its number of steps filled in
    splits: Splits
    for_threshold: list[Question]  # the calibration questions that fit q̂ and start ACI's window
    for_answers: list[Question]  # those that fit abstention
    steps: int
    model_revision: str
    benchmarks: list[Question]


def training_inputs(config: Config) -> Inputs:
    if config.evaluation.samples > 1:
        raise InputError("evaluation.samples is for `cas eval`")
    config = with_paper_questions(config)
    if config.questions is None:
        config = _with_demo_world(config)
    _require_passages(with_paper_passages(config))
    given, benchmarks = load_questions(config), load_benchmarks(config)
    if left_out := len(given) - len(questions := without(given, benchmarks)):
        note(f"Leaving out {left_out:,} questions that are also in the benchmarks")
    splits = split_questions(questions, config.splits)
    divided = divide_calibration(splits.calibration, config)
    model = require_policy(config.model, config.agent.max_tokens)
    _check_tool_and_reward(config := with_index_folder(config), questions)
    steps = config.steps or math.ceil(len(splits.train) / config.grpo.questions_per_step)
    return Inputs(replace(config, steps=steps), splits, *divided, steps, model.revision, benchmarks)


def check_agent(config: Config, questions: list[Question]) -> bool:
    """Check the model, the tool and the reward. Return whether an index has yet to be built."""
    require_policy(config.model, config.agent.max_tokens)
    return _check_tool_and_reward(config, questions)


def _check_tool_and_reward(config: Config, questions: list[Question]) -> bool:
    for setting, name in (("tool", config.tool.name), ("reward", config.reward.name)):
        if is_plugin(name):
            load_plugin(name, setting)
    if config.tool.name == "python":
        Sandbox(config.python)
    unbuilt = check_retrieval(config)
    asyncio.run(Labeller(config).check(questions))
    return unbuilt


def check_retrieval(config: Config) -> bool:
    if config.searches_index:
        return needs_building(config)
    if config.tool.name == "search":
        manifest_of(config)  # which asks the server
    if config.tool.name == "web":
        serper_key()
        find_model(manifest_of(config).encoder, "encoder")
    return False


def with_index_folder(config: Config) -> Config:
    """Without `index`, a corpus's index lives in the cache."""
    config = with_paper_passages(config)
    if config.index is not None or not config.searches_index:
        return config
    _require_passages(config)
    prefixes = config.retrieval.query_prefix, config.retrieval.passage_prefix
    key = fingerprint(Corpus(config).fingerprint, config.encoder, prefixes)
    return replace(config, index=str(Path(config.cache, f"index-{key}")))


def new_folder(job: str) -> str:
    return str(output_root() / "runs" / f"{job}-{datetime.now():%Y%m%d-%H%M%S}")


def _require_passages(config: Config) -> None:
    if config.searches_index and not (config.corpus or config.index):
        raise InputError("corpus= or index= is missing; or name a server with retriever.url=")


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
