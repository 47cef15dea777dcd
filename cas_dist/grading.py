"""Whether an episode's answer is right, and what it earns."""

import math
from numbers import Real

from cas_dist.config import RewardConfig
from cas_dist.episode import Episode
from cas_dist.errors import RunError
from cas_dist.plugins import call_plugin, is_plugin, load_plugin
from cas_dist.rewards import exact_match
from cas_dist.rewards.built_in import built_in_reward
from cas_dist.rewards.mathematics import MathChecker


class Grader:
    def __init__(self, config: RewardConfig) -> None:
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
