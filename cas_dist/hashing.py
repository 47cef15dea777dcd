"""Hashes that are the same in every process, for seeds, splits and cache keys."""

import hashlib
import json
from functools import cache
from pathlib import Path


def fingerprint(*parts: object) -> str:
    text = json.dumps(parts, sort_keys=True, default=vars)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def derive_seed(*parts: object) -> int:
    """A 63-bit seed, unrelated to that of any other list of parts."""
    return int(fingerprint(*parts), 16) >> 1


def file_fingerprint(path: Path) -> str:
    status = path.stat()
    return _hash_once(path, status.st_size, status.st_ctime_ns)


@cache
def _hash_once(path: Path, size: int, changed: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
