"""Questions, from the layouts that people have."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from cas_dist.config import ColumnsConfig
from cas_dist.data.fields import Fields, as_text, as_texts, dicts, nested, structured
from cas_dist.data.files import plain_name
from cas_dist.data.records import Question
from cas_dist.data.tables import Row, read_rows
from cas_dist.display import note
from cas_dist.errors import InputError

Need = Literal["answers", "evidence", "nothing"]  # `evidence` is answers or gold passages
Judgements = dict[str, list[str]]  # the relevant passages of each query

USUAL = {
    "id": ("id", "_id"),
    "question": ("question", "query", "problem", "extra_info.question"),
    "answers": (
        *("golden_answers", "answers.text", "answers", "answer.aliases", "answer"),
        *("reward_model.ground_truth.target", "reward_model.ground_truth", "metadata.answer"),
    ),
    "gold_passage_ids": ("gold_passage_ids",),
    "data_source": ("data_source",),
}
GSM8K_MARK = "\n#### "  # between a worked solution and its answer


def question_fields(columns: ColumnsConfig) -> Fields:
    return Fields(USUAL, columns)


def read_questions(
    *paths: Path,
    need: Need = "answers",
    fields: Fields | None = None,
    qrels: Sequence[Path] = (),
) -> list[Question]:
    """The questions of one data set, which may lie in several files."""
    fields = fields or question_fields(ColumnsConfig())
    questions: dict[tuple[str, str], Question] = {}
    unanswerable = 0
    for place, row in (each for path in paths for each in _rows(path, need, fields, qrels)):
        if _is_unanswerable(row):
            unanswerable += 1
            continue
        try:
            question = _question(row, str(len(questions)), fields, need)
        except ValueError as error:
            raise InputError(f"{place}: {error}") from error
        if questions.setdefault((question.data_source, question.id), question) is not question:
            raise InputError(f"{place}: the id {question.id} is used twice")
    if unanswerable:
        note(f"{paths[0]}: leaving out {unanswerable:,} questions that are marked unanswerable")
    if not questions:
        raise InputError(f"{paths[0]} has no rows")
    if len({id for _, id in questions}) == len(questions):
        return list(questions.values())
    # Search-R1's files join several sets, which each number their rows from 0.
    return [replace(each, id=f"{each.data_source}:{each.id}") for each in questions.values()]


def _rows(
    path: Path, need: Need, fields: Fields, qrels: Sequence[Path]
) -> Iterator[tuple[str, Row]]:
    if path.is_dir() and not (path := path / "queries.jsonl").is_file():
        raise InputError(f"{path.parent} is a folder, and not one of BEIR's; name a file in it")
    if not qrels and plain_name(path).stem == "queries":
        qrels = sorted(path.parent.glob("qrels/*.tsv*"))
    judgements = _judgements(qrels) if qrels else None
    for place, row in read_rows(path, fields.names["question"], 2 - (need == "nothing")):
        if "_id" in row and "text" in row:  # BEIR
            row.setdefault("query", row["text"])
        if judgements is None:
            yield from _squad_rows(place, row)
        elif relevant := judgements.get(str(fields.get(row, "id"))):  # others are of another split
            yield place, row | {"gold_passage_ids": relevant}


def _judgements(paths: Sequence[Path]) -> Judgements:
    relevant: Judgements = defaultdict(list)
    for place, row in (each for path in paths for each in read_rows(path, ["query_id"])):
        try:
            if float(row["score"]) > 0:
                relevant[as_text(row["query_id"])].append(as_text(row["corpus_id"]))
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{place}: expected query-id, corpus-id and a score") from error
    return relevant


def _squad_rows(place: str, row: Row) -> Iterator[tuple[str, Row]]:
    """SQuAD nests its questions in paragraphs. Any other row stands for itself."""
    paragraphs = [each for each in dicts(row.get("paragraphs")) if "qas" in each]
    if not paragraphs:
        yield place, row
    for question in (each for paragraph in paragraphs for each in dicts(paragraph["qas"])):
        answers = [each.get("text") for each in dicts(question.get("answers"))]
        yield f"{place}, question {question.get('id')}", question | {"answers": answers}


def _is_unanswerable(row: Row) -> bool:
    """As SQuAD 2.0, its copy on the hub and MuSiQue say it."""
    marks = row.get("is_impossible") is True, row.get("answerable") is False
    return any(marks) or nested(row, "answers.answer_start") == []


def _question(row: Row, number: str, fields: Fields, need: Need) -> Question:
    prompt = tuple(dicts(row.get("prompt")))
    asked = [message.get("content") for message in prompt if message.get("role") == "user"]
    if not (text := as_text(fields.get(row, "question") or (asked[-1] if asked else None))):
        raise fields.missing(row, "question")
    answers = as_texts(fields.get(row, "answers")) + as_texts(row.get("answer_aliases"))
    question = Question(
        id=as_text(fields.get(row, "id")) or number,
        question=text,
        answers=tuple(dict.fromkeys(each.rpartition(GSM8K_MARK)[2] for each in answers)),
        gold_passage_ids=as_texts(fields.get(row, "gold_passage_ids")),
        prompt=prompt,
        gold_titles=as_texts(row.get("gold_titles")) or as_texts(_supporting_titles(row)),
        data_source=as_text(fields.get(row, "data_source")),
        request=row["request"] if isinstance(row.get("request"), str) else "",
    )
    has_gold = question.gold_passage_ids or question.gold_titles
    if not (answers or need == "nothing" or (need == "evidence" and has_gold)):
        raise fields.missing(row, "answers")
    return question


def _supporting_titles(row: Row) -> Any:
    facts = structured(row.get("supporting_facts") or nested(row, "metadata.supporting_facts"))
    if isinstance(facts, dict):  # the hub's copies of HotpotQA keep a list of titles
        return facts.get("title")
    if isinstance(facts, list):  # its own pairs each title with a sentence number
        return [fact[0] for fact in facts if isinstance(fact, list) and fact]
    # MuSiQue, in its own layout and in FlashRAG's.
    hops = dicts(nested(row, "metadata.question_decomposition"))
    own = [each.get("title") for each in dicts(row.get("paragraphs")) if each.get("is_supporting")]
    return own or [nested(hop, "support_paragraph.title") for hop in hops]
