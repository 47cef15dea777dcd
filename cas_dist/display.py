"""Progress and results on the terminal. In a log file, occasional lines replace the bars."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

LOG_INTERVAL_S = 300

console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(text: str) -> None:
    console.print(text)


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
        if total and done < total and bar.disable and now - reported > LOG_INTERVAL_S:
            say(f"{name}: {done:,.0f}/{total:,}, {time_left(now - began, done / total)}")
            reported = now

    with bar:
        yield advance
    say(f"{name}: {clock(time.monotonic() - began)}")


def step_line(step: int, steps: int, metrics: Mapping[str, float | None], elapsed: float) -> str:
    return (
        f"step {step}/{steps}  reward {number(metrics['reward'])}  "
        f"exact match {percent(metrics['exact_match'])}  coverage {percent(metrics['coverage'])}  "
        f"passages {number(metrics['passages_per_search'])}  "
        f"{time_left(elapsed, step / steps)}"
        + ("  (update skipped: the gradient was not finite)" if metrics["skipped_updates"] else "")
    )


def coverage_line(summary: Mapping[str, float | None], prefix: str = "") -> str:
    return (
        f"coverage given the pool {percent(summary[prefix + 'coverage'])}, "
        f"pool recall {percent(summary[prefix + 'pool_recall'])}, "
        f"together {percent(summary[prefix + 'marginal_coverage'])}; "
        f"{number(summary[prefix + 'passages_per_search'])} passages a search"
    )


def answers_line(summary: Mapping[str, float | None]) -> str:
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


def number(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.2f}"


def time_left(elapsed: float, share_done: float) -> str:
    return f"{clock(elapsed / share_done - elapsed)} left"


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
