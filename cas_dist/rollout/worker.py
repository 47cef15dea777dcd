"""A rollout worker as a Ray actor: one engine, and the episodes that run on it."""

import asyncio
from collections.abc import Callable
from typing import Any

from cas_dist.agent import Agent
from cas_dist.calibration.labels import Labeller
from cas_dist.codec import Codec
from cas_dist.config import Config
from cas_dist.data.records import Passage, Question
from cas_dist.demonstrations import demonstrate
from cas_dist.episode import Episode, Group, Sampling
from cas_dist.grading import Grader
from cas_dist.heap import trim_heap_at_times
from cas_dist.proof import Proof
from cas_dist.protocol import make_protocol
from cas_dist.starting import permanent_objects
from cas_dist.tools.choice import make_tool


class RolloutWorker:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._places = asyncio.Semaphore(config.cluster.episodes_per_engine)

    async def start(self, cache_bytes: Callable[[float], int]) -> None:
        with permanent_objects():
            self._load(cache_bytes)

    def _load(self, cache_bytes: Callable[[float], int]) -> None:
        from transformers import AutoTokenizer

        from cas_dist.rollout.engine import Engine

        config, protocol = self._config, make_protocol(self._config)
        tokenizer = AutoTokenizer.from_pretrained(config.model)
        codec = Codec(tokenizer, config.protocol.result_as_turn, config.protocol.thinking)
        self._agent = Agent(protocol, codec, config.agent, Grader(config.reward))
        self._labeller = Labeller(config)
        self._engine = Engine(
            config.model, config.agent.max_tokens, protocol.stops, config.cluster, cache_bytes
        )

    async def connect(self, retrieval: Any) -> None:
        self._tool = make_tool(self._config, retrieval.search.remote if retrieval else None)

    async def roll_out(self, question: Question, sampling: Sampling) -> Group:
        runs = (self._episode(question, sampling, sample) for sample in range(sampling.group_size))
        episodes = await asyncio.gather(*runs)
        await asyncio.gather(*map(self._labeller.label, episodes))
        return Group(episodes, sampling.threshold)

    async def demonstrate(self, question: Question, gold: list[Passage]) -> Episode | None:
        return await demonstrate(self._agent, question, gold, self._tool, self._config)

    async def sleep(self) -> None:
        await self._engine.sleep()

    async def pause(self) -> None:
        await self._engine.pause()

    async def transfer(self, method: str, *arguments: Any) -> None:
        await self._engine.transfer(method, *arguments)

    async def resume(self, proof: Proof) -> float:
        trim_heap_at_times(proof.version)
        return await self._engine.resume(proof)

    async def _episode(self, question: Question, sampling: Sampling, sample: int) -> Episode:
        async with self._places:
            return await self._agent.run(
                question, self._engine.sample, self._tool, sampling, sample
            )
