"""A vLLM engine in this process, which takes token ids and new weights."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from typing import Any, TypeVar

import numpy as np
import torch
from vllm import EngineArgs, LLMEngine, RequestOutput, SamplingParams
from vllm.config import WeightTransferConfig
from vllm.inputs import TokensPrompt
from vllm.platforms import current_platform
from vllm.sampling_params import RequestOutputKind

from cas_dist.codec import Tokens
from cas_dist.config import ClusterConfig
from cas_dist.episode import Turn
from cas_dist.errors import ActorLost, RunError
from cas_dist.hardware import compute_dtype
from cas_dist.proof import Proof
from cas_dist.rollout.receiving import EXTENSION, total_checksum

# The mean log-probability gap to the learner that rounding alone stays well below.
GAP_TOLERANCE = {torch.float32: 0.02, torch.bfloat16: 0.3}

CPU_SETTINGS: dict[str, Any] = {
    "enforce_eager": True,
    "block_size": 32,  # the default of 128 would leave most of a turn out of the prefix cache
    "enable_chunked_prefill": False,  # on a CPU it crashes when a request has a seed
}

Result = TypeVar("Result")
Arrival = tuple[str, TokensPrompt, SamplingParams, int]  # the last is its priority


class Engine:
    """Requests join the running batch as they come, and each returns as soon as it is done."""

    def __init__(
        self,
        model: str,
        max_tokens: int,
        stops: list[str],
        cluster: ClusterConfig,
        cache_bytes: Callable[[float], int] | None = None,
    ) -> None:
        """`cache_bytes` gives the key-value cache's share of a GPU with so much memory."""
        self._dtype = compute_dtype(cluster)
        arguments = EngineArgs(
            model=model,
            dtype="bfloat16" if self._dtype == torch.bfloat16 else "float32",
            max_model_len=max_tokens,
            enable_prefix_caching=True,
            generation_config="vllm",  # not the model's own top-p and penalties
            logprobs_mode="processed_logprobs",  # after the temperature
            scheduling_policy="priority",  # a sync's probe must not queue behind the episodes
            tensor_parallel_size=cluster.tensor_parallel,
            distributed_executor_backend="uni" if cluster.tensor_parallel == 1 else "mp",
            worker_extension_cls=EXTENSION,
            weight_transfer_config=WeightTransferConfig(backend=cluster.transfer),
            enable_sleep_mode=cluster.shares_gpus,
            use_tqdm_on_load=False,
            disable_log_stats=True,
            **(_gpu_settings(cache_bytes) if cluster.on_gpus else CPU_SETTINGS),
        )
        # vLLM is not thread-safe, and its steps must not block the episodes' event loop.
        self._thread = ThreadPoolExecutor(1)
        self._vllm = self._thread.submit(LLMEngine.from_engine_args, arguments).result()
        self._stops = stops
        self._ids = count()
        self._arrivals: list[Arrival] = []
        self._waiting: dict[str, asyncio.Future[RequestOutput]] = {}
        self._stepper: asyncio.Task[None] | None = None
        self._shares_gpus, self._asleep = cluster.shares_gpus, False
        self._unpaused = asyncio.Event()
        self._unpaused.set()
        self.version = 0

    async def sample(self, context: Tokens, limit: int, temperature: float, seed: int) -> Turn:
        version = self.version
        output = await self._request(
            context,
            max_tokens=limit,
            temperature=temperature,
            seed=seed,
            stop=self._stops,
            skip_special_tokens=False,  # a model's tags may be special tokens
            logprobs=0,
        )
        [completion] = output.outputs
        tokens = np.array(completion.token_ids, np.int32)
        return Turn(tokens, _chosen(tokens, completion.logprobs), version)

    async def sleep(self) -> None:
        """Give up the weights and the cache, for a learner on the same GPUs. A sync must follow."""
        if self._shares_gpus and not self._asleep:
            await self._call(self._vllm.sleep, 2)
            self._asleep = True

    async def pause(self) -> None:
        """Before a sync. Requests keep their tokens so far, and go on with the new weights."""
        self._unpaused.clear()
        if self._asleep:  # the cache waits, which leaves room for the transfer
            await self._call(self._vllm.wake_up, ["weights"])
        else:
            await self._call(self._vllm.sleep, 0, "keep")

    async def transfer(self, method: str, *arguments: Any) -> None:
        """One of the calls of vLLM's weight-transfer API."""
        await self._call(self._vllm.collective_rpc, method, None, arguments)

    async def resume(self, proof: Proof) -> float:
        """After a sync, prove that the weights are the learner's. Return the probe's gap."""
        await self._call(self._vllm.wake_up, ["kv_cache" if self._asleep else "scheduling"])
        self._asleep = False
        if not await self._call(self._vllm.reset_prefix_cache, True):
            raise RunError("an engine kept the prefix cache of its old weights")
        held = await self._call(self._vllm.collective_rpc, "held_checksums")
        self._unpaused.set()
        if total_checksum(held) != proof.checksum:
            raise RunError(f"an engine's checksum differs from that of weights {proof.version}")
        probed = await self._request(proof.probe, priority=-1, max_tokens=1, prompt_logprobs=0)
        logprobs = _chosen(proof.probe[1:], list(probed.prompt_logprobs or [])[1:])
        gap = np.abs(logprobs - proof.probe_logprobs).mean()
        if not gap <= GAP_TOLERANCE[self._dtype]:
            raise RunError(
                f"with weights {proof.version}, an engine's log-probabilities are {gap:.3f} "
                "from the learner's: the two do not compute the same model"
            )
        self.version = proof.version
        return float(gap)

    async def _request(self, context: Tokens, priority: int = 0, **options: Any) -> RequestOutput:
        parameters = SamplingParams(
            top_p=1.0,
            top_k=0,
            min_p=0.0,
            repetition_penalty=1.0,
            output_kind=RequestOutputKind.FINAL_ONLY,
            **options,
        )
        id = str(next(self._ids))
        self._arrivals.append(
            (id, TokensPrompt(prompt_token_ids=context.tolist()), parameters, priority)
        )
        self._waiting[id] = asyncio.get_running_loop().create_future()
        if self._stepper is None or self._stepper.done():
            self._stepper = asyncio.create_task(self._step_until_idle())
        return await self._waiting[id]

    async def _step_until_idle(self) -> None:
        try:
            while self._waiting:
                await self._unpaused.wait()
                arrivals, self._arrivals = self._arrivals, []
                for output in await self._call(self._step, arrivals):
                    self._waiting.pop(output.request_id).set_result(output)
        except Exception as error:
            logging.getLogger(__name__).exception("vLLM failed")
            while self._waiting:
                self._waiting.popitem()[1].set_exception(
                    ActorLost(f"vLLM failed while sampling: {error!r}")
                )

    def _step(self, arrivals: list[Arrival]) -> list[Any]:
        for id, prompt, parameters, priority in arrivals:
            self._vllm.add_request(id, prompt, parameters, priority=priority)
        return [output for output in self._vllm.step() if output.finished]

    async def _call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        return await asyncio.wrap_future(self._thread.submit(function, *arguments))


def _gpu_settings(cache_bytes: Callable[[float], int] | None) -> dict[str, Any]:
    """A fixed cache, since vLLM's own measurement would count its neighbours as they load."""
    if cache_bytes is None:
        return {}
    total = current_platform.get_device_total_memory()
    size = cache_bytes(total)
    return {"kv_cache_memory_bytes": size, "gpu_memory_utilization": size / total}


def _chosen(tokens: Tokens, logprobs: Any) -> Any:
    pairs = zip(tokens.tolist(), logprobs, strict=True)
    return np.array([choices[token].logprob for token, choices in pairs], np.float32)
