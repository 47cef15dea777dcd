"""TRL's side. It has our agent loop and retriever in its own process, and our engine settings.

Its weights and Adam's state are fp32 under autocast, as our master weights are.
"""

import asyncio
import os
import pickle
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.measuring import peak_gb
from cas_dist.agent import Agent
from cas_dist.codec import Codec
from cas_dist.episode import Sampling, Turn, episodes_of
from cas_dist.grading import Grader
from cas_dist.protocol import make_protocol


class Setting(NamedTuple):
    micro_batch: int
    checkpointing: bool


def try_setting(folder, setting):
    """Seconds for the recorded batch."""
    return train(folder, setting, steps=[])["learner"][0]


def measure(folder, steps, setting):
    return train(folder, setting, steps)


def as_rollouts(episodes):
    """What `rollout_func` returns."""
    columns = {"prompt_ids": [], "completion_ids": [], "logprobs": [], "env_mask": []}
    for episode in episodes:
        written = episode.policy_positions
        mask, logprobs = np.zeros(written[-1] + 1, int), np.zeros(written[-1] + 1)
        mask[written], logprobs[written] = 1, episode.policy_logprobs
        columns["prompt_ids"].append(episode.tokens[: written[0]].tolist())
        columns["completion_ids"].append(episode.tokens[written[0] : len(mask)].tolist())
        columns["logprobs"].append(logprobs[written[0] :].tolist())
        columns["env_mask"].append(mask[written[0] :].tolist())
    return columns | {"reward": [episode.reward for episode in episodes]}


def train(folder, setting, steps):
    """A warm-up without a gradient, the recorded batch, and then the whole steps."""
    os.environ.update(
        TRL_EXPERIMENTAL_SILENCE="1", VLLM_LOGGING_LEVEL="ERROR", MASTER_ADDR="127.0.0.1"
    )
    del os.environ["LOCAL_RANK"]  # or it would wait for other ranks
    import torch
    import transformers
    from datasets import Dataset
    from trl import GRPOConfig, GRPOTrainer
    from trl.generation import vllm_generation

    from cas_dist.hardware import compute_dtype
    from cas_dist.rollout.engine import CPU_SETTINGS

    workload = pickle.loads((folder / "workload").read_bytes())
    config, grpo, recorded = workload.config, workload.config.grpo, episodes_of(workload.groups)
    dtype, began, sampled, ended, tokens = compute_dtype(config.cluster), [], [], [], []
    engine = CPU_SETTINGS | {"enable_chunked_prefill": True, "use_tqdm_on_load": False}
    vllm_generation.LLM = partial(vllm_generation.LLM, dtype=dtype, **engine)

    def roll_out(prompts, trainer):
        if (number := trainer.state.global_step) == 0:
            short = Turn(recorded[0].tokens[:4], np.zeros(4, np.float32), 0)
            episodes = [replace(recorded[0], turns={4: short})] * len(recorded)
        elif number == 1:
            episodes = recorded
        else:
            episodes = player.play(workload.batches[steps[number - 2]])
            tokens.append(float(np.mean([len(each.tokens) for each in episodes])))
        sampled.append(time.perf_counter())
        return as_rollouts(episodes)

    class Clock(transformers.TrainerCallback):
        def on_step_begin(self, *_, **__):
            began.append(time.perf_counter())

        def on_step_end(self, *_, model, optimizer, **__):
            ended.append(time.perf_counter())
            if len(ended) == 2:
                moments = {k: optimizer.state[x]["exp_avg"] for k, x in model.named_parameters()}
                torch.save(moments, folder / "gradient-peer")

    settings = GRPOConfig(
        output_dir=str(folder / "trl"),
        per_device_train_batch_size=setting.micro_batch,
        gradient_accumulation_steps=len(recorded) // setting.micro_batch,
        gradient_checkpointing=setting.checkpointing,
        num_generations=grpo.group_size,
        max_steps=2 + len(steps),
        learning_rate=grpo.learning_rate,
        lr_scheduler_type="constant",
        weight_decay=config.learner.weight_decay,
        max_grad_norm=config.learner.max_grad_norm,
        optim="adamw_torch_fused",
        beta=grpo.kl_weight,
        use_bias_correction_kl=False,
        use_cpu=True,
        bf16=dtype == torch.bfloat16,
        model_init_kwargs={"dtype": "float32"},
        use_vllm=bool(steps),
        vllm_mode="colocate",
        vllm_max_model_length=config.agent.max_tokens,
        vllm_importance_sampling_mode="token_truncate",  # as our ratio against the sampler is
        max_completion_length=config.agent.max_tokens,
        save_strategy="no",
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    trainer = GRPOTrainer(
        workload.policy,
        lambda reward, **_: reward,
        settings,
        Dataset.from_dict({"prompt": ["?"] * len(workload.groups) * settings.max_steps}),
        rollout_func=roll_out,
        callbacks=[Clock()],
    )
    if trainer.ref_model is not None:
        for parameter in trainer.ref_model.parameters():
            parameter.data = parameter.data.to(dtype)
    player = Player(config, trainer) if steps else None
    trainer.train()
    return {
        "learner": [ended[1] - sampled[1]],
        "step": np.subtract(ended, began)[2:].tolist(),
        "rollout_and_sync": np.subtract(sampled, began)[2:].tolist(),
        "episode_tokens": tokens,
        "peak_gb": [peak_gb()],
    }


class Player:
    """Each turn of all episodes is one call of `LLM.generate`, and one batch of searches."""

    def __init__(self, config, trainer):
        from cas_dist.retrieval.dense import local_service

        self.config, self.llm = config, trainer.vllm_generation.llm
        codec = Codec(trainer.processing_class, config.protocol.result_as_turn)
        self.agent = Agent(make_protocol(config), codec, config.agent, Grader(config.reward))
        self.service = local_service(Path(config.index), config.retrieval)
        self.loop = asyncio.Runner()

    def play(self, questions):
        return self.loop.run(self._play(questions))

    async def _play(self, questions):
        grpo, asked = self.config.grpo, []
        sampling = Sampling(0, grpo.temperature, threshold=1.0)

        async def policy(context, limit, temperature, seed):
            asked.append((context, limit, future := asyncio.Future()))
            return await future

        runs = [
            asyncio.create_task(self.agent.run(each, policy, self.service.search, sampling, number))
            for each in questions
            for number in range(grpo.group_size)
        ]
        while running := sum(not run.done() for run in runs):
            if len(asked) == running:
                self._generate(asked)
                asked.clear()
            await asyncio.sleep(0.002)
        return [run.result() for run in runs]

    def _generate(self, asked):
        from vllm import SamplingParams

        options = {"stop": self.agent.protocol.stops, "temperature": self.config.grpo.temperature}
        outputs = self.llm.generate(
            [{"prompt_token_ids": context.tolist()} for context, _, _ in asked],
            [SamplingParams(max_tokens=limit, logprobs=0, **options) for _, limit, _ in asked],
            use_tqdm=False,
        )
        for (_, _, future), output in zip(asked, outputs, strict=True):
            [made] = output.outputs
            chosen = [
                each[id].logprob for id, each in zip(made.token_ids, made.logprobs, strict=True)
            ]
            future.set_result(Turn(np.int32(made.token_ids), np.float32(chosen), 0))
