"""Rows from JSON lines, JSON, CSV, TSV and parquet files, each with the place it came from."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from cas_dist.errors import InputError
from cas_dist.storage import staged

Row = dict[str, Any]
Placed = Iterator[tuple[str, Any]]

MAX_LINE_CHARS = 16_000_000
MAX_TITLE_LINES = 20


def read_rows(
    path: Path, key_columns: Sequence[str], min_columns: int = 2
) -> Iterator[tuple[str, Row]]:
    """Yield `(place, row)`, with column names in lower case and without empty rows.

    The header of a CSV or TSV file is the first line that names one of `key_columns`. Where
    one column is enough, a text file has a row on each line.
    """
    readers: dict[str, Callable[[], Placed]] = {
        ".jsonl": lambda: _json_lines(path),
        ".json": lambda: _json_list(path),
        ".csv": lambda: _delimited(path, set(key_columns), min_columns),
        ".tsv": lambda: _delimited(path, set(key_columns), min_columns),
        ".parquet": lambda: _parquet(path),
    }
    if min_columns == 1:
        readers[".txt"] = lambda: _text_lines(path, key_columns[0])
    if (reader := readers.get(path.suffix.lower())) is None:
        raise InputError(f"{path}: the file's name must end in one of {', '.join(readers)}")
    try:
        for position, row in reader():
            place = f"{path}, {position}"
            if not isinstance(row, dict):
                raise InputError(f"{place}: expected an object with named fields")
            yield place, {_column(name): value for name, value in row.items()}
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it again as UTF-8") from error


def write_rows(path: Path, records: Iterable[Any]) -> None:
    with staged(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(asdict(each), ensure_ascii=False) + "\n" for each in records)


def _column(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def _open(path: Path) -> TextIO:
    return path.open(encoding="utf-8-sig", newline="")


def _lines(file: TextIO) -> Iterator[str]:
    while line := file.readline(MAX_LINE_CHARS + 1):
        if len(line) > MAX_LINE_CHARS:
            raise InputError(f"{file.name} has a line of over {MAX_LINE_CHARS:,} characters")
        yield line


def _parse(text: str, place: str) -> Any:
    try:
        # Numbers stay as typed: the answer 1.50 is not the answer 1.5.
        return json.loads(text, parse_int=str, parse_float=str)
    except json.JSONDecodeError as error:
        near = text[max(0, error.pos - 30) : error.pos + 30].strip()
        raise InputError(f"{place}: not valid JSON: {error.msg}, near {near!r}") from error
    except RecursionError as error:
        raise InputError(f"{place}: the JSON is nested too deeply") from error


def _text_lines(path: Path, column: str) -> Placed:
    with _open(path) as file:
        for number, line in enumerate(_lines(file), 1):
            if line.strip():
                yield f"line {number}", {column: line}


def _json_lines(path: Path) -> Placed:
    for position, row in _text_lines(path, "json"):
        yield position, _parse(row["json"], f"{path}, {position}")


def _json_list(path: Path) -> Placed:
    rows = _parse(path.read_text("utf-8-sig"), str(path))
    if not isinstance(rows, list):
        raise InputError(f"{path}: expected a list of rows")
    return ((f"row {number}", row) for number, row in enumerate(rows, 1))


def _parquet(path: Path) -> Placed:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        rows = (row for batch in pq.ParquetFile(path).iter_batches() for row in batch.to_pylist())
        yield from ((f"row {number}", row) for number, row in enumerate(rows, 1))
    except pa.ArrowInvalid as error:
        raise InputError(f"{path}: {error}") from error


def _delimited(path: Path, key_columns: set[str], min_columns: int) -> Placed:
    csv.field_size_limit(MAX_LINE_CHARS)
    with _open(path) as file:
        lines = _lines(file)
        header_line, delimiter, header = _find_header(path, lines, key_columns, min_columns)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        position = f"line {header_line + 1}"
        try:
            for cells in reader:
                if any(cell.strip() for cell in cells[len(header) :]):
                    raise csv.Error(f"more cells than columns; quote text that holds {delimiter!r}")
                if any(cell.strip() for cell in cells) and cells != header:
                    yield position, dict(zip(header, cells, strict=False))
                position = f"line {header_line + reader.line_num + 1}"
        except csv.Error as error:
            raise InputError(f"{path}, {position}: {error}") from error


def _find_header(
    path: Path, lines: Iterator[str], key_columns: set[str], min_columns: int
) -> tuple[int, str, list[str]]:
    for number, line in enumerate(islice(lines, MAX_TITLE_LINES + 1), 1):
        for delimiter in "\t,;|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            names = [_column(cell) for cell in cells if cell.strip()]
            if len(names) >= min_columns and key_columns & set(names):
                if len(set(names)) < len(names):
                    raise InputError(f"{path}, line {number}: two columns have the same name")
                return number, delimiter, cells
    raise InputError(
        f"{path}: found no header of {min_columns} or more columns with one named "
        + " or ".join(sorted(key_columns))
    )
