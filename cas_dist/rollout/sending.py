"""The learner's side of a weight sync. Every rank takes part, and rank 0 calls the engines."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

import ray
import torch
from ray.exceptions import RayActorError

from cas_dist.config import ClusterConfig
from cas_dist.weights import Weights, as_arrays, buckets

MIN_BUFFER_BYTES = 2**28


class Sender(Protocol):
    def send_weights(self) -> None: ...


@dataclass
class Engines:
    """vLLM's `VLLMWeightSyncClient`. Its own Ray client gives all engines the same NCCL rank."""

    workers: list[Any]
    gpus_each: int

    def init_weight_transfer_engine(self, init_info: dict[str, Any]) -> None:
        calls = []
        for number, worker in enumerate(self.workers):
            info = dict(init_info)
            if "rank_offset" in info:
                info["rank_offset"] += number * self.gpus_each
            calls.append(worker.transfer.remote("init_weight_transfer_engine", info))
        _wait_for_the_living(calls)

    def start_weight_update(self) -> None:
        self._on_all("start_weight_update")

    def update_weights(self, update_info: Any) -> None:
        self._on_all("update_weights", ray.put(update_info))

    def finish_weight_update(self, weight_version: str | None = None) -> None:
        self._on_all("finish_weight_update")

    def _on_all(self, *call: Any) -> None:
        _wait_for_the_living([worker.transfer.remote(*call) for worker in self.workers])


def _wait_for_the_living(calls: list[Any]) -> None:
    """The other ranks are in the middle of a gather. The driver replaces a dead engine later."""
    for call in calls:
        with suppress(RayActorError):
            ray.get(call)


@dataclass
class PortableSender:
    weights: Weights
    engines: Engines | None  # None on the ranks that only help to gather

    def send_weights(self) -> None:
        if self.engines is None:
            for _ in self.weights:
                pass
            return
        self.engines.start_weight_update()
        for bucket in buckets(self.weights):
            self.engines.update_weights({"arrays": as_arrays(bucket)})
        self.engines.finish_weight_update()


def open_sender(
    cluster: ClusterConfig,
    rank: int,
    address: tuple[str, int],
    weights: Weights,
    workers: list[Any],
) -> Sender:
    engines = Engines(workers, cluster.tensor_parallel)
    if cluster.transfer == "portable":
        return PortableSender(weights, None if rank else engines)

    from vllm.distributed import weight_transfer as vllm
    from vllm.distributed.weight_transfer.ipc_engine import IPCTrainerInitInfo
    from vllm.distributed.weight_transfer.nccl_engine import NCCLTrainerInitInfo

    class Source(vllm.WeightSource):
        """vLLM's own source would send ZeRO-3's empty placeholders."""

        def metadata(self) -> list[vllm.ParamMeta]:
            return [vllm.ParamMeta(k, weights.dtype, shape) for k, shape in weights.shapes.items()]

        def __iter__(self) -> Iterator[tuple[str, torch.Tensor]]:
            return iter(weights)

    # Packed, the weights pass through a buffer, which must hold the largest of them.
    largest = max(map(math.prod, weights.shapes.values())) * weights.dtype.itemsize
    packing: dict[str, Any] = {
        "packed": True,
        "packed_buffer_size_bytes": max(largest, MIN_BUFFER_BYTES),
    }
    info: Any = IPCTrainerInitInfo(rank=rank, **packing)
    if cluster.transfer == "nccl":
        members = 1 + len(workers) * cluster.tensor_parallel
        info = NCCLTrainerInitInfo(*address, members, rank=rank, **packing)
    return vllm.WeightTransferTrainerFactory.trainer_init(info, client=engines, source=Source())
