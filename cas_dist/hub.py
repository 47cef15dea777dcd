"""Models and data by name or folder, checked before anything heavy starts."""

import json
import re
import zlib
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, list_repo_files
from huggingface_hub.errors import (
    EntryNotFoundError,
    HfHubHTTPError,
    HFValidationError,
    OfflineModeIsEnabled,
)
from huggingface_hub.utils import httpx  # type: ignore[attr-defined]

from cas_dist.config.loading import HUB_DATA
from cas_dist.errors import InputError
from cas_dist.hashing import fingerprint
from cas_dist.shape import ModelShape

NOT_SERVED = EntryNotFoundError, HfHubHTTPError, HFValidationError
DATA_FILE = re.compile(
    r"(?P<split>(?!dataset_info).+?)([-_]\d+-of-\d+(-\w+)?|/\d+)?"
    r"\.(parquet|jsonl?|[ct]sv)(\.(gz|bz2|xz|zst))?"
)


@dataclass(frozen=True)
class ModelInfo:
    revision: str  # changes when the model's files do
    settings: dict[str, Any]  # its config.json

    @property
    def context_tokens(self) -> int | None:
        return self.settings.get("max_position_embeddings")

    @property
    def shape(self) -> ModelShape:
        return ModelShape.of(self.settings)


def find_model(name: str, setting: str) -> ModelInfo:
    folder = Path(name)
    if (folder / "config.json").is_file():
        files = {file.name: file.stat() for file in folder.iterdir()}
        revision = fingerprint({key: (at.st_size, at.st_mtime_ns) for key, at in files.items()})
    else:
        try:
            folder = Path(hf_hub_download(name, "config.json")).parent
        except NOT_SERVED as error:
            raise InputError(
                f"{setting}={name} is neither a folder with a config.json nor a model that "
                f"the Hugging Face hub will serve ({type(error).__name__})"
            ) from error
        revision = folder.name
    return ModelInfo(revision, json.loads((folder / "config.json").read_bytes()))


def weights_fingerprint(name: str) -> str:
    """Unlike a folder's revision, it survives a copy. It reads only the end of each file."""
    if not Path(name).is_dir():
        return find_model(name, "model").revision
    ends = []
    for path in sorted([*Path(name).glob("*.safetensors"), *Path(name).glob("*model*.bin")]):
        with path.open("rb") as file:
            ends.append((file.seek(max(0, path.stat().st_size - 2**20)), zlib.crc32(file.read())))
    return fingerprint(ends)


def require_policy(name: str, max_tokens: int) -> ModelInfo:
    model = find_model(name, "model")
    if model.context_tokens is not None and max_tokens > model.context_tokens:
        raise InputError(
            f"agent.max_tokens={max_tokens} is more than the {model.context_tokens} that {name} has"
        )
    return model


def find_data(address: str) -> list[Path]:
    """Local copies of `hf://datasets/OWNER/NAME`, followed by a file or by a subset and split."""
    parts = address.removeprefix(HUB_DATA).strip("/").split("/")
    repository, inner = "/".join(parts[:2]), "/".join(parts[2:])
    try:
        with suppress(EntryNotFoundError):
            if inner:  # first, since it also works offline
                return [Path(hf_hub_download(repository, inner, repo_type="dataset"))]
        files = _split_files(list_repo_files(repository, repo_type="dataset"), inner, address)
        return [Path(hf_hub_download(repository, each, repo_type="dataset")) for each in files]
    except (*NOT_SERVED, OfflineModeIsEnabled, httpx.TransportError) as error:
        raise InputError(
            f"the Hugging Face hub will not serve {address} ({type(error).__name__}); "
            "name a file instead"
        ) from error


def _split_files(files: list[str], wanted: str, address: str) -> list[str]:
    """The shards of the one split whose path ends in `wanted`. By default that is `train`."""
    splits = defaultdict(list)
    for file in sorted(files):
        if match := DATA_FILE.fullmatch(file):
            splits[match["split"]].append(file)
    for end in [wanted] if wanted in splits else [wanted or "train", f"{wanted}/train"]:
        found = [end] if end in splits else [name for name in splits if name.endswith(f"/{end}")]
        if len(found) == 1:
            return splits[found[0]]
    if len(splits) == 1 and not wanted:
        return next(iter(splits.values()))
    raise InputError(f"{address} does not name one split; it has {', '.join(splits) or 'none'}")
