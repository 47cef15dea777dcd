"""Whether an episode's answer is right, and what it earns."""

import math
from numbers import Real

from cas_dist.config import RewardConfig
from cas_dist.episode import Episode
from cas_dist.errors import RunError
from cas_dist.plugins import call_plugin, is_plugin, load_plugin
from cas_dist.rewards import brier_reward, exact_match, format_reward, mscr_reward


class Grader:
    def __init__(self, config: RewardConfig) -> None:
        from cas_dist.rewards.mathematics import MathChecker  # which the learner can do without

        self._config = config
        self._math = MathChecker(config.check_timeout_s) if config.matching == "math" else None
        self._plugin = load_plugin(config.name, "reward") if is_plugin(config.name) else None

    async def grade(self, episode: Episode) -> None:
        answer, golds = episode.answer, episode.question.answers
        if answer is not None:
            check = self._math
            episode.correct = await check(answer, golds) if check else exact_match(answer, golds)
        if episode.usable:
            episode.reward = await self._reward(episode)

    async def _reward(self, episode: Episode) -> float:
        if self._plugin is None:
            return built_in_reward(episode, self._config)
        where = f"reward={self._config.name}, on question {episode.question.id},"
        try:
            reward = await call_plugin(self._plugin, episode)
        except Exception as error:
            raise RunError(f"{where} raised {error!r}") from error
        if not isinstance(reward, Real) or not math.isfinite(reward):
            raise RunError(f"{where} gave {reward!r} and not a finite number")
        return float(reward)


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
