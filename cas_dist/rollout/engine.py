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
from vllm.inputs import TokensPrompt
from vllm.sampling_params import RequestOutputKind

from cas_dist.codec import Tokens
from cas_dist.config import ClusterConfig
from cas_dist.episode import Turn
from cas_dist.errors import RunError
from cas_dist.hardware import compute_dtype
from cas_dist.weights import NamedWeights, WeightUpdate, checksum, checksum_sample

# The mean log-probability gap to the learner that rounding alone stays well below.
GAP_TOLERANCE = {torch.float32: 0.02, torch.bfloat16: 0.3}

CPU_SETTINGS: dict[str, Any] = {
    "enforce_eager": True,
    "block_size": 32,  # the default of 128 would leave most of a turn out of the prefix cache
    "enable_chunked_prefill": False,  # on a CPU it crashes when a request has a seed
}

Result = TypeVar("Result")


class Engine:
    """Requests join the running batch as they come, and each returns as soon as it is done."""

    def __init__(
        self, model: str, max_tokens: int, stops: list[str], cluster: ClusterConfig
    ) -> None:
        self._dtype = compute_dtype(cluster)
        arguments = EngineArgs(
            model=model,
            dtype="bfloat16" if self._dtype == torch.bfloat16 else "float32",
            max_model_len=max_tokens,
            enable_prefix_caching=True,
            generation_config="vllm",  # not the model's own top-p and penalties
            logprobs_mode="processed_logprobs",  # after the temperature
            distributed_executor_backend="uni",
            use_tqdm_on_load=False,
            disable_log_stats=True,
            **(CPU_SETTINGS if cluster.device == "cpu" else {}),
        )
        # vLLM is not thread-safe, and its steps must not block the episodes' event loop.
        self._thread = ThreadPoolExecutor(1)
        self._vllm = self._thread.submit(LLMEngine.from_engine_args, arguments).result()
        self._stops = stops
        self._ids = count()
        self._arrivals: list[tuple[str, TokensPrompt, SamplingParams]] = []
        self._waiting: dict[str, asyncio.Future[RequestOutput]] = {}
        self._stepper: asyncio.Task[None] | None = None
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

    async def load(self, update: WeightUpdate, weights: NamedWeights) -> float:
        """Take new weights and prove that they are the learner's. Return the probe's gap."""
        await self._call(self._reload, weights)
        [held] = await self._call(self._vllm.apply_model, _model_checksum)
        if held != update.checksum:
            raise RunError(f"an engine's checksum differs from that of weights {update.version}")
        probed = await self._request(update.probe, max_tokens=1, prompt_logprobs=0)
        logprobs = _chosen(update.probe[1:], list(probed.prompt_logprobs or [])[1:])
        gap = np.abs(logprobs - update.probe_logprobs).mean()
        if not gap <= GAP_TOLERANCE[self._dtype]:
            raise RunError(
                f"with weights {update.version}, an engine's log-probabilities are {gap:.3f} "
                "from the learner's: the two do not compute the same model"
            )
        self.version = update.version
        return float(gap)

    def _reload(self, weights: NamedWeights) -> None:
        self._vllm.collective_rpc("reload_weights", kwargs={"weights_iterator": weights})
        self._vllm.apply_model(_repack_output_layer)
        if not self._vllm.reset_prefix_cache():
            raise RunError("an engine kept the prefix cache of its old weights")

    async def _request(self, context: Tokens, **options: Any) -> RequestOutput:
        parameters = SamplingParams(
            top_p=1.0,
            top_k=0,
            min_p=0.0,
            repetition_penalty=1.0,
            output_kind=RequestOutputKind.FINAL_ONLY,
            **options,
        )
        id = str(next(self._ids))
        self._arrivals.append((id, TokensPrompt(prompt_token_ids=context.tolist()), parameters))
        self._waiting[id] = asyncio.get_running_loop().create_future()
        if self._stepper is None or self._stepper.done():
            self._stepper = asyncio.create_task(self._step_until_idle())
        return await self._waiting[id]

    async def _step_until_idle(self) -> None:
        try:
            while self._waiting:
                arrivals, self._arrivals = self._arrivals, []
                for output in await self._call(self._step, arrivals):
                    self._waiting.pop(output.request_id).set_result(output)
        except Exception as error:
            logging.getLogger(__name__).exception("vLLM failed")
            while self._waiting:
                self._waiting.popitem()[1].set_exception(RunError(f"vLLM failed: {error!r}"))

    def _step(self, arrivals: list[tuple[str, TokensPrompt, SamplingParams]]) -> list[Any]:
        for request in arrivals:
            self._vllm.add_request(*request)
        return [output for output in self._vllm.step() if output.finished]

    async def _call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        return await asyncio.wrap_future(self._thread.submit(function, *arguments))


def _chosen(tokens: Tokens, logprobs: Any) -> Any:
    pairs = zip(tokens.tolist(), logprobs, strict=True)
    return np.array([choices[token].logprob for token, choices in pairs], np.float32)


def _repack_output_layer(model: Any) -> None:
    """On a CPU, vLLM reloads a tied embedding but not the output layer's repacked copy of it."""
    if hasattr(model.lm_head, "cpu_linear"):
        model.lm_head.quant_method.process_weights_after_loading(model.lm_head)


@torch.no_grad()
def _model_checksum(model: torch.nn.Module) -> int:
    """Of the weights that the engine really computes with."""
    checksums = {}  # by parameter, so that a tied one counts once: as the output layer, met last
    for module in model.modules():
        for name, parameter in module.named_parameters(recurse=False):
            if name == "weight" and hasattr(module, "cpu_linear"):
                values = _read_repacked(module, parameter)
            else:
                values = checksum_sample(parameter)
            checksums[id(parameter)] = checksum(values)
    return sum(checksums.values())


def _read_repacked(layer: Any, weight: torch.Tensor) -> Any:
    """On a CPU only the kernel holds a matrix. One-hot inputs bring its columns back exactly."""
    inputs = weight.shape[1] if weight.ndim == 2 else layer.input_size_per_partition
    one_hot = checksum_sample(torch.eye(inputs, dtype=weight.dtype)).T.contiguous()
    return layer.cpu_linear(one_hot, weight, None)
