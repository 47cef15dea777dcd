"""Real vLLM against the real learner."""

import asyncio
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import models
from support import ranks as rank

from cas_dist.agent import Agent
from cas_dist.codec import Codec
from cas_dist.config import AgentConfig, ClusterConfig, GrpoConfig, ProtocolConfig, RewardConfig
from cas_dist.data.records import Question
from cas_dist.episode import Episode, Group, Sampling
from cas_dist.errors import RunError
from cas_dist.grading import Grader
from cas_dist.learner.batches import Sample, grpo_batches, imitation_batches
from cas_dist.proof import Proof
from cas_dist.protocol import TagProtocol
from cas_dist.weights import Weights, as_arrays, buckets

PROTOCOL = TagProtocol(ProtocolConfig())
QUESTION = Question("q", "Where was Nelo born?", ("Finda",))
CONTEXT = np.arange(10, 110, dtype=np.int32)  # several blocks of the prefix cache


def start_engine(model, **settings):
    from cas_dist.rollout.engine import Engine

    cluster = ClusterConfig(
        device=rank.DEVICE, precision="fp32", weight_transfer="portable", **settings
    )
    return Engine(model, 512, PROTOCOL.stops, cluster)


@pytest.fixture(scope="module")
def running_engine(tiny_model):
    return start_engine(tiny_model)


@pytest.fixture
def learner(ranks, tiny_model):
    return ranks(1).load(tiny_model, reference=True)


@pytest.fixture
def engine(running_engine, learner):
    load(running_engine, published(learner, version=0))
    return running_engine


@pytest.fixture
def agent(tokenizer):
    limits = AgentConfig(max_tokens=512, turn_tokens=24, max_turns=3)
    return Agent(PROTOCOL, Codec(tokenizer, False), limits, Grader(RewardConfig()))


def published(learner, version):
    named = [(k, torch.from_numpy(v)) for k, v in learner.first(rank.weights).items()]
    sent = list(buckets(weights := Weights({}, torch.float32, lambda: named)))
    probe = Sample(CONTEXT[:20], np.arange(1, 20), np.empty(0))
    logprobs = learner.first(rank.logprobs, [probe])
    return sent, Proof(version, weights.checksum, probe.tokens, logprobs)


async def sync(engine, sent, proof):
    await engine.pause()
    await engine.transfer("start_weight_update")
    for bucket in sent:
        await engine.transfer("update_weights", {"arrays": as_arrays(bucket)})
    await engine.transfer("finish_weight_update")
    await engine.resume(proof)


def load(engine, update):
    asyncio.run(sync(engine, *update))


def together(coroutines):
    async def gather():
        return await asyncio.gather(*coroutines)

    return asyncio.run(gather())


def sampled(engine, count=8, temperature=1.0, limit=12):
    turns = together(engine.sample(CONTEXT, limit, temperature, seed) for seed in range(count))
    episodes = [Episode(QUESTION, CONTEXT) for _ in turns]
    for episode, turn in zip(episodes, turns, strict=True):
        episode.append_turn(turn)
    return episodes


def worst_gap(learner, episodes, temperature=1.0):
    samples = [Sample.of(episode) for episode in episodes]
    recorded = np.concatenate([sample.logprobs for sample in samples])
    return np.abs(learner.first(rank.logprobs, samples, temperature) - recorded).max()


@pytest.mark.parametrize("temperature", [0.6, 1.0, 1.3])
def test_the_first_ratio_is_one_over_whole_episodes(engine, learner, agent, tokenizer, temperature):
    sampling = Sampling(0, temperature, 1.0)
    episodes = together(agent.run(QUESTION, engine.sample, None, sampling, n) for n in range(6))
    assert all(len(episode.turns) == 3 for episode in episodes)
    # Ids beyond the tokenizer were sampled, decoded, fed back to vLLM and scored.
    assert any(next(iter(e.turns.values())).tokens.max() >= len(tokenizer) for e in episodes)
    assert worst_gap(learner, episodes, temperature) < 1e-3


def test_seeds_repeat_and_siblings_differ(engine):
    first, second = ([e.tokens.tolist() for e in sampled(engine)] for _ in range(2))
    assert first == second
    assert len(set(map(tuple, first))) == len(first)


def test_new_weights_reach_the_sampler_and_its_prefix_cache(engine, learner):
    old = sampled(engine)
    learner.each(rank.imitate, imitation_batches(old, 8, 1e-3)[0])
    assert worst_gap(learner, old) > 0.5

    load(engine, published(learner, version=1))
    new = sampled(engine)
    assert worst_gap(learner, new) < 1e-3
    assert ({e.policy_version for e in old}, {e.policy_version for e in new}) == ({0}, {1})


def test_the_checksum_catches_a_missed_update_that_logprobs_would_not(engine, learner):
    stale = published(learner, version=0)
    learner.each(rank.imitate, imitation_batches(sampled(engine), 8, 1e-6)[0])
    fresh = published(learner, version=1)
    assert np.abs(fresh[1].probe_logprobs - stale[1].probe_logprobs).mean() < 0.005
    with pytest.raises(RunError, match="checksum"):
        load(engine, (stale[0], fresh[1]))
    assert engine.version == 0


def test_the_probe_catches_an_engine_that_computes_another_model(engine, learner):
    sent, proof = published(learner, version=1)
    with pytest.raises(RunError, match="log-probabilities"):
        load(engine, (sent, replace(proof, probe_logprobs=proof.probe_logprobs + 0.1)))


def test_a_stop_string_that_ends_inside_a_token(engine, learner, agent, tokenizer):
    written = agent.codec.encode("<think>a</think><answer>Finda</answer>. And on")
    taught = Episode(QUESTION, CONTEXT)
    taught.append_turn(replace(sampled(engine, 1)[0].turns[len(CONTEXT)], tokens=written))
    for _ in range(30):
        learner.each(rank.imitate, imitation_batches([taught], 1, 2e-3)[0])
    load(engine, published(learner, version=1))

    [episode] = sampled(engine, 1, temperature=0.0, limit=40)
    text = agent.codec.decode(episode.tokens[len(CONTEXT) :])
    assert text == "<think>a</think><answer>Finda</answer>."
    assert PROTOCOL.parse(text).content == "Finda"
    assert worst_gap(learner, [episode]) < 1e-3


def test_a_short_request_does_not_wait_for_a_long_one(engine):
    finished = []

    async def request(limit):
        await engine.sample(CONTEXT, limit, 0.0, 0)
        finished.append(limit)

    together([request(50), request(2)])
    assert finished == [2, 50]


def test_more_prompt_tokens_at_once_than_one_engine_step_takes(engine):
    prompts = np.random.default_rng(0).integers(10, 600, (40, 333), dtype=np.int32)
    turns = together(engine.sample(prompt, 1, 1.0, seed) for seed, prompt in enumerate(prompts))
    assert [len(turn.tokens) for turn in turns] == [1] * 40


def test_a_request_that_vllm_refuses_raises_and_the_engine_lives_on(engine):
    with pytest.raises(RunError, match="maximum context length"):
        asyncio.run(engine.sample(np.ones(600, np.int32), 1, 1.0, 0))
    assert len(sampled(engine, 2)) == 2


def test_reward_rises(engine, learner):
    grpo = GrpoConfig(learning_rate=1e-3, warmup_steps=0)
    rewards = []
    for step in range(1, 13):
        episodes = sampled(engine, 32, limit=2)
        for episode in episodes:
            episode.reward = float((episode.tokens[len(CONTEXT) :] < 200).mean())
        rewards.append(np.mean([episode.reward for episode in episodes]))
        learner.each(
            rank.reinforce,
            grpo_batches([Group(episodes, 1.0)], grpo, step, 0, RewardConfig()),
            grpo,
        )
        load(engine, published(learner, step))
    assert rewards[0] < 0.5
    assert rewards[-1] > 0.85


def test_a_turn_in_flight_survives_a_sync_and_each_token_has_its_writers_logprob(engine, learner):
    before = published(learner, version=0)
    learner.each(rank.imitate, imitation_batches(sampled(engine), 8, 1e-3)[0])
    after = published(learner, version=1)

    async def interrupted():
        long = [asyncio.create_task(engine.sample(CONTEXT, 60, 1.0, seed)) for seed in range(4)]
        await engine.sample(CONTEXT, 10, 0.0, 0)
        await sync(engine, *after)
        return max(await asyncio.gather(*long), key=lambda turn: len(turn.tokens))

    load(engine, before)
    episode = Episode(QUESTION, CONTEXT)
    episode.append_turn(turn := asyncio.run(interrupted()))
    is_new = np.abs(learner.first(rank.logprobs, [Sample.of(episode)]) - turn.logprobs) < 1e-3
    assert (turn.version, len(turn.tokens)) == (0, 60)
    assert not is_new[:10].any() and is_new[20:].all()


def check_against_learner(engine, learner):
    load(engine, published(learner, version=0))
    old = sampled(engine)
    assert worst_gap(learner, old) < 1e-3
    for _ in range(2):
        learner.each(rank.imitate, imitation_batches(old, 8, 3e-3)[0])
    assert worst_gap(learner, old) > 0.5
    load(engine, published(learner, version=1))
    assert worst_gap(learner, sampled(engine, temperature=0.7), 0.7) < 1e-3


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize("kind", ["qwen2", "qwen3"])
def test_each_architecture_with_and_without_an_adapter(ranks, tokenizer, tmp_path, kind, tied):
    engine = start_engine(model := models.save_model(tmp_path, tokenizer, kind, tied))
    for lora_rank in (0, 4):
        learner = ranks(1).load(model, lora_rank=lora_rank, zero_stage=2 + tied)
        check_against_learner(engine, learner)


def test_a_tensor_parallel_engine(learner, tiny_model):
    check_against_learner(start_engine(tiny_model, tensor_parallel=2), learner)
