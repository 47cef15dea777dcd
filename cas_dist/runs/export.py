"""What a model folder holds beside its weights: the prompt, tags, limits and thresholds."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cas_dist.calibration.answering import Answering
from cas_dist.calibration.threshold import Calibration, read_calibration
from cas_dist.config import Config
from cas_dist.config.loading import as_plain, load_config, required
from cas_dist.errors import InputError
from cas_dist.plugins import is_plugin
from cas_dist.retrieval.binding import manifest_of
from cas_dist.runs.folder import RunFolder
from cas_dist.storage import read_record, write_record

AGENT, CALIBRATION, ANSWERING = "agent.json", "calibration.json", "abstention.json"
# Never an address: a model from someone else must not decide where a key is sent.
EXPORTED_SETTINGS = (
    *("index", "encoder", "protocol", "agent", "tool", "python", "reward", "retrieval"),
    *("abstention", "evaluation"),
)


@dataclass(frozen=True)
class Agent:
    settings: dict[str, Any]


def export_settings(folder: Path, config: Config) -> None:
    settings = {
        name: value for name, value in as_plain(config).items() if name in EXPORTED_SETTINGS
    }
    encodes = config.searches and not config.retriever.url
    settings["encoder"] = manifest_of(config).encoder if encodes else None
    for name in ("device", "replicas"):  # they describe the cluster, and change no result
        del settings["retrieval"][name]
    settings["evaluation"] = {"temperatures": config.evaluation.temperatures[:1]}
    write_record(folder / AGENT, Agent(settings))


def export_thresholds(folder: Path, calibration: Calibration | None, answering: Answering) -> None:
    if calibration is not None:
        write_record(folder / CALIBRATION, calibration)
    write_record(folder / ANSWERING, answering)


def exported_config(overrides: Sequence[str], split: str | None = None) -> Config:
    """Apply overrides to the settings that `run=` or `model=` brings, and to a run's `split`."""
    asked = named_places(overrides)
    if asked.run is None:
        saved = _exported_settings(Path(asked.model))
    else:
        run = RunFolder(Path(asked.run))
        if not (saved := _exported_settings(run.model)):
            raise InputError(f"run={run.path} holds no exported model")
        if split:
            saved["questions"] = str(run.split(split))
    # Another corpus gets a new index, by the same encoder. An index that exists names its own.
    if asked.corpus is not None:
        saved.pop("index", None)
    elif asked.index is not None:
        saved.pop("encoder", None)
    _require_consent(saved, overrides)
    return load_config(overrides, saved)


def named_places(overrides: Sequence[str]) -> Config:
    """Without the other overrides, which may be valid only on top of the saved settings."""
    names = "run=", "model=", "corpus=", "index=", "experiment=", "seed="
    return load_config([each for each in overrides if each.lstrip("+").startswith(names)])


def names_tool(override: str) -> bool:
    return override.startswith(("tool=", "tool.name="))


def _require_consent(saved: dict[str, Any], overrides: Sequence[str]) -> None:
    """Code runs only when the command line names it, since a model may come from anyone."""
    if is_plugin(saved.get("reward", {}).get("name", "")):
        del saved["reward"]["name"]
    tool = saved.get("tool", {}).get("name", "")
    if is_plugin(tool) and not any(map(names_tool, overrides)):
        raise InputError(f"this agent calls your own code; to run that, add tool.name={tool}")


def exported_calibration(config: Config) -> Calibration | None:
    if not config.has_retrieval_threshold:
        return None
    if config.calibration is None:
        raise InputError(
            "calibration= is missing: make one with `cas calibrate`, or use retrieval.rule=top_k"
        )
    return read_calibration(required(config, "calibration"), config.retrieval, manifest_of(config))


def exported_answering(model: str | Path) -> Answering | None:
    file = Path(model, ANSWERING)
    return read_record(file, Answering) if file.is_file() else None


def _exported_settings(folder: Path) -> dict[str, Any]:
    """Empty if the folder is not an export."""
    if not (folder / AGENT).is_file():
        return {}
    calibration = str(folder / CALIBRATION) if (folder / CALIBRATION).is_file() else None
    stored = read_record(folder / AGENT, Agent).settings
    settings = {name: stored[name] for name in EXPORTED_SETTINGS if name in stored}
    return {**settings, "model": str(folder), "calibration": calibration}
