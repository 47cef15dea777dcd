"""The driver's handle on the learner's ranks, which act as one."""

from pathlib import Path
from typing import Any

import ray

from cas_dist.cluster.actors import Actor, start_ranks
from cas_dist.cluster.placement import Placement
from cas_dist.cluster.waiting import Waiter
from cas_dist.config import Config
from cas_dist.evaluation.metrics import Summary, mean
from cas_dist.learner.batches import Batch
from cas_dist.proof import Proof


class Learners:
    def __init__(self, config: Config, placement: Placement) -> None:
        """The ranks begin to start; the first call waits for them."""
        self._wait = Waiter("a learner rank", config.cluster.timeout_s)
        self._ranks = start_ranks(config, placement)
        self._joined = self._on_all("join", self._ranks[0].free_address.remote())

    def load(self, model: str, for_grpo: bool) -> None:
        self._wait(self._joined, "starting")
        self._call("loading", "load", model, for_grpo)
        self._connected: list[Actor] = []

    def imitate(self, batch: Batch) -> None:
        self._call("updating", "imitate", ray.put(batch))

    def reinforce(self, batches: list[Batch]) -> Summary:
        updates = self._call("updating", "reinforce", ray.put(batches))[0]
        applied = [update for update in updates if not update["skipped"]]
        return {
            **{name: mean(each[name] for each in applied) for name in ("loss", "kl", "grad_norm")},
            # Later updates see weights that have already moved from the sampler's.
            "logprob_gap": updates[0]["logprob_gap"] if updates else None,
            "learning_rate": batches[0].learning_rate,
            "skipped_updates": len(updates) - len(applied),
        }

    def publish(self, version: int, workers: list[Actor]) -> Proof:
        """Send the weights to engines that have been paused."""
        if workers != self._connected:
            self._call("connecting to the engines", "connect", workers)
            self._connected = list(workers)
        proof: Proof = self._call("sending weights", "publish", version)[0]
        return proof

    def release(self) -> None:
        self._call("sending weights", "release")

    def save(self, folder: Path) -> None:
        self._call("saving", "save", folder)

    def save_state(self, folder: Path) -> None:
        self._call("saving a checkpoint", "save_state", folder)

    def restore_state(self, folder: Path) -> None:
        self._call("loading a checkpoint", "restore_state", folder)

    def close(self) -> None:
        for rank in self._ranks:
            ray.kill(rank)

    def _call(self, phase: str, method: str, *arguments: Any) -> Any:
        return self._wait(self._on_all(method, *arguments), phase)

    def _on_all(self, method: str, *arguments: Any) -> list[Any]:
        return [getattr(rank, method).remote(*arguments) for rank in self._ranks]
