"""Answer matching and rewards. It needs only the standard library."""

from cas_dist.rewards.format import format_reward
from cas_dist.rewards.matching import exact_match, mentions, normalize, token_f1

__all__ = ["exact_match", "format_reward", "mentions", "normalize", "token_f1"]
