"""The rewards that `reward=` names, of a finished episode."""

from cas_dist.config import RewardConfig
from cas_dist.episode import Episode
from cas_dist.rewards import brier_reward, format_reward, mscr_reward


def built_in_reward(episode: Episode, config: RewardConfig) -> float:
    correct, valid, confidence = episode.correct, episode.valid, episode.confidence
    if config.name == "exact_match":
        answered, weight = episode.answer is not None, config.format_weight
        return format_reward(correct=correct, valid=valid, answered=answered, weight=weight)
    rewards = {
        "accuracy": float(correct),
        "brier": brier_reward(correct, confidence, config.brier_weight),
        "mscr": mscr_reward(correct, confidence, config.right_weight, config.wrong_weight),
    }
    return rewards[config.name] - config.format_penalty * (not valid)
