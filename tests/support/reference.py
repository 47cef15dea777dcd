"""The method written plainly: one whole episode at a time, in fp32, with stock transformers."""

import statistics

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from cas_dist.data.records import Question
from cas_dist.episode import Ending, Episode, Group, Turn


def load(folder):
    return AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )


def logprobs(model, tokens, positions, temperature=1.0):
    tokens, positions = torch.tensor(tokens).long(), torch.tensor(positions)
    everything = (model(tokens[None]).logits[0] / temperature).log_softmax(-1)
    return everything[positions - 1, tokens[positions]]


def grpo_gradient(policy_folder, reference_folder, groups, config):
    policy, reference = load(policy_folder), load(reference_folder)
    total = sum(len(e.policy_positions) for group in groups for e in group.episodes)
    for group in groups:
        rewards = [episode.reward for episode in group.episodes]
        for episode in group.episodes:
            spread = statistics.stdev(rewards) + 1e-6
            advantage = (episode.reward - statistics.mean(rewards)) / spread
            scored = episode.tokens, episode.policy_positions, config.temperature
            new = logprobs(policy, *scored)
            old = (
                new.detach() if config.recompute_logprobs else torch.tensor(episode.policy_logprobs)
            )
            ratio = (new - old).exp()
            if advantage >= 0:
                gain = advantage * ratio.clamp(max=1 + config.clip)
            else:
                gain = advantage * ratio.clamp(1 - config.clip, config.dual_clip)
            d = logprobs(reference, *scored).detach() - new
            loss = -episode.weight * gain + config.kl_weight * (d.exp() - d - 1)
            (loss.sum() / total).backward()
    return {name: parameter.grad.numpy() for name, parameter in policy.named_parameters()}


def relative_error(actual, expected):
    assert actual.keys() == expected.keys()
    squares = sum(np.sum((actual[name] - expected[name]) ** 2) for name in expected)
    return float(np.sqrt(squares / sum(np.sum(each**2) for each in expected.values())))


def random_groups(folder, groups, size, temperature=1.0, noise=0.0, seed=0):
    """Two-turn episodes with shared prompts, and some shared first turns and exact twins.

    The recorded log-probabilities are the model's own plus `noise`, which brings clipping in.
    """
    rng, model = np.random.default_rng(seed), load(folder)

    def tokens(low, high):
        return rng.integers(0, 600, rng.integers(low, high)).astype(np.int32)

    def episode(prompt, first, result, last):
        made = Episode(Question("q", "?", ("a",)), prompt, ending=Ending.ANSWERED)
        for written, read in ((first, result), (last, last[:0])):
            whole = np.concatenate((made.tokens, written))
            with torch.no_grad():
                own = logprobs(model, whole, np.arange(len(made.tokens), len(whole)), temperature)
            recorded = own.numpy() + noise * rng.standard_normal(len(written))
            made.append_turn(Turn(written, recorded.astype(np.float32), 0))
            made.append_context(read)
        made.reward, made.weight = rng.choice([0.0, 0.2, 1.0]), rng.choice([0.5, 1.0])
        return made

    def group():
        prompt = np.concatenate((instruction, tokens(2, 9)))
        starts = [(tokens(2, 9), tokens(5, 30)) for _ in range(2)]
        ends = [tokens(1, 7) for _ in range(size - 1)]
        picks = [(rng.integers(2), rng.integers(size - 1)) for _ in range(size)]
        return Group([episode(prompt, *starts[a], ends[b]) for a, b in picks], 0.0)

    instruction = tokens(5, 6)
    return [group() for _ in range(groups)]
