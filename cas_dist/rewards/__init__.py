"""Answer matching and rewards. These names need only the standard library."""

from cas_dist.rewards.confidence import brier_reward, mscr_reward
from cas_dist.rewards.format import format_reward
from cas_dist.rewards.matching import exact_match, mentions, normalize, token_f1

__all__ = [
    "brier_reward",
    "exact_match",
    "format_reward",
    "mentions",
    "mscr_reward",
    "normalize",
    "token_f1",
]
