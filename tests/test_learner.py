"""The learner on real DeepSpeed, on a GPU where there is one."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import models, reference
from support import ranks as rank

from cas_dist.config import GrpoConfig, RewardConfig
from cas_dist.episode import episodes_of
from cas_dist.errors import RunError
from cas_dist.learner.batches import Batch, Sample, grpo_batches, imitation_batches

EXACT = GrpoConfig(tied_keep_rate=1.0, kl_weight=0.1, temperature=0.7, warmup_steps=0)
LAYOUTS = pytest.mark.parametrize(("count", "stage"), [(1, 2), (1, 3), (2, 2), (2, 3)])


@pytest.fixture(scope="module")
def other_model(tmp_path_factory, tokenizer):
    return models.save_model(tmp_path_factory.mktemp("other"), tokenizer, seed=1, spread=0.02)


@pytest.fixture(scope="module")
def groups(tiny_model):
    made = reference.random_groups(tiny_model, 5, 4, EXACT.temperature, noise=0.7)
    for episode in made[0].episodes:
        episode.reward = 0.2
    return made


def samples_of(groups):
    return [Sample.of(episode) for episode in episodes_of(groups)]


def gradient(learner, other_model, groups, grpo=EXACT):
    learner.each(rank.use_reference, other_model)
    learner.each(rank.reinforce, grpo_batches(groups, grpo, 1, 0, RewardConfig()), grpo)
    return learner.first(rank.first_gradient)


@LAYOUTS
@pytest.mark.parametrize("tokens", [1, 150, 4096])
def test_gradient_is_that_of_a_plain_loop(
    ranks, tiny_model, other_model, groups, count, stage, tokens
):
    learner = ranks(count).load(
        tiny_model,
        reference=True,
        zero_stage=stage,
        micro_batch_tokens=tokens,
        output_chunk_tokens=16,
        gradient_checkpointing=tokens == 150,
    )
    expected = reference.grpo_gradient(tiny_model, other_model, groups, EXACT)
    assert reference.relative_error(gradient(learner, other_model, groups), expected) < 1e-4


@pytest.mark.parametrize("stage", [2, 3])
def test_bf16_gradient_with_recomputed_logprobs(ranks, tiny_model, other_model, groups, stage):
    grpo = replace(EXACT, recompute_logprobs=True, kl_weight=1e-4)
    learner = ranks(1).load(tiny_model, torch.bfloat16, reference=True, zero_stage=stage)
    expected = reference.grpo_gradient(tiny_model, other_model, groups, grpo)
    assert reference.relative_error(gradient(learner, other_model, groups, grpo), expected) < 0.06


@pytest.mark.parametrize(
    ("count", "stage", "offload"),
    [(1, 2, 0), (1, 3, 0), (2, 2, 0), (2, 3, 0), (1, 2, 1), (1, 3, 1)],
)
def test_hundreds_of_bf16_micro_batches_add_up_in_fp32(ranks, tiny_model, count, stage, offload):
    """Summed in bf16, equal gradients stop adding up at 256 of them."""
    sample = Sample(np.arange(5, 9, dtype=np.int32), np.array([2, 3]), np.zeros(2, np.float32))
    gradients = []
    for copies in (count, 400 * count):
        learner = ranks(count).load(
            tiny_model, torch.bfloat16, zero_stage=stage, micro_batch_tokens=1, offload=offload
        )
        # One denominator, so that every pass has the very same gradient.
        learner.each(rank.imitate, Batch([sample] * copies, 2, learning_rate=1e-6))
        gradients.append({k: v / copies for k, v in learner.first(rank.first_gradient).items()})
    assert reference.relative_error(*gradients) < 1e-4


def test_master_weights_keep_updates_too_small_for_bf16(ranks, tiny_model, groups):
    learner = ranks(1).load(tiny_model, torch.bfloat16, weight_decay=0)
    [batch] = imitation_batches(groups[0].episodes, 4, 2e-4)
    for _ in range(40):
        learner.each(rank.imitate, batch)
    # A norm's weights start at 1, where bf16 has steps of 0.004 and more.
    assert (learner.first(rank.weights)["model.norm.weight"] != 1).mean() > 0.5


@pytest.mark.parametrize("stage", [2, 3])
@pytest.mark.parametrize("episodes", [1, 3, 7])
def test_any_batch_size_works_on_two_ranks(ranks, tiny_model, groups, stage, episodes):
    chosen = episodes_of(groups)[:episodes]
    learner = ranks(2).load(tiny_model, zero_stage=stage, micro_batch_tokens=60)
    metrics = learner.each(rank.imitate, imitation_batches(chosen, episodes, 1e-3)[0])

    model = reference.load(tiny_model)
    scores = [reference.logprobs(model, each.tokens, each.policy_positions) for each in chosen]
    loss = -torch.cat(scores).mean()
    loss.backward()
    expected = {name: parameter.grad.numpy() for name, parameter in model.named_parameters()}
    assert reference.relative_error(learner.first(rank.first_gradient), expected) < 1e-4
    assert [each["loss"] for each in metrics] == pytest.approx([loss.item()] * 2, rel=1e-5)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.15)])
@pytest.mark.parametrize("kind", ["llama", "qwen2", "qwen3"])
def test_packed_episodes_score_as_they_do_alone(
    ranks, tokenizer, groups, tmp_path, kind, dtype, tolerance
):
    folder = models.save_model(tmp_path, tokenizer, kind, tied=kind != "qwen3")
    samples, model = samples_of(groups), reference.load(folder)
    alone = torch.cat([reference.logprobs(model, s.tokens, s.positions) for s in samples])
    packed = ranks(1).load(folder, dtype).first(rank.logprobs, samples)
    np.testing.assert_allclose(packed, alone.detach(), atol=tolerance)


@LAYOUTS
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_nan_is_skipped_by_all_ranks_and_repeated_ones_stop_the_run(
    ranks, tiny_model, groups, count, stage, dtype
):
    learner = ranks(count).load(tiny_model, dtype, zero_stage=stage, max_skipped_updates=2)
    [good] = grpo_batches(groups, replace(EXACT, learning_rate=1e-2), 1, 0, RewardConfig())
    bad = replace(good, samples=[*good.samples[1:], replace(good.samples[0], advantage=np.nan)])
    before = learner.first(rank.weights)

    assert all(update["skipped"] for [update] in learner.each(rank.reinforce, [bad], EXACT))
    assert reference.relative_error(learner.first(rank.weights), before) == 0

    assert not any(update["skipped"] for [update] in learner.each(rank.reinforce, [good], EXACT))
    assert 0 < reference.relative_error(learner.first(rank.weights), before) < 1

    with pytest.raises(RunError, match="not finite in 2 updates"):
        learner.each(rank.reinforce, [bad, bad], EXACT)


@pytest.mark.parametrize(("count", "stage", "tied"), [(1, 2, False), (1, 3, True), (2, 3, True)])
def test_a_fresh_process_reproduces_the_saved_model(
    ranks, tokenizer, groups, tmp_path, count, stage, tied
):
    start = models.save_model(tmp_path / "start", tokenizer, tied=tied)
    learner = ranks(count).load(start, zero_stage=stage)
    sample = samples_of(groups)[0]
    untrained = learner.first(rank.logprobs, [sample])
    learner.each(rank.imitate, imitation_batches(groups[0].episodes, 4, 1e-3)[0])
    learner.each(rank.save, tmp_path / "saved")

    script = f"""
import torch, transformers
model = transformers.AutoModelForCausalLM.from_pretrained({str(tmp_path / "saved")!r})
assert (model.lm_head.weight is model.model.embed_tokens.weight) == {tied}
tokens, at = torch.tensor({sample.tokens.tolist()}), torch.tensor({sample.positions.tolist()})
print(*model(tokens[None]).logits[0].log_softmax(-1)[at - 1, tokens[at]].tolist())
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    trained = learner.first(rank.logprobs, [sample])
    np.testing.assert_allclose(np.array(printed.split(), float), trained, atol=1e-4)
    assert (trained - untrained).mean() > 0.5


def test_layers_are_recomputed_only_when_memory_is_short(ranks, tiny_model):
    assert ranks(1).load(tiny_model).first(rank.recomputed_layers) == 0
    assert ranks(1).load(tiny_model, micro_batch_tokens=10**9).first(rank.recomputed_layers) == 2


@LAYOUTS
def test_an_offloaded_optimiser_gets_the_same_gradient(
    ranks, tiny_model, other_model, groups, count, stage
):
    settings = {"zero_stage": stage, "offload": True, "micro_batch_tokens": 150}
    learner = ranks(count).load(tiny_model, reference=True, **settings)
    expected = reference.grpo_gradient(tiny_model, other_model, groups, EXACT)
    assert reference.relative_error(gradient(learner, other_model, groups), expected) < 1e-4


@LAYOUTS
def test_an_adapters_reference_is_its_base_and_its_export_is_merged(
    ranks, tiny_model, groups, tmp_path, count, stage
):
    pytest.importorskip("peft")
    settings = {"zero_stage": stage, "lora_rank": 4, "gradient_checkpointing": True}
    learner = ranks(count).load(tiny_model, reference=True, **settings)
    for _ in range(2):
        learner.each(rank.imitate, imitation_batches(groups[0].episodes, 4, 3e-3)[0])
    learner.each(rank.save, tmp_path)

    samples = samples_of(groups)
    with torch.no_grad():
        base, merged = (
            torch.cat(
                [
                    reference.logprobs(model, s.tokens, s.positions, EXACT.temperature)
                    for s in samples
                ]
            )
            for model in map(reference.load, (tiny_model, tmp_path))
        )
    np.testing.assert_allclose(
        learner.first(rank.logprobs, samples, EXACT.temperature), merged, atol=2e-4
    )
    [update] = learner.first(
        rank.reinforce, grpo_batches(groups, EXACT, 1, 0, RewardConfig()), EXACT
    )
    difference = base - merged
    assert update["kl"] == pytest.approx(
        float((difference.exp() - difference - 1).mean()), rel=1e-3
    )
    assert update["kl"] > 0.01
