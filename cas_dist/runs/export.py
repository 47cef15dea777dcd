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
from cas_dist.retrieval.index import manifest_of
from cas_dist.runs.folder import RunFolder
from cas_dist.storage import read_record, write_record

AGENT, CALIBRATION, ANSWERING = "agent.json", "calibration.json", "abstention.json"
EXPORTED_SETTINGS = ("index", "protocol", "agent", "reward", "retrieval", "abstention")


@dataclass(frozen=True)
class Agent:
    settings: dict[str, Any]


def export_settings(folder: Path, config: Config) -> None:
    settings = {name: as_plain(config)[name] for name in EXPORTED_SETTINGS}
    settings["encoder"] = manifest_of(config).encoder
    settings["evaluation"] = {"temperatures": config.evaluation.temperatures[:1]}
    write_record(folder / AGENT, Agent(settings))


def export_thresholds(folder: Path, calibration: Calibration | None, answering: Answering) -> None:
    if calibration is not None:
        write_record(folder / CALIBRATION, calibration)
    write_record(folder / ANSWERING, answering)


def exported_config(overrides: Sequence[str], split: str | None = None) -> Config:
    """Apply overrides to the settings that `run=` or `model=` brings, and to a run's `split`."""
    asked = load_config(overrides)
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
    return load_config(overrides, saved)


def exported_calibration(config: Config) -> Calibration | None:
    if config.retrieval.rule == "top_k":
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
    settings = read_record(folder / AGENT, Agent).settings
    return {**settings, "model": str(folder), "calibration": calibration}
