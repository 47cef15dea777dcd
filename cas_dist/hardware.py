"""The number type that the sampler and the learner compute in."""

import torch

from cas_dist.config import ClusterConfig


def compute_dtype(cluster: ClusterConfig) -> torch.dtype:
    if cluster.precision != "auto":
        return torch.bfloat16 if cluster.precision == "bf16" else torch.float32
    # A CPU without bf16 instructions emulates them, many times slower than fp32.
    native = cluster.device == "cuda" or torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32
