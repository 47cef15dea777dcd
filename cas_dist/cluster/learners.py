"""The driver's handle on the learner's ranks, which act as one."""

from pathlib import Path
from typing import Any

import ray

from cas_dist.cluster.actors import require_visible, start_ranks
from cas_dist.config import Config
from cas_dist.evaluation.metrics import Summary, mean
from cas_dist.learner.batches import Batch


class Learners:
    def __init__(self, config: Config, shared_folders: list[Path]) -> None:
        """The ranks begin to start; the first call waits for them."""
        self._ranks = start_ranks(config)
        for folder in shared_folders:
            require_visible(folder, self._ranks)
        self._joined = self._on_all("join", self._ranks[0].free_address.remote())

    def load(self, model: str, with_reference: bool) -> None:
        ray.get(self._joined)
        ray.get(self._on_all("load", model, with_reference))

    def imitate(self, batch: Batch) -> None:
        ray.get(self._on_all("imitate", ray.put(batch)))

    def reinforce(self, batches: list[Batch]) -> Summary:
        updates = ray.get(self._on_all("reinforce", ray.put(batches)))[0]
        applied = [update for update in updates if not update["skipped"]]
        return {
            **{name: mean(each[name] for each in applied) for name in ("loss", "kl", "grad_norm")},
            # Later updates see weights that have already moved from the sampler's.
            "logprob_gap": updates[0]["logprob_gap"] if updates else None,
            "learning_rate": batches[0].learning_rate,
            "skipped_updates": len(updates) - len(applied),
        }

    def publish(self, version: int) -> Any:
        """A reference to the weights, for the engines to fetch."""
        first, *others = self._on_all("publish", version)
        ray.get(others)
        return first

    def save(self, folder: Path) -> None:
        ray.get(self._on_all("save", folder))

    def _on_all(self, method: str, *arguments: Any) -> list[Any]:
        return [getattr(rank, method).remote(*arguments) for rank in self._ranks]
