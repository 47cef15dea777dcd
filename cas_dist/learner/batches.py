"""From episodes to what the learner trains on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cas_dist.config import GrpoConfig
from cas_dist.episode import Episode, Group

EPSILON = 1e-6


@dataclass(frozen=True)
class Sample:
    tokens: NDArray[np.int32]
    positions: NDArray[np.int64]  # of the policy's tokens
    logprobs: NDArray[np.float32]  # the sampler's, one for each position
    advantage: float = 0.0  # times the episode's ACI weight
    kl_scale: float = 0.0

    @classmethod
    def of(cls, episode: Episode, advantage: float = 0.0, kl_scale: float = 0.0) -> "Sample":
        positions = episode.policy_positions
        tokens = episode.tokens[: positions[-1] + 1]
        return cls(tokens, positions, episode.policy_logprobs, advantage, kl_scale)


@dataclass(frozen=True)
class Batch:
    """One optimiser step."""

    samples: list[Sample]
    policy_tokens: int  # the loss's denominator, counted before any group is dropped
    learning_rate: float


def advantages(rewards: Sequence[float]) -> NDArray[np.float64]:
    values = np.asarray(rewards, dtype=float)
    if values.min() == values.max():
        return np.zeros_like(values)
    return np.asarray((values - values.mean()) / (values.std(ddof=1) + EPSILON))


def grpo_batches(groups: Sequence[Group], config: GrpoConfig, step: int, seed: int) -> list[Batch]:
    """The updates of a step, which counts from 1."""
    rng, size = np.random.default_rng(seed), config.questions_per_update
    rate = config.learning_rate * min(1.0, step / max(1, config.warmup_steps))
    return [
        _grpo_batch(groups[start : start + size], config, rate, rng)
        for start in range(0, len(groups), size)
    ]


def _grpo_batch(
    groups: Sequence[Group], config: GrpoConfig, learning_rate: float, rng: np.random.Generator
) -> Batch:
    samples, policy_tokens = [], 0
    for group in groups:
        if not (episodes := [episode for episode in group.episodes if episode.usable]):
            continue
        group_advantages = advantages([episode.reward for episode in episodes])
        kl_scale = 1.0
        if not group_advantages.any():
            # Only the KL term is left. A random share, weighted up, has the same mean.
            kept = config.kl_weight > 0 and rng.random() < config.tied_keep_rate
            kl_scale = kept / config.tied_keep_rate
        for episode, advantage in zip(episodes, group_advantages, strict=True):
            if config.drop_void_episodes and episode.void_turns:
                continue
            policy_tokens += len(episode.policy_positions)
            if kl_scale:
                samples.append(Sample.of(episode, episode.weight * advantage, kl_scale))
    return Batch(samples, policy_tokens, learning_rate)


def imitation_batches(episodes: Sequence[Episode], size: int, peak_rate: float) -> list[Batch]:
    batches = []
    for start in range(0, len(episodes), size):
        samples = [Sample.of(episode) for episode in episodes[start : start + size]]
        policy_tokens = sum(len(sample.positions) for sample in samples)
        batches.append(Batch(samples, policy_tokens, peak_rate * (1 - start / len(episodes))))
    return batches
