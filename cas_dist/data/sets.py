"""The questions of one file or several, on disk or on the Hugging Face hub."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from cas_dist.config import Config
from cas_dist.data.fields import Fields
from cas_dist.data.files import as_names, labels, locate
from cas_dist.data.questions import Need, question_fields, read_questions
from cas_dist.data.records import Question
from cas_dist.errors import InputError


def load_questions(config: Config, need: Need = "answers") -> list[Question]:
    if not config.questions:
        raise InputError("questions= is missing")
    qrels = [path for name in as_names(config.qrels or ()) for path in locate(name)]
    fields = question_fields(config.columns)
    questions = _load(config, as_names(config.questions), need, fields, qrels)
    fields.require_met()
    return questions


def load_benchmarks(config: Config) -> list[Question]:
    if not config.benchmarks:
        return []
    return _load(
        config, as_names(config.benchmarks), "answers", question_fields(config.columns), []
    )


def _load(
    config: Config, names: list[str], need: Need, fields: Fields, qrels: list[Path]
) -> list[Question]:
    sets = [read_questions(*locate(name), need=need, fields=fields, qrels=qrels) for name in names]
    questions = sets[0] if len(sets) == 1 else _mixed(labels(names), sets)
    for question in questions:
        if config.protocol.prompt_from_data and not question.prompt:
            raise InputError(f"protocol.prompt_from_data is on, but {question.id} has no prompt")
    return questions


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
