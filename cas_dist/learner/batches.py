"""From episodes to what the learner trains on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cas_dist.config import GrpoConfig, RewardConfig
from cas_dist.episode import Episode, Group
from cas_dist.learner.advantages import Advantage, token_advantages


@dataclass(frozen=True)
class Sample:
    tokens: NDArray[np.int32]
    positions: NDArray[np.int64]  # of the policy's tokens
    logprobs: NDArray[np.float32]  # the sampler's, one for each position
    advantage: Advantage = 0.0  # times the ACI weight
    kl_scale: float = 0.0

    @classmethod
    def of(cls, episode: Episode, advantage: Advantage = 0.0, kl_scale: float = 0.0) -> "Sample":
        positions = episode.policy_positions
        tokens = episode.tokens[: positions[-1] + 1]
        return cls(tokens, positions, episode.policy_logprobs, advantage, kl_scale)


@dataclass(frozen=True)
class Batch:
    """One optimiser step."""

    samples: list[Sample]
    policy_tokens: int  # the loss's denominator, counted before any group is dropped
    learning_rate: float


def grpo_batches(
    groups: Sequence[Group],
    config: GrpoConfig,
    step: int,
    seed: int,
    reward: RewardConfig,
) -> list[Batch]:
    """The updates of a step, which counts from 1."""
    rng, size = np.random.default_rng(seed), config.questions_per_update
    rate = config.learning_rate * min(1.0, step / max(1, config.warmup_steps))
    return [
        Batch(*_samples(groups[start : start + size], config, reward, step, rng), rate)
        for start in range(0, len(groups), size)
    ]


def _samples(
    groups: Sequence[Group],
    config: GrpoConfig,
    reward: RewardConfig,
    step: int,
    rng: np.random.Generator,
) -> tuple[list[Sample], int]:
    samples, policy_tokens = [], 0
    for group in groups:
        if not (episodes := [episode for episode in group.episodes if episode.usable]):
            continue
        advantages, kl_scale = token_advantages(episodes, config, reward, step), 1.0
        if not any(map(np.any, advantages)):
            # Only the KL term is left. A random share, weighted up, has the same mean.
            kept = config.kl_weight > 0 and rng.random() < config.tied_keep_rate
            kl_scale = kept / config.tied_keep_rate
        for episode, advantage in zip(episodes, advantages, strict=True):
            if config.drop_void_episodes and episode.void_turns:
                continue
            policy_tokens += len(episode.policy_positions)
            if kl_scale:
                samples.append(Sample.of(episode, advantage, kl_scale))
    return samples, policy_tokens


def imitation_batches(episodes: Sequence[Episode], size: int, peak_rate: float) -> list[Batch]:
    batches = []
    for start in range(0, len(episodes), size):
        samples = [Sample.of(episode) for episode in episodes[start : start + size]]
        policy_tokens = sum(len(sample.positions) for sample in samples)
        batches.append(Batch(samples, policy_tokens, peak_rate * (1 - start / len(episodes))))
    return batches
