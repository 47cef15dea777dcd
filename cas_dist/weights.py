"""Weights on their way from the learner to the engines, and the proof that they arrived."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray

NamedWeights = Iterable[tuple[str, torch.Tensor]]  # by their Hugging Face names

BUCKET_BYTES = 64 * 2**20
CHECKSUM_STRIDE = 16
PROBE_TEXT = "A careful reader looks for the evidence first, and only then gives an answer."


@dataclass(frozen=True)
class WeightUpdate:
    version: int
    buckets: list[Any]  # whatever the transfer's `put` returned
    checksum: int
    probe: NDArray[np.int32]
    probe_logprobs: NDArray[np.float32]  # the learner's, of each probe token but the first


def send_weights(weights: NamedWeights, put: Callable[[bytes], Any]) -> tuple[list[Any], int]:
    """Hand safetensors buckets to `put`. Return what it gave back, and the weights' checksum."""
    buckets, total, size = [], 0, 0
    bucket: dict[str, torch.Tensor] = {}
    for name, tensor in weights:
        if size >= BUCKET_BYTES:
            buckets.append(put(safetensors.torch.save(bucket)))
            bucket, size = {}, 0
        bucket[name] = tensor
        size += tensor.nbytes
        total += checksum(checksum_sample(tensor))
    return [*buckets, put(safetensors.torch.save(bucket))], total


def receive_weights(
    update: WeightUpdate, get: Callable[[Any], bytes]
) -> Iterator[tuple[str, torch.Tensor]]:
    for bucket in update.buckets:
        yield from safetensors.torch.load(get(bucket)).items()


def checksum_sample(tensor: torch.Tensor) -> torch.Tensor:
    """All of a vector, and every sixteenth input column of a matrix."""
    return tensor[..., ::CHECKSUM_STRIDE] if tensor.ndim > 1 else tensor


def checksum(values: torch.Tensor) -> int:
    """A sum over the values' bits, so the same however an engine fuses or zero-pads tensors."""
    values = values.float()
    # Matrix kernels flush −0 and denormal numbers to 0.
    bits = torch.where(values.abs() < 1e-30, 0.0, values).view(torch.int32).long()
    return int((bits * bits % (2**31 - 1)).sum())
