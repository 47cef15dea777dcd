"""What a model folder holds beside its weights: the prompt, tags, limits and threshold."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cas_dist.calibration.threshold import Calibration
from cas_dist.config import Config
from cas_dist.config.loading import as_plain
from cas_dist.storage import read_record, write_record

AGENT, CALIBRATION = "agent.json", "calibration.json"
EXPORTED_SETTINGS = ("index", "protocol", "agent", "reward", "retrieval")


@dataclass(frozen=True)
class Agent:
    settings: dict[str, Any]


def export_agent(folder: Path, config: Config, calibration: Calibration | None) -> None:
    settings = as_plain(config)
    write_record(folder / AGENT, Agent({name: settings[name] for name in EXPORTED_SETTINGS}))
    if calibration is not None:
        write_record(folder / CALIBRATION, calibration)


def exported_settings(folder: Path) -> dict[str, Any]:
    """The settings that a model was trained with; none if it is not an export."""
    if not (folder / AGENT).is_file():
        return {}
    calibration = str(folder / CALIBRATION) if (folder / CALIBRATION).is_file() else None
    settings = read_record(folder / AGENT, Agent).settings
    return {**settings, "model": str(folder), "calibration": calibration}
