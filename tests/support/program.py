"""Running the real program, and reading what it wrote."""

import json
import subprocess
import sys
from contextlib import contextmanager

import pyarrow.parquet as pq

from support import models

SMALL = ("cluster.cpu_cache_gib=1", "cluster.precision=fp32")
BY_ANSWER = "labels.source=answer"  # the tiny model's queries seldom find the gold passage itself


def tiny_run(root, tokenizer, encoder):
    """Settings under which a small random model learns to search in its warm start."""
    model = models.save_model(root / "model", tokenizer, "llama", spread=0.02)
    return [
        *("experiment=smoke", f"model={model}", f"encoder={encoder}", f"cache={root}/cache"),
        *("demo_world=300", "warm_start.questions=400", "warm_start.learning_rate=3e-3"),
        *("splits.test=33", "splits.calibration=120", "agent.turn_tokens=64", BY_ANSWER, *SMALL),
        *("grpo.questions_per_update=4", "grpo.learning_rate=1e-4", "grpo.temperature=0.8"),
    ]


def cas(*arguments, **options):
    command = [sys.executable, "-m", "cas_dist", *arguments]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


@contextmanager
def served(*arguments, **options):
    """`cas serve` on a free port. Yields its address."""
    command = [sys.executable, "-m", "cas_dist", "serve", "port=0", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            line = next(line for line in process.stdout if line.startswith("Serving"))
            yield line.split()[1].rpartition("/")[0]
        finally:
            process.terminate()


def rows(path):
    return pq.read_table(path).to_pylist()


def read(path):
    return json.loads(path.read_text())
