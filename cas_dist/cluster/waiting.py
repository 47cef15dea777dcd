"""Waiting for actors, never for ever, with a failure put into words."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from queue import Empty
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, OutOfMemoryError, RayError, RayTaskError

from cas_dist.errors import CasError, RunError

LESS_MEMORY = "lower learner.micro_batch_tokens, or try learner.offload=true or more GPUs"


@dataclass(frozen=True)
class Waiter:
    role: str
    timeout_s: float

    def __call__(self, references: Any, phase: str) -> Any:
        with self.explaining(phase):
            return ray.get(references, timeout=self.timeout_s)

    @contextmanager
    def explaining(self, phase: str) -> Iterator[None]:
        who = f"{self.role}, while {phase},"
        try:
            yield
        except (GetTimeoutError, Empty) as error:
            raise RunError(
                f"{who} did not answer in cluster.timeout_s={self.timeout_s:g}"
            ) from error
        except RayError as error:
            cause = error.cause if isinstance(error, RayTaskError) else error
            if isinstance(cause, CasError):
                raise cause from None
            if isinstance(cause, OutOfMemoryError | MemoryError) or "out of memory" in str(cause):
                raise RunError(f"{who} ran out of memory; {LESS_MEMORY}") from error
            raise RunError(f"{who} failed: {error}") from error
