"""Questions and passages, from the column names and layouts that people have."""

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from cas_dist.data.records import Passage, Question
from cas_dist.data.tables import Row, read_rows
from cas_dist.errors import InputError

ID = ("id", "_id")
QUESTION = ("question", "query")
ANSWERS = ("golden_answers", "answers", "answer")
TEXT = ("text", "contents")
GSM8K_MARK = "\n#### "  # between a worked solution and its answer
QUOTED_LIST = re.compile(r"""\[\s*(["'].*["']\s*)?\]""", re.DOTALL)

Record = TypeVar("Record", Question, Passage)


def read_questions(path: Path, need_answers: bool = True) -> list[Question]:
    rows = read_rows(path, QUESTION, min_columns=2 if need_answers else 1)
    return list(_read(path, rows, partial(_question, need_answers=need_answers)))


def read_corpus(path: Path) -> Iterator[Passage]:
    return _read(path, read_rows(path, TEXT), _passage)


def _read(
    path: Path, rows: Iterator[tuple[str, Row]], build: Callable[[str, Row], Record]
) -> Iterator[Record]:
    ids: set[str] = set()
    for place, row in rows:
        try:
            record = build(_text(_first(row, ID)) or str(len(ids)), row)
        except ValueError as error:
            raise InputError(f"{place}: {error}") from error
        if record.id in ids:
            raise InputError(f"{place}: the id {record.id} is used twice")
        ids.add(record.id)
        yield record
    if not ids:
        raise InputError(f"{path} has no rows")


def _question(id: str, row: Row, need_answers: bool) -> Question:
    answers = _texts(_first(row, ANSWERS)) or _texts(_verl_answers(row))
    answers = tuple(answer.rpartition(GSM8K_MARK)[2] for answer in answers)
    text = _required_text(row, QUESTION)
    if need_answers and not answers:
        raise ValueError(_missing(row, ANSWERS))
    messages = row.get("prompt")
    prompt = tuple(messages) if isinstance(messages, list) else ()
    request = row["request"] if isinstance(row.get("request"), str) else ""
    ids, source = _texts(row.get("gold_passage_ids")), _text(row.get("data_source"))
    return Question(id, text, answers, ids, prompt, _gold_titles(row), source, request)


def _gold_titles(row: Row) -> tuple[str, ...]:
    """HotpotQA pairs each title with a sentence number. Its hub copies keep two lists instead."""
    metadata = row.get("metadata")
    facts = (metadata if isinstance(metadata, dict) else {}).get("supporting_facts")
    facts = row.get("supporting_facts") or facts
    if isinstance(facts, dict):
        facts = facts.get("title")
    elif isinstance(facts, list):
        facts = [fact[0] for fact in facts if isinstance(fact, list) and fact]
    else:
        facts = None
    return tuple(dict.fromkeys(_texts(row.get("gold_titles")) or _texts(facts)))


def _verl_answers(row: Row) -> Any:
    value = row.get("reward_model")
    for key in ("ground_truth", "target"):
        value = value.get(key) if isinstance(value, dict) else value
    return value


def _passage(id: str, row: Row) -> Passage:
    title, text = _text(row.get("title")), _required_text(row, TEXT)
    if not title and "text" not in row and "\n" in text:
        # FlashRAG and Search-R1 put the title on the first line, usually in quotes.
        title, text = (part.strip() for part in text.split("\n", 1))
        if len(title) > 1 and title[0] == title[-1] == '"':
            title = title[1:-1]
    return Passage(id, title, text)


def _first(row: Row, names: Sequence[str]) -> Any:
    return next((row[name] for name in names if row.get(name) is not None), None)


def _required_text(row: Row, names: Sequence[str]) -> str:
    if text := _text(_first(row, names)):
        return text
    raise ValueError(_missing(row, names))


def _missing(row: Row, names: Sequence[str]) -> str:
    return f"nothing under {' or '.join(names)} (the columns are {', '.join(row)})"


def _text(value: Any) -> str:
    if isinstance(value, dict | list):
        raise ValueError(f"expected text, not {str(value)[:60]}")
    return "" if value is None else str(value).strip()


def _texts(value: Any) -> tuple[str, ...]:
    """One text or several. A spreadsheet cell holds several as a list of quoted texts."""
    if isinstance(value, str) and QUOTED_LIST.fullmatch(value.strip()):
        try:
            value = ast.literal_eval(value.strip())
        except (SyntaxError, ValueError) as error:
            raise ValueError(f"{value[:60]} looks like a list but is not a valid one") from error
    return tuple(filter(None, map(_text, value if isinstance(value, list) else [value])))
