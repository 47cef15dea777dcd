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
from cas_dist.retrieval.dense import DenseService, replicas_of
from cas_dist.retrieval.encoder import Encoder
from cas_dist.retrieval.index import Index
from cas_dist.retrieval.remote import RemoteService
from cas_dist.retrieval.shard import Shard, require_room, shard_bytes
from cas_dist.retrieval.web import WebService
from cas_dist.rollout.worker import RolloutWorker

Actor = Any  # a Ray handle, whose methods are made at run time
MAX_CONCURRENT_CALLS = 10_000
GPU_SHARE = 0.25  # the query encoder's, beside a shard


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


def start_retrieval(config: Config, alone: bool = False) -> Actor:
    """The service behind the search tool, with all that it needs."""
    sharers = 1 if alone or config.cluster.device == "cuda" else 2  # with the engines
    options = _options(config.cluster, sharers) | {"max_concurrency": MAX_CONCURRENT_CALLS}
    if not config.searches_index:
        return _start(WebService if config.tool.name == "web" else RemoteService, config, **options)
    folder, retrieval = required(config, "index"), config.retrieval
    replicas = replicas_of([partial(_search_shard, s) for s in start_shards(config)], retrieval)
    options["num_gpus"] = GPU_SHARE * (retrieval.device == "cuda")
    return _start(DenseService, folder, replicas, retrieval, **options)


def start_shards(config: Config) -> list[Actor]:
    folder, retrieval = required(config, "index"), config.retrieval
    count, size = retrieval.shards * retrieval.replicas, shard_bytes(Index(folder), retrieval)
    options = _options(config.cluster, count)
    if on_gpu := retrieval.device == "cuda":
        options["num_gpus"] = 1 - GPU_SHARE
    else:
        require_room(size, count, [node.get("memory", 0) for node in _nodes()])
        options["memory"] = size
    return [
        _start(Shard, folder, n % retrieval.shards, retrieval, 0 if on_gpu else None, **options)
        for n in range(count)
    ]


def start_encoders(cluster: ClusterConfig, name: str) -> list[Actor]:
    gpus, options = int(ray.cluster_resources().get("GPU", 0)), _options(cluster, sharers=1)
    options |= {"num_gpus": int(bool(gpus)), "scheduling_strategy": "SPREAD"}
    count = gpus or sum("CPU" in node for node in _nodes())
    return [_start(Encoder, name, **options) for _ in range(count)]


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


def _nodes() -> list[dict[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _options(cluster: ClusterConfig, sharers: int, gpu: bool = False) -> dict[str, Any]:
    """The phases take turns, so each kind of actor divides all of a node's cores among itself."""
    cores = [node["CPU"] for node in _nodes() if "CPU" in node]
    threads = max(1, int(min(cores, default=1)) // sharers)
    return {
        "num_cpus": 0,
        "num_gpus": int(gpu and cluster.device == "cuda"),
        "runtime_env": {"env_vars": process_environment(cluster, threads)},
    }
