"""One GRPO update, ours beside TRL's, on one GPU with random weights shaped like Qwen2.5-3B.

Both sides get the same generated episodes, bf16, ZeRO-2 with fp32 master weights and
accumulation, fused AdamW and the KL term. Each setting runs in a process of its own.
"""

import argparse
import json
import os
import statistics
import tempfile
import time
from dataclasses import replace

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models

from benchmarks.measuring import in_own_process
from benchmarks.training.peer import as_rollouts
from cas_dist.config import GrpoConfig, LearnerConfig, RewardConfig
from cas_dist.data.records import Question
from cas_dist.episode import Ending, Episode, Group, Turn, episodes_of
from cas_dist.learner.batches import grpo_batches
from cas_dist.learner.packing import pack, plan_passes
from cas_dist.shape import ModelShape

QWEN_3B = {
    "vocab_size": 151936,
    "hidden_size": 2048,
    "intermediate_size": 11008,
    "num_hidden_layers": 36,
    "num_attention_heads": 16,
    "num_key_value_heads": 2,
    "tie_word_embeddings": True,
}
GRPO = GrpoConfig(warmup_steps=0)
UPDATES = 4  # the first is a warm-up and is not counted


def search_shaped_groups(count):
    """Siblings share only their prompt. They search one to three times; every third group ties."""
    rng = np.random.default_rng(0)

    def tokens(low, high):
        return rng.integers(10, 50_000, rng.integers(low, high), dtype=np.int32)

    def episode(prompt, reward):
        made = Episode(Question("q", "?", ("a",)), prompt, ending=Ending.ANSWERED, reward=reward)
        for turn in range(rng.integers(2, 5)):
            if turn:
                made.append_context(tokens(350, 500))
            written = tokens(30, 120)
            made.append_turn(Turn(written, np.full(len(written), -12, np.float32), 0))
        return made

    prompts = [tokens(150, 180) for _ in range(count)]
    return [
        Group([episode(prompt, float(n % 3 and g % 2)) for g in range(GRPO.group_size)], 1.0)
        for n, prompt in enumerate(prompts)
    ]


def save_model(folder):
    with torch.device("cuda"):
        model = transformers.Qwen2ForCausalLM(transformers.Qwen2Config(**QWEN_3B))
    model.bfloat16().save_pretrained(folder)


def now():
    torch.cuda.synchronize()
    return time.perf_counter()


def time_ours(folder, groups, micro_batch_tokens, tied_keep_rate):
    from cas_dist.learner.engine import Learner

    config = LearnerConfig(micro_batch_tokens=micro_batch_tokens)
    grpo = replace(GRPO, tied_keep_rate=tied_keep_rate)
    learner = Learner(folder, torch.bfloat16, config, max_tokens=3200, with_reference=True)
    seconds, flops = [], []
    for step in range(1, UPDATES + 1):
        began = now()
        [batch] = grpo_batches(groups, grpo, step, step, RewardConfig())
        [update] = learner.reinforce([batch], grpo)
        seconds.append(now() - began)
        flops.append(useful_flops(batch))
        assert not update["skipped"]
    rate = round(sum(flops[1:]) / sum(seconds[1:]) / 1e12)
    return seconds, {"recomputed_layers": learner.recomputed_layers, "tflops_per_s": rate}


def useful_flops(batch):
    """Of the weights' products, forward, backward and in the reference. Recomputing is left out."""
    shape, [[samples]] = ModelShape.of(QWEN_3B), plan_passes(batch.samples, 1, 10**9)
    packed, head = pack(samples), shape.vocabulary * shape.hidden
    return 8 * ((shape.parameters - head) * len(packed.tokens) + head * len(packed.targets))


def time_trl(folder, groups, micro_batch, checkpointing):
    from datasets import Dataset
    from trl import GRPOConfig, GRPOTrainer

    episodes, marks = episodes_of(groups), []
    recorded = as_rollouts(episodes)

    class Clock(transformers.TrainerCallback):
        def on_step_begin(self, *_, **__):
            marks.append(now())

        on_step_end = on_step_begin

    words = Tokenizer(models.WordLevel({"pad": 0, "end": 1}, unk_token="pad"))
    settings = GRPOConfig(
        output_dir=f"{folder}/trl",
        per_device_train_batch_size=micro_batch,
        gradient_accumulation_steps=len(episodes) // micro_batch,
        gradient_checkpointing=checkpointing,
        num_generations=GRPO.group_size,
        max_completion_length=3000,
        max_steps=UPDATES,
        beta=GRPO.kl_weight,
        bf16=True,
        model_init_kwargs={"dtype": "bfloat16"},
        deepspeed={
            "train_micro_batch_size_per_gpu": "auto",
            "gradient_accumulation_steps": "auto",
            "gradient_clipping": "auto",
            "bf16": {"enabled": True},
            "data_types": {"grad_accum_dtype": "fp32"},
            "zero_optimization": {"stage": 2},
        },
        optim="adamw_torch_fused",
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    GRPOTrainer(
        folder,
        lambda reward, **_: reward,
        settings,
        Dataset.from_dict({"prompt": ["?"] * len(groups) * UPDATES}),
        processing_class=transformers.PreTrainedTokenizerFast(
            tokenizer_object=words, pad_token="pad", eos_token="end"
        ),
        rollout_func=lambda prompts, trainer: dict(recorded),
        callbacks=[Clock()],
    ).train()
    return np.diff(marks)[::2].tolist(), {}


def measure(side, folder, group_count, setting):
    from cas_dist.learner.engine import join_ranks

    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", TRL_EXPERIMENTAL_SILENCE="1")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
    join_ranks(f"file://{folder}/rendezvous-{os.getpid()}", 0, 1, "cuda")
    try:
        (_, *seconds), notes = side(folder, search_shaped_groups(group_count), **setting)
    except torch.OutOfMemoryError:
        return {"out_of_memory": True}
    return {
        "median_s": round(statistics.median(seconds), 2),
        "range_s": [round(min(seconds), 2), round(max(seconds), 2)],
        "peak_gib": round(torch.cuda.max_memory_allocated() / 2**30, 1),
        **notes,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", type=int, default=24)
    count = parser.parse_args().groups
    tokens = sum(len(episode.tokens) for episode in episodes_of(search_shaped_groups(count)))
    print(f"{torch.cuda.get_device_name()}: {count * GRPO.group_size} episodes, {tokens} tokens")
    settings = [
        (time_ours, {"micro_batch_tokens": 8192, "tied_keep_rate": 1.0}),
        (time_trl, {"micro_batch": 8, "checkpointing": True}),
        (time_ours, {"micro_batch_tokens": 8192, "tied_keep_rate": GRPO.tied_keep_rate}),
        (time_trl, {"micro_batch": 1, "checkpointing": False}),
        (time_trl, {"micro_batch": 2, "checkpointing": False}),
    ]
    with tempfile.TemporaryDirectory() as folder:
        in_own_process(save_model, folder)
        for side, setting in settings:
            result = in_own_process(measure, side, folder, count, setting)
            print(json.dumps({"side": side.__name__, **setting, **result}), flush=True)


if __name__ == "__main__":
    main()
