"""The test results of each arm, and their differences from the first arm's."""

from collections.abc import Sequence
from dataclasses import dataclass
from os.path import commonprefix

from cas_dist.evaluation.comparison import paired_differences
from cas_dist.evaluation.intervals import Estimate, estimates
from cas_dist.evaluation.metrics import Row, mean
from cas_dist.report.reading import Run

FIGURES = {  # a heading, and how many decimals
    "exact_match": ("Exact match", 3),
    "tool_calls_per_episode": ("Tool calls", 2),
    "passages_per_episode": ("Passages", 2),
    "tokens_per_episode": ("Tokens", 0),
    "coverage": ("Coverage", 3),
    "ece": ("ECE", 3),
    "auroc": ("AUROC", 3),
}


@dataclass(frozen=True)
class Line:
    name: str
    basis: str  # what was scored
    figures: dict[str, Estimate]

    def cells(self, is_difference: bool) -> list[tuple[str, str, bool]]:
        """Each value, its interval, and whether that leaves out zero."""
        cells = []
        for name, (_, digits) in FIGURES.items():
            value, low, high = self.figures.get(name) or (None, 0, 0)
            form = f"{{:{'+' * is_difference}z.{digits}f}}".format
            clear = is_difference and (low > 0 or high < 0)
            span = f"{form(low)} to {form(high)}"
            cells.append(("n/a", "", False) if value is None else (form(value), span, clear))
        return cells


@dataclass(frozen=True)
class Table:
    title: str
    lines: list[Line]
    is_difference: bool = False


def arms(runs: Sequence[Run]) -> dict[str, list[Run]]:
    """Runs that differ in their seed alone, by name."""
    groups: list[list[Run]] = []
    for run in runs:
        fitting = (group for group in groups if all(_is_reseeded(run, each) for each in group))
        if (group := next(fitting, None)) is None:
            groups.append(group := [])
        group.append(run)
    names = [_arm_name(group) for group in groups]
    return {
        name if names.count(name) == 1 else group[0].name: group
        for name, group in zip(names, groups, strict=True)
    }


def tables(runs: Sequence[Run]) -> list[Table]:
    tested = {name: [run for run in group if run.test] for name, group in arms(runs).items()}
    rows = {name: _pooled(group) for name, group in tested.items() if group}
    if not rows:
        return []
    levels = [Line(name, _basis(tested[name]), estimates(each)) for name, each in rows.items()]
    (first, baseline), *others = rows.items()
    differences = []
    for name, each in others:
        count, figures = paired_differences(baseline, each)
        differences.append(Line(name, f"{count:,} shared questions", figures))
    return [
        Table("Test results", levels),
        *[Table(f"Differences from {first}", differences, is_difference=True)] * bool(others),
    ]


def _is_reseeded(one: Run, other: Run) -> bool:
    names = one.settings.keys() | other.settings.keys()
    changed = {name for name in names if one.settings.get(name) != other.settings.get(name)}
    return changed - {"run", "evaluation.before_training"} == {"seed"}


def _arm_name(group: list[Run]) -> str:
    """A multirun's name without its seed, or else what the names have in common."""
    if len(group) == 1:
        return group[0].name
    parts = [[x for x in run.name.split(",") if not x.startswith("seed=")] for run in group]
    return commonprefix(list(map(",".join, parts))).rstrip("-_,./") or group[0].name


def _pooled(group: list[Run]) -> list[Row]:
    """Two sets may use the same ids for other questions."""
    rows = (row for run in group for row in run.outcomes)
    return [row | {"question_id": f"{row['question_id']}\n{row['question']}"} for row in rows]


def _basis(group: list[Run]) -> str:
    first = group[0]
    text = f"{len({row['question_id'] for row in first.outcomes}):,} questions, {first.scored_on}"
    if len(group) > 1:
        each = [mean(row["correct"] for row in run.outcomes) or 0.0 for run in group]
        text += f"; {len(group)} seeds, with exact match {min(each):.3f} to {max(each):.3f}"
    return text
