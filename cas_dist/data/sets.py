"""The questions of one file or several, on disk or on the Hugging Face hub."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from cas_dist.config import Config
from cas_dist.config.loading import HUB_DATA
from cas_dist.data.readers import read_questions
from cas_dist.data.records import Question
from cas_dist.errors import InputError
from cas_dist.hub import find_data


def load_questions(config: Config, need_answers: bool = True) -> list[Question]:
    if not config.questions:
        raise InputError("questions= is missing")
    names = (config.questions,) if isinstance(config.questions, str) else config.questions
    paths = [find_data(name) if name.startswith(HUB_DATA) else Path(name) for name in names]
    sets = [read_questions(path, need_answers) for path in paths]
    questions = sets[0] if len(sets) == 1 else _mixed(_labels(names), sets)
    for question in questions:
        if config.protocol.prompt_from_data and not question.prompt:
            raise InputError(f"protocol.prompt_from_data is on, but {question.id} has no prompt")
    return questions


def _labels(names: tuple[str, ...]) -> list[str]:
    """The shortest ends of the paths that tell the files apart."""
    parts = [Path(name).parts for name in names]
    for length in range(1, max(map(len, parts)) + 1):
        labels = [str(Path(*each[-length:])) for each in parts]
        if len(set(labels)) == len(labels):
            return labels
    raise InputError("questions= names a file twice")


def _mixed(labels: list[str], sets: list[list[Question]]) -> list[Question]:
    """Ids and data sets of different files must not fall together."""
    files_with = Counter(name for each in sets for name in {q.data_source for q in each})
    mixed = []
    for label, questions in zip(labels, sets, strict=True):
        for question in questions:
            source = question.data_source
            if not source or files_with[source] > 1:
                source = f"{label}:{source}".removesuffix(":")
            mixed.append(replace(question, id=f"{label}:{question.id}", data_source=source))
    return mixed
