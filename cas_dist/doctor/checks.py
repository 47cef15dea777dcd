"""The checks. Each returns what it saw, or raises."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import ray

from cas_dist.cluster.actors import start_shards
from cas_dist.cluster.connection import ray_session
from cas_dist.cluster.learners import Learners
from cas_dist.cluster.placement import nodes, on_node, reserve
from cas_dist.cluster.rollouts import Rollouts
from cas_dist.cluster.waiting import Waiter
from cas_dist.config import AgentConfig, Config, PythonConfig
from cas_dist.config.loading import required
from cas_dist.data.records import Question
from cas_dist.doctor.samples import save_index, save_model
from cas_dist.episode import Sampling, episodes_of
from cas_dist.errors import RunError
from cas_dist.learner.batches import imitation_batches
from cas_dist.proof import Proof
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
        hits = self._wait([shard.search.remote(queries, 1) for shard in shards], "searching")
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
        self._rollouts = Rollouts(config, self._placement)
        self._learners = Learners(config, self._placement)
        self._rollouts.connect()
        gap = self._load(config.model)
        return f"{config.cluster.transfer}; checksums agree, log-probabilities within {gap:.1g}"

    def _update(self) -> str:
        asked = [
            Question(str(n), f"What is {n}?", ("",)) for n in range(len(self._rollouts.workers))
        ]
        groups = self._rollouts.collect(self._rollouts.submit(asked, Sampling(0, 1.0, 1.0, 2)))
        before = self._proof.checksum
        self._rollouts.sleep()
        episodes = episodes_of(groups)
        self._learners.imitate(imitation_batches(episodes, len(episodes), 1e-3)[0])
        self._learners.release()
        self._rollouts.sync(self._publish)
        if self._proof.checksum == before:
            raise RunError("an update left the weights as they were")
        slept = self._config.cluster.shares_gpus
        return "the engines " + ("slept and woke" if slept else "never sleep in this layout")

    def _reload(self) -> str:
        trained = self._proof.checksum
        self._learners.save(saved := self._folder / "saved")
        self._load(str(saved))
        if self._proof.checksum != trained:
            raise RunError("the saved model differs from the trained one")
        return "every rank reads back the weights that were saved"

    def _load(self, model: str) -> float:
        self._rollouts.sleep()
        self._learners.load(model, with_reference=True)
        self._learners.connect(self._rollouts.workers)
        return self._rollouts.sync(self._publish)

    def _publish(self) -> Proof:
        self._proof: Proof = self._learners.publish(version=0)
        return self._proof


def _try_sandbox(limits: PythonConfig) -> None:
    Sandbox(limits)
