"""A learner rank as a Ray actor. Torch is imported here, never in the driver."""

import gc
import socket
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import ray

from cas_dist.config import Config
from cas_dist.heap import trim_heap_at_times
from cas_dist.learner.batches import Batch, Sample
from cas_dist.proof import PROBE_TEXT, Proof
from cas_dist.starting import permanent_objects

if TYPE_CHECKING:
    from cas_dist.learner.engine import Learner, Metrics
    from cas_dist.rollout.sending import Sender
    from cas_dist.weights import Weights


class LearnerRank:
    _learner: "Learner"
    _weights: "Weights"
    _sender: "Sender | None" = None

    def __init__(self, config: Config, rank: int) -> None:
        self._config = config
        self._rank = rank

    def free_address(self) -> tuple[str, int]:
        host = ray.util.get_node_ip_address()
        with socket.create_server((host, 0)) as probe:
            return host, probe.getsockname()[1]

    def join(self, address: tuple[str, int]) -> None:
        with permanent_objects():
            from cas_dist.learner.engine import join_ranks

        cluster = self._config.cluster
        join_ranks("tcp://{}:{}".format(*address), self._rank, cluster.ranks, cluster.device)

    def connect(self, workers: list[Any]) -> None:
        """Open the way to the engines, after the last `load`."""
        from cas_dist.rollout.sending import open_sender

        cluster, address = self._config.cluster, self.free_address()
        self._sender = open_sender(cluster, self._rank, address, self._weights, workers)

    def load(self, model: str, for_grpo: bool) -> None:
        """Start afresh from a model, with a new optimiser."""
        from transformers import AutoTokenizer

        from cas_dist.hardware import compute_dtype
        from cas_dist.learner.engine import Learner
        from cas_dist.weights import Weights

        if hasattr(self, "_learner"):
            self._learner.close()
            self._sender = None  # which refers to the old weights
            del self._learner, self._weights
            gc.collect()
        config, dtype = self._config, compute_dtype(self._config.cluster)
        with_reference = for_grpo and config.grpo.kl_weight > 0
        self._tokenizer = AutoTokenizer.from_pretrained(model)
        self._learner = Learner(
            model, dtype, config.learner, config.agent.max_tokens, with_reference
        )
        self._weights = Weights(self._learner.shapes, dtype, self._learner.named_weights)

    def reinforce(self, batches: list[Batch]) -> list["Metrics"]:
        return self._learner.reinforce(batches, self._config.grpo)

    def imitate(self, batch: Batch) -> "Metrics":
        return self._learner.imitate(batch)

    def publish(self, version: int) -> Proof:
        """All ranks gather the weights, and send them to engines that have been paused."""
        assert self._sender is not None
        self._sender.send_weights()
        probe = np.array(self._tokenizer.encode(PROBE_TEXT), np.int32)
        whole = Sample(probe, np.arange(1, len(probe)), np.empty(0, np.float32))
        # Packed behind its own beginning, so that the check covers shared prefixes too.
        beginning = Sample(probe[: len(probe) // 2], whole.positions[:0], whole.logprobs)
        logprobs = self._learner.logprobs([beginning, whole])
        self.release()
        trim_heap_at_times(version)
        return Proof(version, self._weights.checksum, probe, logprobs)

    def release(self) -> None:
        """Hand back what the last passes used, to an engine that shares the GPU."""
        import torch

        torch.cuda.empty_cache()

    def save_state(self, folder: Path) -> None:
        self._learner.save_state(folder)

    def restore_state(self, folder: Path) -> None:
        self._learner.restore_state(folder)

    def save(self, folder: Path) -> None:
        self._learner.save(folder)
        if self._rank == 0:
            self._tokenizer.save_pretrained(folder)
