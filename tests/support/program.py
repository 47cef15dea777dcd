"""Running the real program, and reading what it wrote."""

import json
import subprocess
import sys

import pyarrow.parquet as pq

SMALL = ("cluster.cpu_cache_gib=1", "cluster.precision=fp32")


def cas(*arguments, **options):
    command = [sys.executable, "-m", "cas_dist", *arguments]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


def rows(path):
    return pq.read_table(path).to_pylist()


def read(path):
    return json.loads(path.read_text())
