"""The figures, as Plotly's JSON."""

import html
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from plotly.colors import qualitative

from cas_dist.evaluation.confidence import bin_numbers
from cas_dist.evaluation.metrics import column, mean, stating_rows
from cas_dist.report.reading import Run
from cas_dist.report.table import arms

COLOURS = qualitative.D3
PHASES = ("rollout", "calibration", "update", "sync", "validation")
MAX_POINTS = 500  # on a curve; longer ones are averaged in blocks
DOTTED = {"color": "#777", "dash": "dot", "width": 1}

Trace = dict[str, Any]


@dataclass
class Chart:
    title: str
    note: str = ""
    data: list[Trace] = field(default_factory=list)
    layout: dict[str, Any] = field(default_factory=dict)


def colours(runs: Sequence[Run]) -> dict[str, str]:
    """By the run's name. The seeds of an arm share one."""
    groups = enumerate(arms(runs).values())
    return {run.name: COLOURS[n % len(COLOURS)] for n, group in groups for run in group}


def charts(runs: Sequence[Run]) -> list[Chart]:
    """Those for which some run has something to show."""
    painter = Painter(runs)
    settings = [run.settings for run in runs if run.settings]
    aci = {each["aci.target"] for each in settings if each["aci.enabled"]}
    covers = {1 - each["retrieval.alpha"] for each in settings if each["retrieval.rule"] != "top_k"}
    steps = max(len(run.metrics) for run in runs)
    recent = max(1, round(steps / 8))  # each step has other questions, so its figures are noisy
    every = [
        painter.by_step("Reward", "reward", recent),
        painter.by_step("Exact match in training", "exact_match", recent),
        painter.by_step("Exact match on validation questions", "validation_exact_match"),
        painter.by_step("ACI's level αₜ", "aci_alpha", targets=aci),
        painter.by_step("Share flagged by ACI so far", "aci_error", steps, aci),
        painter.by_step("Coverage given the pool", "coverage", recent, covers),
        painter.by_step("Passages a search", "passages_per_search", recent),
        painter.reliability(),
        painter.risk(),
        painter.phases(),
    ]
    return [chart for chart in every if chart.data]


class Painter:
    def __init__(self, runs: Sequence[Run]) -> None:
        self._runs, self._colours = runs, colours(runs)
        waiting = any(run.outcomes and not run.test for run in runs)
        self._basis = "On the test questions" + ", or on the latest steps until then" * waiting

    def by_step(
        self, title: str, name: str, window: int = 1, targets: Collection[float] = ()
    ) -> Chart:
        shapes = [
            {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": y, "y1": y, "line": DOTTED}
            for y in targets
        ]
        note = f"Means of up to {window:,} steps. " * (window > 1)
        note += "The dotted line is the target." * bool(targets)
        chart = Chart(title, note, [], _axes("Step", shapes=shapes))
        for run in self._runs:
            if rows := [row for row in run.metrics if row.get(name) is not None]:
                values = _trailing_means(column(rows, name), window)
                chart.data.append(self._line(run, column(rows, "step"), values))
        return chart

    def reliability(self) -> Chart:
        diagonal = {"type": "line", "x0": 0, "x1": 1, "y0": 0, "y1": 1, "line": DOTTED}
        note = f"{self._basis}. A marker's area is its share of the answers."
        chart = Chart("Reliability", note, [], _axes("Confidence", "Right", shapes=[diagonal]))
        for run, stated, correct in self._confidences():
            _, bins, counts = np.unique(
                bin_numbers(stated), return_inverse=True, return_counts=True
            )
            line = self._line(
                run, *(np.bincount(bins, each) / counts for each in (stated, correct))
            )
            sizes = 4 + 20 * np.sqrt(counts / counts.sum())
            marks = {"mode": "lines+markers", "marker": {"size": sizes.tolist()}}
            chart.data.append(line | marks | {"text": [f"{count} answers" for count in counts]})
        return chart

    def risk(self) -> Chart:
        note = f"{self._basis}, answering the most confident first."
        chart = Chart("Risk against answer rate", note, [], _axes("Answered", "Wrong, of those"))
        for run, stated, correct in self._confidences():
            _, levels, counts = np.unique(-stated, return_inverse=True, return_counts=True)
            answered, wrong = counts.cumsum(), np.bincount(levels, 1 - correct).cumsum()
            chart.data.append(self._line(run, answered / len(run.outcomes), wrong / answered))
        return chart

    def phases(self) -> Chart:
        runs = [run for run in self._runs if run.metrics]
        axis = {"type": "category", "autorange": "reversed", "automargin": True}
        layout = _axes("Mean seconds a step", barmode="stack", showlegend=True) | {"yaxis": axis}
        layout["legend"] = {"orientation": "h", "y": 1, "yanchor": "bottom", "traceorder": "normal"}
        chart = Chart("Time per phase", "", [], layout)
        for phase, colour in zip(PHASES * bool(runs), qualitative.Safe, strict=False):
            seconds = [mean(row.get(f"time_{phase}", 0) for row in run.metrics) for run in runs]
            bars = {"type": "bar", "orientation": "h", "name": phase, "marker": {"color": colour}}
            chart.data.append(bars | {"x": seconds, "y": [_plain(run.name) for run in runs]})
        return chart

    def _confidences(self) -> Iterator[tuple[Run, Any, Any]]:
        for run in self._runs:
            if rows := stating_rows(run.outcomes):
                yield run, column(rows, "confidence"), column(rows, "correct")

    def _line(self, run: Run, xs: Any, ys: Any) -> Trace:
        x, y = (
            [
                round(float(block.mean()), 5)
                for block in np.array_split(each, min(len(xs), MAX_POINTS))
            ]
            for each in (xs, ys)
        )
        line = {"color": self._colours[run.name], "width": 1.6}
        mode = "lines" if len(x) > 12 else "lines+markers"
        return {
            "x": x,
            "y": y,
            "name": _plain(run.name),
            "meta": run.name,
            "line": line,
            "mode": mode,
        }


def _trailing_means(values: Any, window: int) -> Any:
    sums, ends = np.cumsum([0, *values]), np.arange(1, len(values) + 1)
    starts = (ends - window).clip(0)
    return (sums[ends] - sums[starts]) / (ends - starts)


def _axes(x: str, y: str = "", **more: Any) -> dict[str, Any]:
    return {"xaxis": {"title": {"text": x}}, "yaxis": {"title": {"text": y}}, **more}


def _plain(text: str) -> str:
    """Plotly reads some tags, links among them."""
    return html.escape(text, quote=False)
