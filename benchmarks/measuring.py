"""What the benchmarks share."""

import multiprocessing
import re
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil


def in_own_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def seconds(function, *arguments):
    began = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - began


def process_age():
    """Which counts the imports too."""
    return time.time() - psutil.Process().create_time()


def peak_gb():
    """The sum of the peak resident sizes of this process and its descendants."""
    family = psutil.Process(), *psutil.Process().children(recursive=True)
    statuses = "".join(Path(f"/proc/{each.pid}/status").read_text() for each in family)
    return sum(map(int, re.findall(r"VmHWM:\s*(\d+)", statuses))) * 1024 / 1e9


def spread(values):
    return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"
