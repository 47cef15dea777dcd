"""Writing a run folder."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from cas_dist.config import Config
from cas_dist.config.loading import as_plain
from cas_dist.data.splits import Splits
from cas_dist.data.tables import write_rows
from cas_dist.evaluation.metrics import Row
from cas_dist.evaluation.report import Evaluation
from cas_dist.storage import read_record, staged, write_json, write_record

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


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model = path / "model"

    def split(self, name: str) -> Path:
        return self.path / "splits" / f"{name}.jsonl"

    def evaluation(self, stage: str, temperature: float) -> Path:
        return self.path / "evaluation" / f"{stage}-t{temperature:g}"

    def create(self, config: Config, splits: Splits) -> None:
        self.split("train").parent.mkdir(parents=True)
        (self.path / "config.yaml").write_text(yaml.safe_dump(as_plain(config), sort_keys=False))
        for name, questions in vars(splits).items():
            write_rows(self.split(name), questions)
        self.write_summary({"finished": False})

    def note_initial_policy(self, model: str) -> None:
        write_record(self.path / "start.json", Start(model))

    def initial_policy(self) -> str:
        return read_record(self.path / "start.json", Start).model

    def log_step(self, step: int, metrics: Mapping[str, float | None], rows: list[Row]) -> None:
        stamped = [{"step": step, **row} for row in rows]
        _write_episodes(self.path / "episodes" / f"step-{step:06d}.parquet", stamped)
        # JSON has no infinity.
        finite = {k: v if v is None or math.isfinite(v) else None for k, v in metrics.items()}
        with (self.path / "metrics.jsonl").open("a") as file:
            file.write(json.dumps({"step": step, **finite}) + "\n")

    def write_summary(self, summary: dict[str, Any]) -> None:
        write_json(self.path / "summary.json", summary)


def write_evaluation(folder: Path, evaluation: Evaluation) -> None:
    _write_episodes(folder / "episodes.parquet", evaluation.rows)
    write_json(folder / "summary.json", evaluation.report)


def _write_episodes(path: Path, rows: Sequence[Row]) -> None:
    with staged(path) as scratch:
        pq.write_table(pa.Table.from_pylist(rows, EPISODE), scratch)
