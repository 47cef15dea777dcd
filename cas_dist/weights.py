"""Weights on their way from the learner to the engines, and their checksum."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

NamedWeights = Iterable[tuple[str, torch.Tensor]]  # by their Hugging Face names

BUCKET_BYTES = 64 * 2**20
CHECKSUM_STRIDE = 16


@dataclass
class Weights:
    """The learner's weights as a transfer reads them. Each pass leaves their checksum."""

    shapes: dict[str, tuple[int, ...]]
    dtype: torch.dtype
    gather: Callable[[], NamedWeights]
    checksum: int = 0

    def __iter__(self) -> Iterator[tuple[str, torch.Tensor]]:
        self.checksum = 0
        for name, tensor in self.gather():
            self.checksum += checksum(checksum_sample(tensor))
            yield name, tensor


def buckets(weights: NamedWeights, limit: int = BUCKET_BYTES) -> Iterator[dict[str, torch.Tensor]]:
    bucket, size = {}, 0
    for name, tensor in weights:
        bucket[name], size = tensor.cpu(), size + tensor.nbytes
        if size >= limit:
            yield bucket
            bucket, size = {}, 0
    if bucket:
        yield bucket


def as_arrays(bucket: dict[str, torch.Tensor]) -> dict[str, Any]:
    """Ray hands NumPy's arrays over without a copy. They hold bytes, since NumPy has no bf16."""
    return {name: (x.view(torch.uint8).numpy(), x.dtype) for name, x in bucket.items()}


def checksum_sample(tensor: torch.Tensor) -> torch.Tensor:
    """All of a vector, and every sixteenth input column of a matrix."""
    return tensor[..., ::CHECKSUM_STRIDE] if tensor.ndim > 1 else tensor


def checksum(values: torch.Tensor) -> int:
    """A sum over the values' bits, so the same however an engine fuses or zero-pads tensors."""
    values = values.float()
    # Matrix kernels flush −0 and denormal numbers to 0.
    bits = torch.where(values.abs() < 1e-30, 0.0, values).view(torch.int32).long()
    return int((bits * bits % (2**31 - 1)).sum())
