"""The bytes behind a name: on disk or on the hub, compressed or not, alone or in an archive."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import IO, Any

import pyarrow as pa
from backports import zstd

from cas_dist.config.loading import HUB_DATA
from cas_dist.errors import InputError
from cas_dist.hub import find_data

Names = str | Path | Sequence[str | Path]

DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".tgz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
}
DAMAGE = (
    *(OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError),
    *(tarfile.TarError, zipfile.BadZipFile, pa.ArrowInvalid),
)
TAR_MARK = slice(257, 264), (b"ustar\x000", b"ustar  ")


@dataclass(frozen=True)
class File:
    name: str  # for messages
    path: PurePath  # within its folder or archive, without a compression's ending
    stream: IO[bytes]

    @property
    def kind(self) -> str:
        return self.path.suffix.lower()

    def text(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(self.stream, "utf-8-sig", newline="")


def as_names(names: Names) -> list[str]:
    return [str(names)] if isinstance(names, str | Path) else list(map(str, names))


def locate(name: str) -> list[Path]:
    """One name on the hub may stand for several files."""
    return find_data(name) if name.startswith(HUB_DATA) else [Path(name)]


def labels(names: Sequence[str]) -> list[str]:
    """The shortest ends of the paths that tell them apart."""
    parts = [Path(name).parts for name in names]
    for length in range(1, max(map(len, parts)) + 1):
        ends = [str(Path(*each[-length:])) for each in parts]
        if len(set(ends)) == len(ends):
            return ends
    raise InputError("the list names a file twice")


def folder_files(folder: Path) -> list[Path]:
    found = (each for each in folder.rglob("*") if not _is_hidden(each.relative_to(folder)))
    return sorted(each for each in found if each.is_file())


def plain_name(path: PurePath) -> PurePath:
    return path.with_suffix("") if path.suffix.lower() in DECOMPRESSORS else path


def open_files(path: Path) -> Iterator[File]:
    """The file itself, or each in an archive. Read one before asking for the next."""
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            for name in archive.namelist():
                if not name.endswith("/") and not _is_hidden(PurePath(name)):
                    yield File(f"{path}:{name}", PurePath(name), archive.open(name))
        return
    with _decompressed(path) as stream:
        # By content, since the usual Wikipedia corpus is a tar archive named wiki-18.jsonl.gz.
        is_tar = stream.read(512)[TAR_MARK[0]] in TAR_MARK[1]
    with _decompressed(path) as stream:
        if not is_tar:
            yield File(str(path), plain_name(PurePath(path.name)), stream)
            return
        with tarfile.open(fileobj=stream, mode="r:") as tar:
            for member in tar:
                inner = PurePath(member.name)
                if member.isfile() and not _is_hidden(inner) and (held := tar.extractfile(member)):
                    yield File(f"{path}:{member.name}", inner, held)


@contextmanager
def naming_faults(name: object) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        raise InputError(f"{name} is not UTF-8 text; save it again as UTF-8") from error
    except DAMAGE as error:
        raise InputError(f"{name} cannot be read: {error}") from error


def _decompressed(path: Path) -> Any:
    decompress = DECOMPRESSORS.get(path.suffix.lower())
    return decompress(path) if decompress else path.open("rb")


def _is_hidden(path: PurePath) -> bool:
    return any(part.startswith(".") and part != ".." for part in path.parts)
