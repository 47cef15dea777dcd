"""Models and data by name or folder, checked before anything heavy starts."""

import json
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError, HFValidationError

from cas_dist.config.loading import HUB_DATA
from cas_dist.errors import InputError
from cas_dist.hashing import fingerprint

NOT_SERVED = EntryNotFoundError, HfHubHTTPError, HFValidationError


@dataclass(frozen=True)
class ModelInfo:
    revision: str  # changes when the model's files do
    context_tokens: int | None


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
    settings = json.loads((folder / "config.json").read_bytes())
    return ModelInfo(revision, settings.get("max_position_embeddings"))


def require_policy(name: str, max_tokens: int) -> None:
    model = find_model(name, "model")
    if model.context_tokens is not None and max_tokens > model.context_tokens:
        raise InputError(
            f"agent.max_tokens={max_tokens} is more than the {model.context_tokens} that {name} has"
        )


def find_data(address: str) -> Path:
    """A local copy of `hf://datasets/OWNER/NAME/FILE`."""
    try:
        owner, name, file = address.removeprefix(HUB_DATA).split("/", 2)
        return Path(hf_hub_download(f"{owner}/{name}", file, repo_type="dataset"))
    except (ValueError, *NOT_SERVED) as error:
        raise InputError(
            f"the Hugging Face hub will not serve {address} ({type(error).__name__}); "
            "name a file with questions="
        ) from error
