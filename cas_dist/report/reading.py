"""What a report shows of a folder. A run may be writing to it meanwhile."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import yaml

from cas_dist.calibration.answering import confidence
from cas_dist.config.loading import as_dotted
from cas_dist.display import decoding
from cas_dist.errors import DamagedFile, InputError
from cas_dist.evaluation.metrics import Row, scored_rows
from cas_dist.runs.folder import EPISODE, RunFolder
from cas_dist.storage import read_record

MAX_RUNS = 100
SAMPLED_STEPS = 20
RECENT_EPISODES = 500  # they stand in for the test questions until those are scored


@dataclass(frozen=True)
class Decoding:
    temperature: float = 0.0


@dataclass
class Run:
    name: str
    path: Path
    settings: dict[str, Any] = field(default_factory=dict)  # by dotted name
    metrics: list[Row] = field(default_factory=list)
    steps: list[Path] = field(default_factory=list)  # the files of their episodes
    test: Path | None = None  # those of the final evaluation
    scored_on: str = ""
    outcomes: list[Row] = field(default_factory=list)  # of the test, or else the latest steps

    @property
    def progress(self) -> str:
        if not self.settings:
            return "an evaluation"
        return f"step {len(self.metrics):,} of {self.settings['steps']:,}"

    def sample(self, characters: int) -> list[Row]:
        """Episodes from the test and from evenly spaced steps, to about so much text."""
        picks = np.linspace(len(self.steps) - 1, 0, min(SAMPLED_STEPS, len(self.steps)))
        files = [self.steps[number] for number in sorted(picks.round().astype(int))]
        rows = _first_rows(self.test, characters // (1 + bool(files))) if self.test else []
        share = (characters - sum(map(_size, rows))) // max(1, len(files))
        return rows + [row for file in files for row in _first_rows(file, share)]


def read_runs(paths: Sequence[Path]) -> list[Run]:
    """Run folders, `cas eval`'s folders, or folders of those, as a multirun leaves."""
    folders = list(dict.fromkeys(each for path in paths for each in _folders(path.resolve())))
    if len(folders) > MAX_RUNS:
        raise InputError(f"a report holds at most {MAX_RUNS} runs, and these are {len(folders)}")
    root = os.path.commonpath([folder.parent for folder in folders])
    return [_read(Run(str(folder.relative_to(root)), folder)) for folder in folders]


def _folders(path: Path) -> list[Path]:
    def has_results(folder: Path) -> bool:
        return (folder / "summary.json").is_file() and any(
            (folder / name).is_file() for name in ("config.yaml", "episodes.parquet")
        )

    if has_results(path):
        return [path]
    inside = [each.parent for each in path.glob("*/summary.json") if has_results(each.parent)]
    if not inside:
        raise InputError(f"{path} is not a run, an evaluation or a folder of them")
    return sorted(inside, key=lambda each: (_began(each), each))  # as a multirun lists them


def _began(folder: Path) -> float:
    """By its records alone, since a shared warm start is older than the run."""
    return min(each.stat().st_mtime for each in folder.glob("*.json"))


def _read(run: Run) -> Run:
    evaluation, folder = run.path, RunFolder(run.path)
    read_record(run.path / "summary.json", Decoding)  # for its format version
    try:
        if (saved := run.path / "config.yaml").is_file():
            run.settings = as_dotted(yaml.safe_load(saved.read_bytes()))
            run.metrics, run.steps = folder.metrics(), folder.episode_files()
            evaluation = folder.evaluation("after", run.settings["evaluation.temperatures"][0])
        if (summary := evaluation / "summary.json").is_file():
            run.test = evaluation / "episodes.parquet"
            run.outcomes = _outcomes(run.test)
            run.scored_on = decoding(read_record(summary, Decoding).temperature)
        for file in reversed(run.steps):
            if not run.test and len(run.outcomes) < RECENT_EPISODES:
                run.outcomes += _outcomes(file)
    except (yaml.YAMLError, json.JSONDecodeError, KeyError, ValueError) as error:
        raise DamagedFile(f"{run.path} has a damaged file: {error}") from error
    return run


def _outcomes(file: Path) -> list[Row]:
    """Without their text. Where none was stated, the confidence is that which `cas ask` gives."""
    rows = []
    with suppress(FileNotFoundError):  # a run that goes back to a checkpoint drops later steps
        table = pq.read_table(file, columns=[x for x in pq.read_schema(file).names if x != "text"])
        rows = scored_rows(list(map(_complete, table.to_pylist())))
    for row in rows:
        if row["answer"] and not row["confidence_asked"]:
            row["confidence"] = confidence(row)
    return rows


def _first_rows(file: Path, characters: int) -> list[Row]:
    """Questions come in random order, so these are a fair sample, in whole groups."""
    rows: list[Row] = []
    with suppress(FileNotFoundError), pq.ParquetFile(file) as table:
        for row in (row for batch in table.iter_batches(64) for row in batch.to_pylist()):
            if characters <= 0 and (not rows or row["question_id"] != rows[-1]["question_id"]):
                break
            rows.append(_complete(row))
            characters -= _size(row)
    return rows


def _complete(row: Row) -> Row:
    """Earlier releases wrote fewer columns."""
    searches = row["searches"]
    counts = {"tool_calls": len(searches), "passages": sum(len(x["shown"]) for x in searches)}
    return dict.fromkeys(EPISODE.names) | counts | row


def _size(row: Row) -> int:
    return len(row["text"]) + len(row["question"]) + 300  # the other columns
