"""Writing files and folders whole or not at all, and records that carry a format version."""

import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from cas_dist.errors import DamagedFile, InputError

FORMAT = 1

Record = TypeVar("Record")


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield a scratch path for a file or folder, which becomes `target` if all goes well."""
    holder = _hidden_name(target)
    holder.mkdir(parents=True)
    try:
        yield holder / target.name
        (holder / target.name).replace(target)
    finally:
        shutil.rmtree(holder)


def remove_leftovers(folder: Path) -> None:
    """What `staged` was writing when its process was killed."""
    for holder in folder.glob(".*.????????"):
        if holder.is_dir() and re.fullmatch(r".+\.[0-9a-f]{8}", holder.name):
            shutil.rmtree(holder)


def remove(folder: Path) -> None:
    """It is hidden first, so that an interruption leaves no half of it in view."""
    shutil.rmtree(folder.rename(_hidden_name(folder)))


def flush_to_disk(*paths: Path) -> None:
    """Files or folders, so that they survive the loss of the machine."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _hidden_name(target: Path) -> Path:
    return target.parent / f".{target.name}.{uuid.uuid4().hex[:8]}"


def require_vacant(folder: Path, setting: str) -> None:
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{setting}={folder} already holds files; name a new folder")


def write_json(path: Path, content: dict[str, Any]) -> None:
    with staged(path) as scratch:
        scratch.write_text(json.dumps({"format": FORMAT, **content}, indent=2) + "\n")


def write_record(path: Path, record: Any) -> None:
    write_json(path, asdict(record))


def read_record(path: Path, kind: type[Record]) -> Record:
    try:
        content = json.loads(path.read_bytes())
        if content["format"] != FORMAT:
            raise InputError(
                f"{path} has format {content['format']}, and this release reads format {FORMAT}"
            )
        return TypeAdapter(kind).validate_python(content)
    except (ValueError, KeyError, TypeError, ValidationError) as error:
        raise DamagedFile(f"{path} is not a {kind.__name__.lower()} file of cas_dist") from error
