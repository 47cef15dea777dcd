"""Fitting q̂ on labelled searches, and binding it to the retrieval that it was fitted for."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from cas_dist.config import RetrievalConfig
from cas_dist.conformal import aps_scores, conformal_quantile, examples_needed
from cas_dist.episode import Search
from cas_dist.errors import InputError
from cas_dist.retrieval.index import Manifest
from cas_dist.retrieval.service import KEEP_POOL
from cas_dist.storage import read_record


@dataclass(frozen=True)
class Calibration:
    threshold: float  # q̂
    n: int  # the searches whose pool held the evidence
    alpha: float
    index: str  # the manifest's fingerprint, which covers corpus and encoder
    pool_size: int
    temperature: float

    @property
    def shortfall(self) -> str | None:
        """Why every passage of the pool is shown, if that is for want of examples."""
        if self.n >= (needed := examples_needed(self.alpha)):
            return None
        return (
            f"retrieval.alpha={self.alpha} needs {needed} calibration searches that find "
            f"their evidence, and there are {self.n}"
        )


def fit_threshold(searches: Iterable[Search], config: RetrievalConfig, index: str) -> Calibration:
    scores = [
        aps_scores(search.similarities, config.temperature)[search.evidence_rank]
        for search in searches
        if search.evidence_rank is not None
    ]
    threshold = min(conformal_quantile(scores, config.alpha), KEEP_POOL)
    return Calibration(
        threshold, len(scores), config.alpha, index, config.pool_size, config.temperature
    )


def read_calibration(path: Path, config: RetrievalConfig, manifest: Manifest) -> Calibration:
    calibration = read_record(path, Calibration)
    if calibration.index != manifest.fingerprint:
        raise InputError(f"calibration={path} was fitted on another index")
    for name in ("alpha", "pool_size", "temperature"):
        if (fitted := getattr(calibration, name)) != (asked := getattr(config, name)):
            raise InputError(f"calibration={path} is for retrieval.{name}={fitted}, not {asked}")
    return calibration
