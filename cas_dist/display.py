"""Progress and results on the terminal. In a log file, occasional lines replace the bars."""

import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import Any

from rich import box, filesize
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Column, Table
from rich.text import Text

LOG_INTERVAL_S, LOG_WIDTH = 300, 160
TABLED = (
    *("episodes", "tool_failures", "exact_match", "f1"),
    *("tool_calls_per_episode", "passages_per_episode"),
    *("missing_confidences", "ece", "brier", "auroc", "mcip"),
    *("scaled_ece", "scaled_brier", "base_rate_ece", "base_rate_brier"),
)

Figures = Mapping[str, float | None]

console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
if not console.is_terminal:
    console.width = LOG_WIDTH


def say(text: str) -> None:
    console.print(text)


@cache  # inputs are read several times, and a note is for the first
def note(text: str) -> None:
    """On standard error, which keeps it out of a command's piped output."""
    print(text, file=sys.stderr)


@contextmanager
def progress_on_stderr() -> Iterator[None]:
    console.stderr = True
    try:
        yield
    finally:
        console.stderr = False


@contextmanager
def stage(name: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Show progress with the time left. Yields the function that advances it."""
    began = reported = time.monotonic()
    columns = (*Progress.get_default_columns(), *([MofNCompleteColumn()] if total else []))
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    task = bar.add_task(name, total=total)

    def advance(count: int) -> None:
        nonlocal reported
        bar.advance(task, count)
        done, now = bar.tasks[0].completed, time.monotonic()
        if done != total and bar.disable and now - reported > LOG_INTERVAL_S:
            left = f"/{total:,}, {time_left(now - began, done / total)}" if total else ""
            say(f"{name}: {done:,.0f}{left}")
            reported = now

    with bar:
        yield advance
    say(f"{name}: {clock(time.monotonic() - began)}")


def step_line(step: int, steps: int, metrics: Figures, step_s: float) -> str:
    parts = [f"step {step}/{steps}", f"reward {number(metrics['reward'])}"]
    parts.append(f"exact match {percent(metrics['exact_match'])}")
    if "ece" in metrics:
        parts += [f"ECE {number(metrics['ece'])}", f"AUROC {number(metrics['auroc'])}"]
    if metrics["searches_per_episode"]:
        parts.append(f"coverage {percent(metrics['coverage'])}")
        parts.append(f"passages {number(metrics['passages_per_search'])}")
    parts.append(f"{clock(step_s * (steps - step))} left")
    if metrics["skipped_updates"]:
        parts.append("(update skipped: the gradient was not finite)")
    return "  ".join(parts)


def confidence_lines(summary: Figures) -> str:
    """Indented lines, or nothing where no confidence was asked for."""
    if "ece" not in summary:
        return ""
    shown = {name: number(value, 3) for name, value in summary.items()}
    lines = (
        f"  Confidence: ECE {shown['ece']}, Brier {shown['brier']}, AUROC {shown['auroc']}, "
        f"MCIP {shown['mcip']}; {summary['missing_confidences']} missing\n"
    )
    if "scaled_ece" in summary:
        lines += (
            f"  After temperature scaling: ECE {shown['scaled_ece']}, Brier {shown['scaled_brier']}"
            f"; the base rate: ECE {shown['base_rate_ece']}, Brier {shown['base_rate_brier']}\n"
        )
    return lines


def show_sets(sets: Mapping[str, Mapping[str, Any]]) -> None:
    """A column for each data set, with 95% intervals."""
    columns = (Column(Text(name or "questions"), overflow="fold") for name in sets)
    table = Table(Column(no_wrap=True), *columns, box=box.SIMPLE)
    figures = dict.fromkeys(name for summary in sets.values() for name in summary)
    for name in (name for name in figures if name in TABLED or name.startswith("pass_at_")):
        table.add_row(name, *(_cell(summary, name) for summary in sets.values()))
    console.print(table)


def show_accuracies(sets: Mapping[str, Mapping[str, Any]]) -> None:
    """A row for each data set, and the plain mean that papers report."""
    names = "exact_match", "f1", "tool_calls_per_episode", "passages_per_episode"
    header = Column(overflow="fold"), "episodes", "exact match", "F1", "calls", "passages"
    table = Table(*header, box=box.SIMPLE, collapse_padding=True, pad_edge=False)
    for name, summary in sets.items():
        rest = (number(summary[each]) for each in names[1:])
        table.add_row(Text(name), f"{summary['episodes']:,}", _cell(summary, names[0]), *rest)
    columns = ([summary[name] for summary in sets.values()] for name in names)
    means = [None if None in column else sum(column) / len(column) for column in columns]
    table.add_row("mean", "", number(means[0], 3), *map(number, means[1:]))
    console.print(table)


def _cell(summary: Mapping[str, Any], name: str) -> str:
    value, interval = summary.get(name), summary["intervals"].get(name)
    text = str(value) if isinstance(value, int) else number(value, 3)
    return text + (" ({:.3f} to {:.3f})".format(*interval) if interval else "")


def coverage_line(summary: Figures, prefix: str = "") -> str:
    return (
        f"coverage given the pool {percent(summary[prefix + 'coverage'])}, "
        f"pool recall {percent(summary[prefix + 'pool_recall'])}, "
        f"together {percent(summary[prefix + 'marginal_coverage'])}; "
        f"{number(summary[prefix + 'passages_per_search'])} passages a search"
    )


def answers_line(summary: Figures) -> str:
    """An indented line, or nothing where abstention was not applied."""
    if "answer_rate" not in summary:
        return ""
    wrong = summary["error_rate"]
    judged = "" if wrong is None else f", and {percent(wrong)} of those answers are wrong"
    return f"  Answers {percent(summary['answer_rate'])} of the questions{judged}\n"


def decoding(temperature: float) -> str:
    return f"temperature {temperature:g}" if temperature else "greedy"


def percent(share: float | None) -> str:
    return "n/a" if share is None else f"{share:.1%}"


def number(value: float | None, digits: int = 2) -> str:
    return "n/a" if value is None else f"{value:.{digits}f}"


def byte_size(size: float) -> str:
    return filesize.decimal(round(size), precision=2)


def time_left(elapsed: float, share_done: float) -> str:
    return f"{clock(elapsed / share_done - elapsed)} left"


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
