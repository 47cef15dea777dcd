"""The files of a run folder."""

import json
import math
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from filelock import SoftFileLease

from cas_dist.config import Config
from cas_dist.config.loading import as_plain
from cas_dist.data.splits import Splits
from cas_dist.data.tables import write_rows
from cas_dist.errors import RunError
from cas_dist.evaluation.metrics import Row, Summary
from cas_dist.evaluation.report import Evaluation
from cas_dist.runs.checkpoints import Checkpoints, RunState
from cas_dist.runs.dashboards import Dashboard
from cas_dist.storage import (
    flush_to_disk,
    read_record,
    remove,
    remove_leftovers,
    staged,
    write_json,
    write_record,
)

SEARCH = pa.struct(
    {
        "query": pa.string(),
        "shown": pa.list_(pa.string()),
        "dropped": pa.int32(),
        "labelled": pa.bool_(),
        "evidence_rank": pa.int32(),
        "covered": pa.bool_(),
    }
)
EPISODE = pa.schema(
    {
        "step": pa.int32(),
        "question_id": pa.string(),
        "data_source": pa.string(),
        "question": pa.string(),
        "answers": pa.list_(pa.string()),
        "text": pa.string(),
        "turn_starts": pa.list_(pa.int32()),
        "answer": pa.string(),
        "correct": pa.bool_(),
        "f1": pa.float64(),
        "valid": pa.bool_(),
        "confidence_asked": pa.bool_(),
        "confidence": pa.float64(),
        "scaled_confidence": pa.float64(),
        "base_rate_confidence": pa.float64(),
        "reward": pa.float64(),
        "score": pa.float64(),
        "weight": pa.float64(),
        "policy_version": pa.int32(),
        "ending": pa.string(),
        "void_turns": pa.int32(),
        "tokens": pa.int32(),
        "policy_tokens": pa.int32(),
        "tool_calls": pa.int32(),
        "passages": pa.int32(),
        "label_source": pa.string(),
        "saw_all_evidence": pa.bool_(),
        "searches": pa.list_(SEARCH),
    }
)


@dataclass(frozen=True)
class Start:
    model: str  # what reinforcement learning began with


@dataclass(frozen=True)
class Settings:
    identity: dict[str, Any]


@dataclass(frozen=True)
class Progress:
    finished: bool
    steps: int = 0


class RunFolder:
    def __init__(self, path: Path, lease: SoftFileLease | None = None) -> None:
        self.path, self.lease = path, lease
        self.model, self.warm_start = path / "model", path / "warm-start"
        self.checkpoints = Checkpoints(path / "checkpoints")
        self._metrics, self._summary = path / "metrics.jsonl", path / "summary.json"
        self._identity = path / "identity.json"
        self.dashboards: list[Dashboard] = []

    def split(self, name: str) -> Path:
        return self.path / "splits" / f"{name}.jsonl"

    def evaluation(self, stage: str, temperature: float) -> Path:
        return self.path / "evaluation" / f"{stage}-t{temperature:g}"

    def is_ours(self) -> bool:
        """Whether it is a run that can be resumed, or else holds nothing of anyone's."""
        is_empty = not self.path.is_file() and not any(self.path.glob("[!.]*"))
        return is_empty or self._identity.exists()

    def identity(self) -> dict[str, Any]:
        return read_record(self._identity, Settings).identity if self._identity.exists() else {}

    def finished_steps(self) -> int:
        """How many steps it was asked for, if it has finished."""
        return read_record(self._summary, Progress).steps if self._summary.exists() else 0

    def open(self, config: Config, splits: Splits, identity: dict[str, Any]) -> None:
        """For training. The results of an earlier, shorter run are moved aside."""
        if not self._identity.exists():
            write_record(self._identity, Settings(identity))
        if steps := self.finished_steps():
            kept = self.path / f"finished-at-{steps}"
            results = [self.model, *self.path.glob("evaluation/*")]
            (kept / "evaluation").mkdir(parents=True, exist_ok=True)
            for name in (self._summary.name, "config.yaml"):
                shutil.copy(self.path / name, kept)
            for each in results:
                if each.exists() and not each.name.startswith("before"):
                    each.rename(kept / each.relative_to(self.path))
        self.write_summary({"finished": False})
        with staged(self.path / "config.yaml") as scratch:
            scratch.write_text(yaml.safe_dump(as_plain(config), sort_keys=False))
        for name, questions in vars(splits).items():
            if not self.split(name).exists():
                write_rows(self.split(name), questions)
        for folder in (self.path, self.path / "checkpoints", self.path / "episodes"):
            remove_leftovers(folder)

    def note_initial_policy(self, model: str, copy: bool) -> None:
        """A warm start is copied from the cache, since the KL term needs it until the end."""
        if copy:
            with staged(self.warm_start) as scratch:
                shutil.copytree(model, scratch)
                flush_to_disk(*scratch.iterdir())
                if self.warm_start.exists():
                    remove(self.warm_start)
        write_record(self.path / "start.json", Start(str(self.warm_start) if copy else model))

    def initial_policy(self) -> str:
        return read_record(self.path / "start.json", Start).model

    def log_step(self, step: int, metrics: Mapping[str, float | None], rows: list[Row]) -> None:
        self._require_lease()
        _write_episodes(self._episodes(step), [{"step": step, **each} for each in rows])
        # JSON has no infinity.
        finite = {k: v if v is None or math.isfinite(v) else None for k, v in metrics.items()}
        with self._metrics.open("a") as file:
            file.write(json.dumps(row := {"step": step, **finite}) + "\n")
        flush_to_disk(self._episodes(step), self._metrics)  # before any checkpoint that covers them
        for dashboard in self.dashboards:
            dashboard.log(row)

    def metrics(self) -> list[Summary]:
        """Without a last line that is still being written."""
        lines = self._metrics.read_bytes().split(b"\n") if self._metrics.exists() else []
        return [json.loads(line) for line in lines[:-1]]

    def episode_files(self) -> list[Path]:
        return sorted(self.path.glob("episodes/step-*.parquet"))

    def roll_back(self, step: int) -> list[Summary]:
        """Drop the logs of later steps, and return the metrics that are left."""
        for file in self.episode_files():
            if int(file.stem.removeprefix("step-")) > step:
                file.unlink()
        with self._metrics.open("a+b") as log:
            log.seek(0)
            log.truncate(sum(map(len, islice(log, step))))
        history = self.metrics()
        for dashboard in self.dashboards:
            dashboard.rewind(history)
        return history

    def save(self, state: RunState, save_learner: Callable[[Path], None], keep: int) -> None:
        self._require_lease()
        self.checkpoints.save(state, save_learner, keep)

    def drop_unfinished_export(self) -> None:
        self._require_lease()
        if self.model.exists():
            remove(self.model)

    def write_summary(self, summary: dict[str, Any]) -> None:
        write_json(self._summary, summary)

    def _episodes(self, step: int) -> Path:
        return self.path / "episodes" / f"step-{step:06d}.parquet"

    def _require_lease(self) -> None:
        if self.lease and self.lease.compromise:
            raise RunError(f"this job has lost its lock on {self.path}, and leaves it to another")


def read_evaluation(folder: Path) -> Evaluation | None:
    if not (file := folder / "summary.json").exists():
        return None
    report = json.loads(file.read_bytes())
    summary = {k: v for k, v in report.items() if not isinstance(v, dict | list) and k != "format"}
    return Evaluation(pq.read_table(folder / "episodes.parquet").to_pylist(), summary)


def write_evaluation(folder: Path, evaluation: Evaluation) -> None:
    _write_episodes(folder / "episodes.parquet", evaluation.rows)
    write_json(folder / "summary.json", evaluation.report)


def _write_episodes(path: Path, rows: Sequence[Row]) -> None:
    with staged(path) as scratch:
        pq.write_table(pa.Table.from_pylist(rows, EPISODE), scratch)
