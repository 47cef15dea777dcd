"""How much better than its siblings an episode did, for each of its tokens."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from cas_dist.config import GrpoConfig, RewardConfig
from cas_dist.episode import Episode
from cas_dist.grading import built_in_reward

EPSILON = 1e-6
SCORING_CONFIDENCE = ("brier", "mscr")

Values = NDArray[np.float64]
Advantage = float | Values  # one for the episode, or one for each policy token


def token_advantages(
    group: Sequence[Episode], config: GrpoConfig, reward: RewardConfig, step: int
) -> list[Advantage]:
    overall = advantages([each.reward for each in group], config.divide_by_std is not False)
    stating = overall
    if reward.name in SCORING_CONFIDENCE and config.confidence_weight is not None:
        width = config.confidence_spread * max(0.0, 1 - step / config.confidence_spread_steps)
        stating = _for_confidence_alone(group, reward) + width * _for_spread(group)
        stating *= config.confidence_weight
    return [_by_token(*each) for each in zip(group, overall, stating, strict=True)]


def advantages(rewards: Sequence[float], divide_by_std: bool = True) -> Values:
    values = np.asarray(rewards, dtype=float)
    if values.min() == values.max():
        return np.zeros_like(values)
    spread = values.std(ddof=1) + EPSILON if divide_by_std else 1.0
    return np.asarray((values - values.mean()) / spread)


def _by_token(episode: Episode, overall: float, stating: float) -> Advantage:
    """ACI flags wrong answers more often, so weighting the confidence too would inflate it."""
    if not episode.confidence_tokens:
        return episode.weight * overall
    values: Values = np.full(len(episode.policy_positions), episode.weight * overall)
    values[-episode.confidence_tokens :] = stating
    return values


def _for_confidence_alone(group: Sequence[Episode], reward: RewardConfig) -> Values:
    """Against what the siblings' confidences would have earned with this episode's outcome.

    A confidence cannot change whether the answer was right, so credit for that is only noise.
    """
    if_wrong, if_right = (
        advantages([built_in_reward(replace(each, correct=y), reward) for each in group], False)
        for y in (False, True)
    )
    return np.where([each.correct for each in group], if_right, if_wrong)


def _for_spread(group: Sequence[Episode]) -> Values:
    """Pays for distance from the siblings' confidences.

    Times a width, it makes the best policy uniform over that width around the true accuracy.
    """
    values = np.array([each.confidence for each in group], dtype=float)
    stated, result = ~np.isnan(values), np.zeros(len(group))
    if (count := stated.sum()) > 2:
        # An episode is in its siblings' distances too, hence the 2.
        distances = np.abs(values[stated, None] - values[stated]).sum(1) / (count - 2)
        result[stated] = advantages(distances.round(9).tolist(), False)
    return result
