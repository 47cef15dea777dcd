"""The checks. Each returns what it saw, or raises."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import ray

from cas_dist.cluster.actors import start_shards
from cas_dist.cluster.connection import ray_session
from cas_dist.cluster.crew import start_crew
from cas_dist.cluster.placement import nodes, on_node, reserve
from cas_dist.cluster.waiting import Waiter
from cas_dist.config import AgentConfig, Config, PythonConfig
from cas_dist.config.loading import required
from cas_dist.data.records import Question
from cas_dist.doctor.samples import save_index, save_model
from cas_dist.episode import Sampling, episodes_of
from cas_dist.errors import RunError
from cas_dist.learner.batches import imitation_batches
from cas_dist.retrieval.shard import merge_hits
from cas_dist.tools.sandbox import Sandbox

DEADLINE_S = 300


@dataclass(frozen=True)
class Check:
    name: str
    run: Callable[[], str]
    needed: bool = True  # by these settings
    blocks: bool = True  # the later checks, when it fails


class Doctor:
    def __init__(self, config: Config, folder: Path, cleanup: ExitStack) -> None:
        self._asked, self._folder, self._cleanup = config, folder, cleanup
        self._config = replace(
            config,
            model=str(folder / "model"),
            index=str(folder / "index"),
            agent=AgentConfig(max_turns=2, max_tokens=2048, turn_tokens=8),
            cluster=replace(config.cluster, timeout_s=min(config.cluster.timeout_s, DEADLINE_S)),
            retrieval=replace(config.retrieval, factory="Flat", search_parameters=""),
        )
        self._wait = Waiter("an actor", self._config.cluster.timeout_s)

    def checks(self) -> list[Check]:
        return [
            Check("Placement", self._place),
            Check("Shared storage", self._share),
            Check("FAISS", self._search, self._asked.searches_index, blocks=False),
            Check("Sandbox", self._isolate, self._asked.tool.name == "python", blocks=False),
            Check("Weight sync", self._start),
            Check("Update, then sync", self._update),
            Check("Save and load", self._reload),
        ]

    def _place(self) -> str:
        save_model(required(self._config, "model"))
        self._index = save_index(required(self._config, "index"))
        self._cleanup.enter_context(ray_session(self._config.cluster))
        self._placement = self._cleanup.enter_context(reserve(self._config, trains=True))
        plan = self._placement.plan
        return f"nodes: {len(nodes())}, engines: {len(plan.engines)}, ranks: {len(plan.ranks)}"

    def _share(self) -> str:
        folders = [Path(each) for each in (self._asked.cache, self._asked.run) if each]
        self._placement.require_shared(folders)
        return f"every node sees {' and '.join(map(str, folders))}"

    def _search(self) -> str:
        queries, shards = (
            np.array(self._index.vectors[::50]),
            start_shards(self._config, self._placement),
        )
        hits = self._wait(
            [shard.search.remote(queries, 1) for shard in shards.values()], "searching"
        )
        if merge_hits(hits, 1).rows[:, 0].tolist() != list(range(0, len(self._index.vectors), 50)):
            raise RunError("a vector is not its own nearest neighbour")
        return f"shards on {self._config.retrieval.device}: {len(shards)}"

    def _isolate(self) -> str:
        trial = ray.remote(_try_sandbox)
        trials = [trial.options(**on_node(id)).remote(self._config.python) for id in nodes()]
        self._wait(trials, "trying the sandbox")
        return "a program runs in isolation on every node"

    def _start(self) -> str:
        config = replace(self._config, tool=replace(self._config.tool, name="none"))
        self._crew = start_crew(config, self._placement)
        self._crew.load(config.model)
        gap = self._crew.sync(version=0)
        return f"{config.cluster.transfer}; checksums agree, log-probabilities within {gap:.1g}"

    def _update(self) -> str:
        rollouts, before = self._crew.rollouts, self._checksum()
        asked = [Question(str(n), f"What is {n}?", ("",)) for n in range(len(rollouts.workers))]
        episodes = episodes_of(rollouts.collect(rollouts.submit(asked, Sampling(0, 1.0, 1.0, 2))))
        rollouts.sleep()
        self._crew.learners.imitate(imitation_batches(episodes, len(episodes), 1e-3)[0])
        if self._checksum() == before:
            raise RunError("an update left the weights as they were")
        slept = self._config.cluster.shares_gpus
        return "the engines " + ("slept and woke" if slept else "never sleep in this layout")

    def _reload(self) -> str:
        learners, trained = self._crew.learners, self._checksum()
        learners.save(export := self._folder / "export")
        learners.save_state(self._folder)
        self._crew.load(str(export))
        exported = self._checksum()
        self._crew.load(self._config.model)
        learners.restore_state(self._folder)
        if not trained == exported == self._checksum():
            raise RunError("the weights that were read back differ from those that were saved")
        return "a checkpoint and an export both give back the trained weights"

    def _checksum(self) -> int:
        """Of the learner's weights, after the engines have proved that they hold them."""
        self._crew.sync(version=0)
        return self._crew.rollouts.proof.checksum


def _try_sandbox(limits: PythonConfig) -> None:
    Sandbox(limits)
