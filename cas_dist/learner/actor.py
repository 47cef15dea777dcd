"""A learner rank as a Ray actor. Torch is imported here, never in the driver."""

import gc
import socket
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import ray

from cas_dist.config import Config
from cas_dist.learner.batches import Batch, Sample

if TYPE_CHECKING:
    from cas_dist.learner.engine import Learner, Metrics
    from cas_dist.weights import WeightUpdate


class LearnerRank:
    _learner: "Learner"

    def __init__(self, config: Config, rank: int) -> None:
        self._config = config
        self._rank = rank

    def free_address(self) -> str:
        host = ray.util.get_node_ip_address()
        with socket.create_server((host, 0)) as probe:
            return f"tcp://{host}:{probe.getsockname()[1]}"

    def join(self, address: str) -> None:
        from cas_dist.learner.engine import join_ranks

        cluster = self._config.cluster
        join_ranks(address, self._rank, cluster.learner_ranks, cluster.device)

    def load(self, model: str, with_reference: bool) -> None:
        """Start afresh from a model, with a new optimiser."""
        from transformers import AutoTokenizer

        from cas_dist.hardware import compute_dtype
        from cas_dist.learner.engine import Learner

        if hasattr(self, "_learner"):
            self._learner.close()
            del self._learner
            gc.collect()
        config, dtype = self._config, compute_dtype(self._config.cluster)
        self._tokenizer = AutoTokenizer.from_pretrained(model)
        self._learner = Learner(
            model, dtype, config.learner, config.agent.max_tokens, with_reference
        )

    def reinforce(self, batches: list[Batch]) -> list["Metrics"]:
        return self._learner.reinforce(batches, self._config.grpo)

    def imitate(self, batch: Batch) -> "Metrics":
        return self._learner.imitate(batch)

    def publish(self, version: int) -> "WeightUpdate":
        """All ranks gather the weights, and rank 0 puts them in Ray's object store."""
        from cas_dist.weights import PROBE_TEXT, WeightUpdate, send_weights

        weights = (pair for pair in self._learner.named_weights() if self._rank == 0)
        buckets, checksum = send_weights(weights, ray.put)
        probe = np.array(self._tokenizer.encode(PROBE_TEXT), np.int32)
        whole = Sample(probe, np.arange(1, len(probe)), np.empty(0, np.float32))
        # Packed behind its own beginning, so that the check covers shared prefixes too.
        beginning = Sample(probe[: len(probe) // 2], whole.positions[:0], whole.logprobs)
        logprobs = self._learner.logprobs([beginning, whole])
        return WeightUpdate(version, buckets, checksum, probe, logprobs)

    def save(self, folder: Path) -> None:
        self._learner.save(folder)
        if self._rank == 0:
            self._tokenizer.save_pretrained(folder)
