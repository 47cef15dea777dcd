"""From groups to samples, and from samples to packs."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cas_dist.config import GrpoConfig, RewardConfig
from cas_dist.data.records import Question
from cas_dist.episode import Ending, Episode, Group, Turn
from cas_dist.learner.advantages import advantages
from cas_dist.learner.batches import Sample, grpo_batches
from cas_dist.learner.packing import FILLER, pack, plan_passes

EXACT = GrpoConfig(tied_keep_rate=1.0)


def episode(reward, **changes):
    made = Episode(Question("q", "?", ("a",)), np.array([1, 2], np.int32), reward=reward)
    made.append_turn(Turn(np.array([3, 4, 5], np.int32), np.zeros(3, np.float32), 0))
    return replace(made, **changes)


def batch_of(*episodes, config=EXACT):
    [batch] = grpo_batches([Group(list(episodes), 0.0)], config, 1, 0, RewardConfig())
    return batch


def test_advantages_are_standardised_and_exactly_zero_in_a_tie():
    assert advantages([0, 1, 2]) == pytest.approx([-1, 0, 1], abs=1e-5)
    assert not advantages([0.1] * 3).any()  # whose mean is not 0.1 in floating point
    assert not advantages([1.0]).any()


def test_the_weight_scales_the_policy_term_alone():
    batch = batch_of(episode(0.0, weight=0.5), episode(1.0), episode(2.0))
    assert [s.advantage for s in batch.samples] == pytest.approx([-0.5, 0, 1], abs=1e-5)
    assert [s.kl_scale for s in batch.samples] == [1, 1, 1]
    assert batch.policy_tokens == 9


def test_a_tool_failure_leaves_the_loss_and_the_baseline():
    batch = batch_of(episode(1.0), episode(1.0), episode(0.0, ending=Ending.TOOL_FAILED))
    assert [sample.advantage for sample in batch.samples] == [0, 0]
    assert batch.policy_tokens == 6


def test_a_dropped_void_episode_still_counts_in_the_baseline():
    config = replace(EXACT, drop_void_episodes=True)
    batch = batch_of(episode(0.0, void_turns=1), episode(1.0), episode(2.0), config=config)
    assert [sample.advantage for sample in batch.samples] == pytest.approx([0, 1], abs=1e-5)


def test_subsampling_tied_groups_keeps_the_denominator_and_the_mean_kl():
    groups = [Group([episode(1.0), episode(1.0)], 0.0)] * 4000
    config = GrpoConfig(questions_per_update=4000)
    [batch] = grpo_batches(groups, config, 1, 0, RewardConfig())
    assert batch.policy_tokens == 4000 * 6
    assert len(batch.samples) == pytest.approx(2000, rel=0.08)
    assert sum(sample.kl_scale for sample in batch.samples) == pytest.approx(8000, rel=0.08)
    assert not grpo_batches(groups, replace(config, kl_weight=0), 1, 0, RewardConfig())[0].samples


def test_updates_split_a_step_and_the_rate_warms_up():
    groups = [Group([episode(0.0), episode(1.0)], 0.0)] * 5
    config = GrpoConfig(questions_per_update=2, learning_rate=1.0, warmup_steps=4)
    assert [len(each.samples) for each in grpo_batches(groups, config, 1, 0, RewardConfig())] == [
        4,
        4,
        2,
    ]
    rates = [
        grpo_batches(groups, config, step, 0, RewardConfig())[0].learning_rate
        for step in (1, 2, 4, 9)
    ]
    assert rates == [0.25, 0.5, 1.0, 1.0]


samples = st.lists(
    st.lists(st.integers(0, 2), min_size=2, max_size=12).map(
        lambda ids: Sample(np.array(ids, np.int32), np.arange(1, len(ids)), np.zeros(len(ids) - 1))
    ),
    min_size=1,
    max_size=20,
)


@given(samples, st.integers(1, 5), st.integers(1, 40))
def test_a_plan_holds_each_sample_once_in_equally_many_passes(samples, ranks, budget):
    plan = plan_passes(samples, ranks, budget)
    passes = [each for share in plan for each in share]
    assert [len(share) for share in plan] == [len(plan[0])] * ranks
    planned = [id(sample) for each in passes for sample in each if sample is not FILLER]
    assert sorted(planned) == sorted(map(id, samples))
    assert all(len(each) == 1 or len(pack(each).tokens) <= budget for each in passes)


@given(samples)
def test_a_pack_has_one_row_for_each_distinct_prefix(samples):
    [[ordered]] = plan_passes(samples, ranks=1, budget=1000)
    packed = pack(ordered)
    prefixes = {tuple(s.tokens[: n + 1]) for s in samples for n in range(len(s.tokens))}
    assert len(packed.tokens) == len(prefixes)

    seen_by_row = {}
    for path in np.split(packed.key_rows, np.cumsum(packed.key_lengths)[:-1]):
        assert packed.positions[path].tolist() == list(range(len(path)))
        seen_by_row |= {row: packed.tokens[path[: n + 1]].tolist() for n, row in enumerate(path)}
    contexts = [s.tokens[:position].tolist() for s in ordered for position in s.positions]
    assert [seen_by_row[row] for row in packed.source_rows] == contexts
