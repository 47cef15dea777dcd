"""Passages, from the layouts that people have."""

from array import array
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from cas_dist.config import ColumnsConfig, Config, CorporaConfig
from cas_dist.data.documents import DOCUMENT_KINDS, document_passages
from cas_dist.data.fields import Fields, as_text, dicts, nested, structured
from cas_dist.data.files import (
    File,
    as_names,
    folder_files,
    labels,
    locate,
    naming_faults,
    plain_name,
)
from cas_dist.data.records import Passage
from cas_dist.data.tables import TABLE_KINDS, Row, file_rows, files_in
from cas_dist.display import note
from cas_dist.errors import InputError
from cas_dist.hashing import file_fingerprint, fingerprint

USUAL = {
    "passage_id": ("id", "_id", "docid"),
    "title": ("title",),
    "text": ("text", "contents"),
}
Placed = Iterator[tuple[str, Passage]]


class Corpus:
    """What `corpus=` names. It is read as a stream, and may be read again."""

    def __init__(self, config: Config) -> None:
        if not config.corpus:
            raise InputError("corpus= is missing")
        names = as_names(config.corpus)
        self._columns, self._settings = config.columns, config.corpora
        self._sources = {
            label: [_beir_corpus(path) for path in locate(name)]
            for label, name in zip(labels(names), names, strict=True)
        }
        self.name = ", ".join(names)

    @property
    def fingerprint(self) -> str:
        """Of all that decides the passages. For a plain file, that is its content."""
        parts: list[Any] = []
        for label, paths in self._sources.items():
            parts += [label] * self._settings.prefix_ids
            for path in paths:
                files = _documents(path) if path.is_dir() else []
                named = [(str(each.relative_to(path)), file_fingerprint(each)) for each in files]
                parts.append(named if path.is_dir() else file_fingerprint(path))
        parts += [self._settings] * (self._settings != CorporaConfig())
        columns = {field: getattr(self._columns, field) for field in USUAL}
        parts += [columns] * any(columns.values())
        return parts[0] if len(parts) == 1 and isinstance(parts[0], str) else fingerprint(parts)

    def __iter__(self) -> Iterator[Passage]:
        hashes = array("q")  # a set of Wikipedia's ids would take gigabytes
        for _, passage in self._placed():
            hashes.append(hash(passage.id))
            yield passage
        if not hashes:
            raise InputError(f"{self.name} has no passages")
        ordered = np.sort(hashes)
        if suspects := set(ordered[1:][ordered[1:] == ordered[:-1]].tolist()):
            self._refuse_repeated_id(suspects)

    def _refuse_repeated_id(self, suspects: set[int]) -> None:
        places: dict[str, str] = {}
        for place, passage in self._placed():
            if passage.id in places:
                hint = "; corpora.prefix_ids=true keeps files apart" * (len(self._sources) > 1)
                first = places[passage.id]
                raise InputError(
                    f"{place}: the id {passage.id} is used twice, first in {first}{hint}"
                )
            if hash(passage.id) in suspects:
                places[passage.id] = place

    def _placed(self) -> Placed:
        reader = _Reader(self._columns, self._settings.passage_chars)
        for label, paths in self._sources.items():
            for place, passage in (each for path in paths for each in self._read(path, reader)):
                prefixed = self._settings.prefix_ids
                yield place, replace(passage, id=f"{label}:{passage.id}") if prefixed else passage
        reader.fields.require_met()

    def _read(self, path: Path, reader: "_Reader") -> Placed:
        documents = _documents(path) if path.is_dir() else None
        left_out = Counter(each.suffix for each in folder_files(path)) if documents else Counter()
        left_out.subtract(each.suffix for each in documents or ())
        for each in documents or [path]:
            with naming_faults(each):
                for file in files_in(each):
                    if documents:
                        file = replace(file, path=plain_name(each.relative_to(path)))
                    if file.name == str(each) or file.kind in (*DOCUMENT_KINDS, *TABLE_KINDS):
                        yield from reader.passages(file)
                    else:
                        left_out[file.kind] += 1
        if +left_out:
            kinds = ", ".join(f"{n:,} {kind or 'other'}" for kind, n in (+left_out).items())
            note(f"{path}: leaving out files that are not text or Markdown ({kinds})")


class _Reader:
    """One pass over a corpus."""

    def __init__(self, columns: ColumnsConfig, passage_chars: int) -> None:
        self.fields, self._passage_chars = Fields(USUAL, columns), passage_chars
        self._numbers = map(str, count())
        self._paragraphs: set[str] = set()

    def passages(self, file: File) -> Placed:
        if file.kind in DOCUMENT_KINDS:
            yield from ((file.name, each) for each in document_passages(file, self._passage_chars))
            return
        for place, row in file_rows(file, self.fields.names["text"], min_columns=1):
            try:
                for passage in self._in_row(row):
                    yield place, passage
            except ValueError as error:
                raise InputError(f"{place}: {error}") from error

    def _in_row(self, row: Row) -> Iterator[Passage]:
        if (value := self.fields.get(row, "text")) is not None:
            yield self._passage(row, as_text(value))
            return
        if (paragraphs := _paragraphs(row)) is None:
            raise self.fields.missing(row, "text")
        for title, text in paragraphs:
            # Many questions bring the same paragraph, so its content is its id.
            passage = Passage("", as_text(title), as_text(text))
            id = fingerprint(passage.title, passage.text)
            if passage.text and id not in self._paragraphs:
                self._paragraphs.add(id)
                yield replace(passage, id=id)

    def _passage(self, row: Row, text: str) -> Passage:
        title, number = as_text(self.fields.get(row, "title")), next(self._numbers)
        if not (text or title or "_id" in row):  # BEIR has empty passages, and judges them
            raise self.fields.missing(row, "text")
        if "text" not in row and text == as_text(row.get("contents")):
            first, rest = split_contents(text)
            if title in ("", first):
                title, text = first, rest
        return Passage(as_text(self.fields.get(row, "passage_id")) or number, title, text)


def split_contents(contents: str) -> tuple[str, str]:
    """FlashRAG and Search-R1 put the title on the first line, usually in quotes."""
    if "\n" not in contents:
        return "", contents
    title, text = (part.strip() for part in contents.split("\n", 1))
    return title[1:-1] if len(title) > 1 and title[0] == title[-1] == '"' else title, text


def _paragraphs(row: Row) -> list[tuple[Any, Any]] | None:
    """The titles and texts that come with a question, or None if the row is of another kind."""
    if paragraphs := dicts(row.get("paragraphs")):  # MuSiQue and SQuAD
        return [
            (each.get("title", row.get("title")), each.get("paragraph_text", each.get("context")))
            for each in paragraphs
        ]
    context = structured(row.get("context", nested(row, "metadata.context")))
    if isinstance(context, str):  # SQuAD on the hub
        return [(row.get("title"), context)]
    try:
        if isinstance(context, dict):  # HotpotQA and 2Wiki on the hub, and in FlashRAG
            texts = context["sentences"] if "sentences" in context else context["content"]
            context = list(zip(context["title"], texts, strict=True))
        return None if context is None else [(title, _joined(text)) for title, text in context]
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError("its context is not a list of titles and their sentences") from error


def _joined(sentences: Any) -> str:
    """HotpotQA's sentences bring their own spaces, and 2Wiki's do not."""
    if isinstance(sentences, str):
        return sentences
    has_spaces = any(each[:1].isspace() for each in sentences)
    return ("" if has_spaces else " ").join(sentences)


def _beir_corpus(path: Path) -> Path:
    is_beir = all((path / name).is_file() for name in ("corpus.jsonl", "queries.jsonl"))
    return path / "corpus.jsonl" if is_beir else path


def _documents(folder: Path) -> list[Path]:
    files = folder_files(folder)
    if found := [each for each in files if plain_name(each).suffix.lower() in DOCUMENT_KINDS]:
        return found
    raise InputError(f"{folder} holds no text or Markdown; name its files, as in 'DIR/*.parquet'")
