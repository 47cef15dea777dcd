"""The report's files: a page that needs no network, and its tables for other programs."""

import csv
import re
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from plotly.offline import get_plotlyjs

from cas_dist import __version__
from cas_dist.errors import InputError
from cas_dist.evaluation.metrics import Row
from cas_dist.report.charts import charts, colours
from cas_dist.report.reading import Run
from cas_dist.report.table import FIGURES, Table, tables
from cas_dist.storage import staged

EPISODE_CHARACTERS = 6_000_000  # of all runs together
MARK = '<meta name="generator" content="cas_dist'
SHOWN = (
    *("step", "data_source", "question", "answers", "answer", "correct", "valid", "confidence"),
    *("reward", "weight", "ending", "tokens", "passages"),
)


def write_report(runs: Sequence[Run], page: Path) -> list[Table]:
    markdown, figures = page.with_suffix(".md"), page.with_suffix(".csv")
    sample = page.with_name(f"{page.stem}-episodes.csv")
    _require_ours(page, markdown, figures, sample)
    results = tables(runs)
    episodes = [(run, row) for run in runs for row in run.sample(EPISODE_CHARACTERS // len(runs))]
    _write(page, _page(runs, results, episodes))
    _write(markdown, as_markdown(results))
    _write_csv(figures, ("table", "run", "basis", "figure", "value", "low", "high"), _long(results))
    columns = *SHOWN, "text"
    rows = ([run.name, *(row[name] for name in columns)] for run, row in episodes)
    _write_csv(sample, ("run", *columns), rows)
    return results


def as_markdown(results: Sequence[Table]) -> str:
    lines = []
    for table in results:
        rows = [["Run", "Scored on", *(heading for heading, _ in FIGURES.values())]]
        rows.append(["---"] * len(rows[0]))
        for line in table.lines:
            cells = (
                f"{'**' * clear}{value}{'**' * clear}" + f" ({span})" * bool(span)
                for value, span, clear in line.cells(table.is_difference)
            )
            rows.append([_escaped(line.name), line.basis, *cells])
        lines += [f"## {_escaped(table.title)}", "", *(f"| {' | '.join(x)} |" for x in rows), ""]
    return "\n".join(lines)


def _page(runs: Sequence[Run], results: list[Table], episodes: list[tuple[Run, Row]]) -> str:
    loader = PackageLoader("cas_dist.report", "page")
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    shown = [
        {name: row[name] for name in SHOWN} | {"run": run.name, "parts": _parts(row)}
        for run, row in episodes
    ]
    return templates.get_template("page.html").render(
        version=__version__,
        nonce=secrets.token_hex(),
        plotly=get_plotlyjs(),
        runs=runs,
        colours=colours(runs),
        tables=results,
        headings=[heading for heading, _ in FIGURES.values()],
        data={"charts": list(map(asdict, charts(runs))), "episodes": shown},
    )


def _parts(row: Row) -> list[tuple[str, str]]:
    """Who wrote what, by the episode's own record: a policy can write the tool's tags too."""
    if row["turn_starts"] is None:  # an earlier release's run
        return [("unknown", row["text"])]
    spans = enumerate(pairwise([*row["turn_starts"], None]))
    return [("tool" if n % 2 else "policy", row["text"][start:end]) for n, (start, end) in spans]


def _long(results: Sequence[Table]) -> Iterable[list[Any]]:
    for table in results:
        for line in table.lines:
            for name in (name for name in FIGURES if name in line.figures):
                yield [table.title, line.name, line.basis, name, *line.figures[name]]


def _require_ours(page: Path, *beside: Path) -> None:
    if page.is_file():
        with page.open("rb") as file:
            if MARK.encode() in file.read(500):
                return
    for path in (path for path in (page, *beside) if path.exists()):
        raise InputError(f"{path} exists, and is not a report's; name another out=")


def _write(path: Path, text: str) -> None:
    with staged(path) as scratch:
        scratch.write_text(text, "utf-8", errors="replace")


def _write_csv(path: Path, header: Sequence[str], rows: Iterable[list[Any]]) -> None:
    with staged(path) as scratch, scratch.open("w", -1, "utf-8-sig", "replace", "") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows([header, *(map(_cell, row) for row in rows)])


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that begins like a formula, and read `007` as 7."""
    value = " | ".join(value) if isinstance(value, list) else value
    is_misread = isinstance(value, str) and re.match(r"\s*[=+\-@\d＝＋－＠]|[\t\r]", value)
    return f"'{value}" if is_misread else value


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>|&~]|\b_|_\b)", r"\\\1", " ".join(text.split()))
