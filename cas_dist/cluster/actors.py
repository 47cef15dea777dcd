"""Starting the four kinds of actor."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import ray

from cas_dist.calibration.calibrator import Calibrator
from cas_dist.cluster.environment import process_environment
from cas_dist.config import ClusterConfig, Config
from cas_dist.config.loading import required
from cas_dist.errors import InputError
from cas_dist.learner.actor import LearnerRank
from cas_dist.retrieval.service import RetrievalService
from cas_dist.retrieval.shard import Shard
from cas_dist.retrieval.web import WebService
from cas_dist.rollout.worker import RolloutWorker

Actor = Any  # a Ray handle, whose methods are made at run time
MAX_CONCURRENT_CALLS = 10_000


def require_gpus(cluster: ClusterConfig, needed: int) -> None:
    present = int(ray.cluster_resources().get("GPU", 0))
    if cluster.device == "cuda" and present < needed:
        raise InputError(f"this needs {needed} GPUs, and the Ray cluster has {present}")


def start_workers(config: Config) -> list[Actor]:
    count = config.cluster.rollout_workers
    options = _options(config.cluster, count, gpu=True)
    return [
        _start(RolloutWorker, config, max_concurrency=MAX_CONCURRENT_CALLS, **options)
        for _ in range(count)
    ]


def start_ranks(config: Config) -> list[Actor]:
    count = config.cluster.learner_ranks
    options = _options(config.cluster, count, gpu=True)
    return [_start(LearnerRank, config, rank, **options) for rank in range(count)]


def start_shards(config: Config) -> list[Actor]:
    count, folder = config.retrieval.shards, required(config, "index")
    options = _options(config.cluster, count)
    return [_start(Shard, folder, number, count, **options) for number in range(count)]


def start_retrieval(config: Config, shards: Sequence[Actor]) -> Actor:
    searches = [partial(_search_shard, shard) for shard in shards]
    return _start(
        RetrievalService,
        required(config, "index"),
        searches,
        config.retrieval,
        max_concurrency=MAX_CONCURRENT_CALLS,
        **_options(config.cluster, sharers=2),  # it runs while the engines do
    )


def start_web(config: Config) -> Actor:
    options = _options(config.cluster, sharers=2)
    return _start(WebService, config, max_concurrency=MAX_CONCURRENT_CALLS, **options)


def start_calibrator(config: Config) -> Actor:
    return _start(Calibrator, config.aci, config.retrieval, config.seed, num_cpus=0)


def require_visible(folder: Path, actors: Sequence[Actor]) -> None:
    seen = ray.get([actor.__ray_call__.remote(lambda _: folder.is_dir()) for actor in actors])
    if not all(seen):
        raise InputError(f"{folder} must be on storage that every node of the cluster sees")


def _search_shard(shard: Actor, *arguments: Any) -> Any:
    return shard.search.remote(*arguments)


def _start(kind: type, *arguments: Any, **options: Any) -> Actor:
    return ray.remote(kind).options(**options).remote(*arguments)


def _options(cluster: ClusterConfig, sharers: int, gpu: bool = False) -> dict[str, Any]:
    """The phases take turns, so each kind of actor divides all of a node's cores among itself."""
    cores = [node["Resources"]["CPU"] for node in ray.nodes() if "CPU" in node["Resources"]]
    threads = max(1, int(min(cores, default=1)) // sharers)
    return {
        "num_cpus": 0,
        "num_gpus": int(gpu and cluster.device == "cuda"),
        "runtime_env": {"env_vars": process_environment(cluster, threads)},
    }
