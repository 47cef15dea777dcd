"""GRPO's loss, token by token."""

import torch
from torch import Tensor

MAX_LOG_RATIO = 20.0  # keeps exp() finite


def policy_term(
    logprobs: Tensor, old: Tensor, advantage: Tensor, clip: float, dual: float
) -> Tensor:
    """The clipped surrogate loss. Scaling `advantage` by a weight scales it by the same."""
    ratio = (logprobs - old).clamp(max=MAX_LOG_RATIO).exp()
    loss = torch.maximum(-advantage * ratio, -advantage * ratio.clamp(1 - clip, 1 + clip))
    return torch.where(advantage < 0, torch.minimum(loss, -advantage * dual), loss)


def kl_term(logprobs: Tensor, reference: Tensor) -> Tensor:
    """An estimate of KL(policy ‖ reference) that is never negative."""
    difference = (reference - logprobs).clamp(max=MAX_LOG_RATIO)
    return difference.expm1() - difference
