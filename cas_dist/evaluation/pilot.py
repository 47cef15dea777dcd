"""CAR's pilot study: how sure each configuration is on the questions that all of them get wrong."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import stdtr, stdtrit

from cas_dist.evaluation.confidence import Values
from cas_dist.evaluation.metrics import Row, mean, scored_rows


@dataclass(frozen=True)
class PairedTest:
    """A two-sided paired t-test. Without two differences that vary, there is none."""

    first: str
    second: str
    difference: float | None  # the second's MCIP less the first's
    interval: tuple[float, float] | None = None  # 95%
    p_value: float | None = None


@dataclass(frozen=True)
class Pilot:
    common_wrong: int  # questions that all got wrong
    compared: int  # those of them on which all stated a confidence
    mcip: dict[str, float | None]
    tests: list[PairedTest]


def pilot_study(arms: Mapping[str, Sequence[Row]]) -> Pilot:
    wrong = {
        name: {r["question_id"]: r["confidence"] for r in scored_rows(rows) if not r["correct"]}
        for name, rows in arms.items()
    }
    common = sorted(set.intersection(*map(set, wrong.values())))
    compared = [id for id in common if all(arm[id] is not None for arm in wrong.values())]
    stated = {name: np.array([arm[id] for id in compared]) for name, arm in wrong.items()}
    tests = [_paired_test(a, b, stated[b] - stated[a]) for a, b in combinations(arms, 2)]
    return Pilot(len(common), len(compared), {name: mean(stated[name]) for name in arms}, tests)


def _paired_test(first: str, second: str, differences: Values) -> PairedTest:
    if len(np.unique(differences.round(9))) < 2:
        return PairedTest(first, second, mean(differences))
    centre, freedom = float(differences.mean()), len(differences) - 1
    error = float(differences.std(ddof=1)) / math.sqrt(len(differences))
    margin, p_value = stdtrit(freedom, 0.975) * error, 2 * stdtr(freedom, -abs(centre) / error)
    return PairedTest(first, second, centre, (centre - margin, centre + margin), float(p_value))
