"""Disjoint sets of questions, and the order in which training meets them."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count, islice

import numpy as np

from cas_dist.config import Config, SplitsConfig
from cas_dist.data.records import Question
from cas_dist.errors import InputError
from cas_dist.hashing import derive_seed, fingerprint
from cas_dist.rewards import normalize

DEFAULT_SHARES = {"test": 0.2, "calibration": 0.15, "validation": 0.05}
DEFAULT_CAP = 1000


@dataclass(frozen=True)
class Splits:
    test: list[Question]
    calibration: list[Question]
    validation: list[Question]
    train: list[Question]


def split_questions(questions: Sequence[Question], config: SplitsConfig) -> Splits:
    distinct, sizes = _distinct(questions), {}
    for name, share in DEFAULT_SHARES.items():
        size = getattr(config, name)
        sizes[name] = min(DEFAULT_CAP, math.ceil(share * len(distinct))) if size is None else size
    if sum(sizes.values()) >= len(distinct):
        held_out = ", ".join(f"splits.{name}={size}" for name, size in sizes.items())
        raise InputError(f"{held_out} leave none of {len(distinct)} distinct questions to train on")
    remaining = iter(distinct)
    parts = {name: list(chain(*islice(remaining, size))) for name, size in sizes.items()}
    return Splits(**parts, train=list(chain(*remaining)))


def hold_out_a_third(questions: Sequence[Question]) -> tuple[list[Question], list[Question]]:
    distinct = _one_of_each(questions)
    third = len(distinct) // 3
    return distinct[third:], distinct[:third]


def divide_calibration(
    questions: Sequence[Question], config: Config
) -> tuple[list[Question], list[Question]]:
    """Those that fit q̂, and those that fit abstention, which nothing else may have met."""
    distinct = _one_of_each(questions)
    size = config.retrieval.calibration_questions or math.ceil(len(distinct) / 2)
    if size > len(distinct):
        raise InputError(
            f"retrieval.calibration_questions={size}, and there are only {len(distinct)} "
            "calibration questions"
        )
    return distinct[:size], distinct[size:]


def without(questions: Sequence[Question], used: Sequence[Question]) -> list[Question]:
    wordings = {normalize(question.question) for question in used}
    return [question for question in questions if normalize(question.question) not in wordings]


def training_batches(
    questions: Sequence[Question], size: int, seed: int
) -> Iterator[list[Question]]:
    """Endless batches, shuffled anew for each pass over the questions."""
    stream = (
        questions[position]
        for epoch in count()
        for position in np.random.default_rng(derive_seed(seed, epoch)).permutation(len(questions))
    )
    while True:
        yield list(islice(stream, min(size, len(questions))))


def _one_of_each(questions: Sequence[Question]) -> list[Question]:
    """A copy of a question would count as a second, independent example."""
    return [copies[0] for copies in _distinct(questions)]


def _distinct(questions: Sequence[Question]) -> list[list[Question]]:
    """Each wording with its copies, in an order that neither a seed nor the file decides."""
    copies = defaultdict(list)
    for question in questions:
        copies[fingerprint(normalize(question.question))].append(question)
    return [copies[key] for key in sorted(copies)]
