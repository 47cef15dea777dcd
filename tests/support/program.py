"""Running the real program, and reading what it wrote."""

import json
import subprocess
import sys
from contextlib import contextmanager

import pyarrow.parquet as pq

SMALL = ("cluster.cpu_cache_gib=1", "cluster.precision=fp32")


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
