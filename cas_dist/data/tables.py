"""Rows from JSON lines, JSON, CSV, TSV and parquet files, each with the place it came from."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

from cas_dist.data.files import File, naming_faults, open_files
from cas_dist.errors import InputError
from cas_dist.storage import staged

Row = dict[str, Any]
Placed = Iterator[tuple[str, Any]]

TABLE_KINDS = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")
MAX_LINE_CHARS = 16_000_000
MAX_WHOLE_CHARS = 2_000_000_000  # of a document, or of JSON that is not in lines
MAX_TITLE_LINES = 20
PARQUET_BATCH_ROWS = 1024
WRAPPER_KEYS = {"data", "version", "schema"}

# Numbers stay as typed: the answer 1.50 is not the answer 1.5.
JSON = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda name: None)


def read_rows(
    path: Path, key_columns: Sequence[str], min_columns: int = 2
) -> Iterator[tuple[str, Row]]:
    """The rows of a file, or of the one table in an archive."""
    with naming_faults(path):
        for file in files_in(path):
            if file.name == str(path) or file.kind in TABLE_KINDS:
                yield from file_rows(file, key_columns, min_columns)


def files_in(path: Path) -> Iterator[File]:
    """Two tables in an archive may be two splits, or a corpus and its queries."""
    table = None
    for file in open_files(path):
        if file.kind in TABLE_KINDS:
            if table:
                raise InputError(f"{path} holds {table} and {file.path}; unpack it, and name files")
            table = file.path
        yield file


def file_rows(
    file: File, key_columns: Sequence[str], min_columns: int
) -> Iterator[tuple[str, Row]]:
    """Yield `(place, row)`, with column names in lower case and without empty rows.

    The header of a CSV or TSV file is the first line that names one of `key_columns`. Where
    one column is enough, a text file has a row on each line.
    """
    readers: dict[str, Callable[[], Placed]] = {
        **dict.fromkeys((".jsonl", ".ndjson", ".json"), lambda: _json(file)),
        **dict.fromkeys((".csv", ".tsv"), lambda: _delimited(file, set(key_columns), min_columns)),
        ".parquet": lambda: _parquet(file),
    }
    if min_columns == 1:
        readers[".txt"] = lambda: ((at, {key_columns[0]: x}) for at, x in _filled(_lines(file)))
    if (reader := readers.get(file.kind)) is None:
        raise InputError(f"{file.name}: the file's name must end in one of {', '.join(readers)}")
    for position, row in reader():
        place = f"{file.name}, {position}"
        if not isinstance(row, dict):
            raise InputError(f"{place}: expected an object with named fields")
        yield place, {column_name(name): value for name, value in row.items()}


def read_whole(file: File) -> str:
    with naming_faults(file.name):
        return _joined(file, _lines(file))


def write_rows(path: Path, records: Iterable[Any]) -> None:
    with staged(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(asdict(each), ensure_ascii=False) + "\n" for each in records)


@lru_cache(1024)
def column_name(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def _lines(file: File) -> Iterator[str]:
    limit, text = MAX_WHOLE_CHARS if file.kind == ".json" else MAX_LINE_CHARS, file.text()
    while line := text.readline(limit + 1):
        if len(line) > limit:
            raise InputError(f"{file.name} has a line of over {limit:,} characters")
        yield line


def _joined(file: File, lines: Iterable[str]) -> str:
    whole = io.StringIO(newline="")
    for line in lines:
        if whole.tell() + len(line) > MAX_WHOLE_CHARS:
            raise InputError(f"{file.name} has over {MAX_WHOLE_CHARS:,} characters; split it")
        whole.write(line)
    return whole.getvalue()


def _filled(lines: Iterable[str]) -> Placed:
    return ((f"line {number}", line) for number, line in enumerate(lines, 1) if line.strip())


def _parse(text: str, place: str, has_lines: bool = False) -> Any:
    try:
        return JSON.decode(text)
    except json.JSONDecodeError as error:
        near = text[max(0, error.pos - 30) : error.pos + 30].strip()
        place += f", line {error.lineno}" * has_lines
        raise InputError(f"{place}: not valid JSON: {error.msg}, near {near!r}") from error
    except RecursionError as error:
        raise InputError(f"{place}: the JSON is nested too deeply") from error


def _json(file: File) -> Placed:
    """Either ending is used for both layouts, so the first line decides."""
    lines, head = _lines(file), []
    for line in lines:
        head.append(line)
        if line.strip():
            break
    first, lines = "".join(head).strip(), chain(head, lines)
    is_object = first.startswith("{") and first.endswith("}")
    if not first or is_object or (file.kind != ".json" and not re.match(r"\[\s*(\{|$)", first)):
        for position, line in _filled(lines):
            yield from _unwrapped(position, _parse(line, f"{file.name}, {position}"))
    else:
        yield from _unwrapped("line 1", _parse(_joined(file, lines), file.name, has_lines=True))


def _unwrapped(position: str, value: Any) -> Placed:
    """SQuAD and others keep their rows under `data`."""
    is_wrapper = isinstance(value, dict) and "data" in value and {*value} <= WRAPPER_KEYS
    rows = value["data"] if is_wrapper else value
    if isinstance(rows, list):
        yield from ((f"row {number}", row) for number, row in enumerate(rows, 1))
    else:
        yield position, value


def _parquet(file: File) -> Placed:
    import pyarrow.parquet as pq

    table = pq.ParquetFile(file.stream, pre_buffer=False, buffer_size=2**20)
    batches = table.iter_batches(PARQUET_BATCH_ROWS, use_threads=False)
    rows = (row for batch in batches for row in batch.to_pylist())
    return ((f"row {number}", row) for number, row in enumerate(rows, 1))


def _delimited(file: File, key_columns: set[str], min_columns: int) -> Placed:
    csv.field_size_limit(MAX_LINE_CHARS)
    lines = _lines(file)
    header_line, delimiter, header = _find_header(file.name, lines, key_columns, min_columns)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    position = f"line {header_line + 1}"
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise csv.Error(f"more cells than columns; quote text that holds {delimiter!r}")
            if any(cell.strip() for cell in cells) and cells not in (header, ["```"]):
                yield position, dict(zip(header, cells, strict=False))
            position = f"line {header_line + reader.line_num + 1}"
    except csv.Error as error:
        raise InputError(f"{file.name}, {position}: {error}") from error


def _find_header(
    path: str, lines: Iterator[str], key_columns: set[str], min_columns: int
) -> tuple[int, str, list[str]]:
    for number, line in enumerate(islice(lines, MAX_TITLE_LINES + 1), 1):
        for delimiter in "\t,;|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            names = [column_name(cell) for cell in cells if cell.strip()]
            if len(names) >= min_columns and key_columns & set(names):
                if len(set(names)) < len(names):
                    raise InputError(f"{path}, line {number}: two columns have the same name")
                return number, delimiter, cells
    raise InputError(
        f"{path}: found no header of {min_columns} or more columns with one named "
        + " or ".join(sorted(name for name in key_columns if "." not in name))
        + "; the `columns` settings name others"
    )
