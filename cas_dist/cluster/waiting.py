"""Waiting for actors, never for ever, with a failure put into words."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import OutOfMemoryError, RayActorError, RayError, RayTaskError

from cas_dist.errors import ActorLost, CasError, RunError

LESS_MEMORY = "lower learner.micro_batch_tokens, or try learner.offload=true or more GPUs"
PEER_GRACE_S = 2  # a rank whose peer has died may report a broken connection first


@dataclass(frozen=True)
class Waiter:
    role: str
    timeout_s: float

    def __call__(self, replies: Any, phase: str) -> Any:
        with self.explaining(phase):
            try:
                return ray.get(replies, timeout=self.timeout_s)
            except RayTaskError:
                _raise_any_death(replies if isinstance(replies, list) else [replies])
                raise

    def death(self, phase: str) -> ActorLost:
        causes = "it ran out of memory, its node was lost, or it was killed"
        return ActorLost(f"{self.role} died while {phase}; most likely {causes}")

    @contextmanager
    def explaining(self, phase: str) -> Iterator[None]:
        try:
            yield
        except RayError as error:
            raise self._explain(error, phase) from error
        except TimeoutError as error:
            raise self._hang(phase) from error

    def _explain(self, error: RayError, phase: str) -> BaseException:
        cause: BaseException = error
        while isinstance(inner := getattr(cause, "cause", None), BaseException):
            cause = inner  # what a method raised
        if isinstance(cause, CasError | OSError) and not isinstance(cause, TimeoutError):
            return cause
        if isinstance(cause, OutOfMemoryError | MemoryError) or "out of memory" in str(cause):
            return RunError(f"{self.role} ran out of memory while {phase}; {LESS_MEMORY}")
        if isinstance(cause, TimeoutError):
            return self._hang(phase)
        if isinstance(cause, RayActorError) and cause.actor_init_failed:
            # Of a constructor's error, Ray keeps only the printed traceback.
            reason = re.split(r"\n(?=[\w.]+: )", str(cause).strip())[-1]
            return RunError(f"{self.role} could not start: {reason.partition(': ')[2]}")
        if isinstance(cause, RayError):
            return self.death(phase)
        return RunError(f"{self.role} failed while {phase}: {error}")

    def _hang(self, phase: str) -> ActorLost:
        limit = f"cluster.timeout_s={self.timeout_s:g}"
        return ActorLost(f"{self.role} gave no answer while {phase}; it hangs, or {limit} is short")


def _raise_any_death(replies: list[Any]) -> None:
    for reply in ray.wait(replies, num_returns=len(replies), timeout=PEER_GRACE_S)[0]:
        if isinstance(error := reply.future().exception(), RayActorError):
            raise error
