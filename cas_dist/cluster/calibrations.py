"""The driver's handle on the calibration actor. Each reply brings the state to restart it from."""

from collections.abc import Sequence
from typing import Any

import ray

from cas_dist.calibration.calibrator import Figures, Snapshot
from cas_dist.cluster.actors import start_calibrator
from cas_dist.cluster.waiting import Waiter
from cas_dist.config import Config
from cas_dist.display import say
from cas_dist.errors import ActorLost


class Calibrations:
    def __init__(self, config: Config) -> None:
        self._config, self._wait = config, Waiter("the calibration actor", config.cluster.timeout_s)
        self._actor = start_calibrator(config)
        self._state: Snapshot = {}

    def start(self, evidence_scores: Sequence[float], answer_scores: Sequence[float]) -> None:
        self._call("start", evidence_scores, answer_scores)

    def threshold(self, step: int) -> float:
        return float(self._call("threshold", step))

    def track(self, step: int, scores: Sequence[float]) -> Figures:
        return dict(self._call("track", step, scores))

    def weigh(self, scores: Sequence[float]) -> tuple[list[float], Figures]:
        weights, figures = self._call("weigh", scores)
        return weights, figures

    def snapshot(self) -> Snapshot:
        return self._state

    def restore(self, state: Snapshot) -> None:
        self._call("restore", state)

    def close(self) -> None:
        ray.kill(self._actor)

    def _call(self, *call: Any) -> Any:
        try:
            return self._send(*call)
        except ActorLost as error:
            say(f"{error}. Restarting it")
            self.close()
            self._actor = start_calibrator(self._config)
            if self._state:
                self._send("restore", self._state)
            return self._send(*call)

    def _send(self, method: str, *arguments: Any) -> Any:
        reply = self._actor.__ray_call__.remote(
            lambda calibrator: (getattr(calibrator, method)(*arguments), calibrator.snapshot())
        )
        result, self._state = self._wait(reply, "calibrating")
        return result
