"""vLLM alone, on the requests that our last turn made: no Ray, retrieval or agent."""

import os
import pickle
from collections import defaultdict

from benchmarks.measuring import process_age, seconds
from cas_dist.hashing import derive_seed


def measure(folder):
    os.environ["VLLM_LOGGING_LEVEL"] = "ERROR"
    from vllm import LLM, SamplingParams

    from cas_dist.hardware import compute_dtype
    from cas_dist.rollout.engine import CPU_SETTINGS

    workload = pickle.loads((folder / "workload").read_bytes())
    config = workload.config
    llm = LLM(
        workload.policy,
        dtype=compute_dtype(config.cluster),
        max_model_len=config.agent.max_tokens,
        distributed_executor_backend="uni",
        logprobs_mode="processed_logprobs",
        use_tqdm_on_load=False,
        **CPU_SETTINGS,
    )
    start = process_age()
    llm.generate("A warm-up", use_tqdm=False)

    def replay(sampling, groups):
        waves = defaultdict(list)
        for group in groups:
            for sample, episode in enumerate(group.episodes):
                for number, (begin, turn) in enumerate(episode.turns.items()):
                    parameters = SamplingParams(
                        temperature=sampling.temperature,
                        seed=derive_seed(sampling.seed, episode.question.id, sample, number),
                        max_tokens=len(turn.tokens),
                        ignore_eos=True,
                        logprobs=0,
                    )
                    prompt = {"prompt_token_ids": episode.tokens[:begin].tolist()}
                    waves[number].append((prompt, parameters))
        llm.reset_prefix_cache()
        for wave in waves.values():
            llm.generate(*map(list, zip(*wave, strict=True)), use_tqdm=False)

    sampled = pickle.loads((folder / "sampled").read_bytes())
    return {"rollout": [seconds(replay, *each) for each in sampled], "start": [start]}
