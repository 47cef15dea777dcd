"""Values in a row, under the names that people give them."""

import ast
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from cas_dist.config import ColumnsConfig
from cas_dist.data.tables import Row, column_name
from cas_dist.errors import InputError

QUOTED = r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'"""
# NumPy prints no commas, and Python would read ['a' 'b'] as ['ab'].
QUOTED_LIST = re.compile(rf"\[\s*(?:(?:{QUOTED})\s*,?\s*)*+\]", re.DOTALL)


class Fields:
    """A column that the user names comes before the usual ones. Dots lead into nested values."""

    def __init__(self, usual: dict[str, tuple[str, ...]], columns: ColumnsConfig) -> None:
        given = {field: getattr(columns, field, None) for field in usual}
        self._unmet = {field: column_name(name) for field, name in given.items() if name}
        self.names = usual | {field: (name, *usual[field]) for field, name in self._unmet.items()}

    def get(self, row: Row, field: str) -> Any:
        for name in self.names[field]:
            if (value := nested(row, name)) is not None:
                if self._unmet and self._unmet.get(field) == name:
                    del self._unmet[field]
                return value
        return None

    def missing(self, row: Row, field: str) -> ValueError:
        plain = " or ".join(name for name in self.names[field] if "." not in name)
        return ValueError(
            f"nothing under {plain} (the columns are {', '.join(row)}); "
            f"columns.{field}= names another"
        )

    def require_met(self) -> None:
        for field, name in self._unmet.items():
            raise InputError(f"columns.{field}={name}: no row has that column")


def nested(row: Row, name: str) -> Any:
    if name in row or "." not in name:
        return row.get(name)
    value: Any = row
    for key in name.split("."):
        inner = value.items() if isinstance(value, dict) else ()
        value = next((held for known, held in inner if column_name(known) == key), None)
    return value


def as_text(value: Any) -> str:
    if isinstance(value, dict | list | bytes):
        raise ValueError(f"expected text, not {str(value)[:60]}")
    text = "" if value is None else str(value).strip()
    if not text.isascii():
        text.encode()  # JSON can spell half of a surrogate pair, which no tokenizer takes
    return text


def as_texts(value: Any) -> tuple[str, ...]:
    """One text or several. A spreadsheet cell holds several as a list of quoted texts."""
    if isinstance(value, str) and QUOTED_LIST.fullmatch(value.strip()):
        value = [_unquoted(each) for each in re.findall(QUOTED, value, re.DOTALL)]
    elif isinstance(value, str) and re.fullmatch(r"""\[\s*["'].*["']\s*\]""", value.strip()):
        raise ValueError(f"{value[:60]} looks like a list but is not a valid one")
    texts = map(as_text, value if isinstance(value, list) else [value])
    return tuple(dict.fromkeys(filter(None, texts)))


def dicts(value: Any) -> Sequence[Row]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def structured(value: Any) -> Any:
    """Some copies of the multi-hop sets keep a nested column as JSON text."""
    if isinstance(value, str) and value.startswith("[["):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _unquoted(literal: str) -> str:
    with suppress(ValueError):
        return str(json.loads(literal))
    try:
        return str(ast.literal_eval(literal))
    except SyntaxError as error:
        raise ValueError(f"{literal[:60]} is not a valid text of a list") from error
