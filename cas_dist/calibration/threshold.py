"""Fitting q̂ on labelled searches, and binding it to the retrieval that it was fitted for."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cas_dist.config import RetrievalConfig
from cas_dist.conformal import KEEP_POOL, conformal_quantile, shortfall
from cas_dist.episode import Episode
from cas_dist.errors import InputError
from cas_dist.retrieval.index import Manifest
from cas_dist.retrieval.service import set_rule
from cas_dist.storage import read_record

BOUND_SETTINGS = ("rule", "guarantee", "alpha", "pool_size", "temperature")


@dataclass(frozen=True)
class Calibration:
    threshold: float  # q̂
    n: int  # the searches that gave a score
    alpha: float
    index: str  # the manifest's fingerprint, which covers corpus and encoder
    pool_size: int
    temperature: float
    rule: str = "aps"
    guarantee: str = "conditional"
    misses: int = 0  # those of the n whose pool lacked the evidence; only `marginal` counts them
    encoder: str | None = None
    label_sources: dict[str, int] = field(default_factory=dict)  # in questions

    @property
    def shortfall(self) -> str | None:
        """Why every passage of the pool is shown, if that is because no q̂ reaches the level."""
        return shortfall(self.alpha, self.n, self.misses)


def threshold_of(calibration: Calibration | None) -> float:
    return KEEP_POOL if calibration is None else calibration.threshold


def require_reachable(calibration: Calibration | None) -> None:
    if calibration and calibration.shortfall:
        hint = "" if calibration.n else "; do the questions' evidence labels fit this corpus?"
        raise InputError(f"retrieval: {calibration.shortfall}{hint}")


def evidence_scores(episodes: Iterable[Episode], config: RetrievalConfig) -> list[float]:
    if config.rule == "top_k":
        return []
    searches = (search for episode in episodes if episode.usable for search in episode.searches)
    examples = ((each.similarities, each.evidence_rank) for each in searches if each.labelled)
    return set_rule(config).evidence_scores(examples)


def fit_threshold(
    episodes: Sequence[Episode], config: RetrievalConfig, manifest: Manifest
) -> Calibration:
    """From episodes that stopped at their first search."""
    scores = evidence_scores(episodes, config)
    return Calibration(
        threshold=min(conformal_quantile(scores, config.alpha), KEEP_POOL),
        n=len(scores),
        misses=scores.count(math.inf),
        index=manifest.fingerprint,
        encoder=manifest.encoder,
        label_sources=dict(Counter(each.label_source for each in episodes if each.label_source)),
        **{name: getattr(config, name) for name in BOUND_SETTINGS},
    )


def read_calibration(path: Path, config: RetrievalConfig, manifest: Manifest) -> Calibration:
    calibration = read_record(path, Calibration)

    def refuse(difference: str) -> InputError:
        return InputError(f"{path} was fitted {difference}; fit it again with `cas calibrate`")

    if calibration.encoder not in (None, manifest.encoder):
        raise refuse(f"with the encoder {calibration.encoder}, not {manifest.encoder}")
    if calibration.index != manifest.fingerprint:
        on_web = manifest.corpus == "web"
        raise refuse("on an index, not on web search" if on_web else "on another index or factory")
    for name in BOUND_SETTINGS:
        if (fitted := getattr(calibration, name)) != (asked := getattr(config, name)):
            raise refuse(f"for retrieval.{name}={fitted}, not {asked}")
    return calibration
