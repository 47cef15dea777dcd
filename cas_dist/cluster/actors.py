"""Starting each kind of actor."""

import asyncio
import uuid
from functools import cache, partial
from typing import Any

import ray

from cas_dist.calibration.calibrator import Calibrator
from cas_dist.cluster.placement import Options, Placement, nodes, on_node, with_cores
from cas_dist.cluster.waiting import Waiter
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
CONCURRENT = {"max_concurrency": 100_000}
ENCODER_GPU_SHARE = 0.25  # where retrieval has the GPUs to itself, and a shard takes the rest


def start_worker(config: Config, placement: Placement, number: int) -> Actor:
    place = placement.options(placement.plan.engines)[number]
    return _start(RolloutWorker, place | CONCURRENT, config)


def start_ranks(config: Config, placement: Placement) -> list[Actor]:
    places = placement.options(placement.plan.ranks)
    return [_start(LearnerRank, place, config, rank) for rank, place in enumerate(places)]


def start_retrieval(config: Config, placement: Placement | None = None) -> list[Actor]:
    """The service behind the search tool, then its shards. No `placement` means no engines."""
    cluster, retrieval = config.cluster, config.retrieval
    place = with_cores(cluster, sharers=2 if placement else 1) | CONCURRENT | _restarting(cluster)
    if not config.searches_index:
        return [_start(WebService if config.tool.name == "web" else RemoteService, place, config)]
    shards = start_shards(config, placement)
    if retrieval.device == "cuda":
        seats = placement.options(placement.plan.encoder) if placement else []
        place |= seats[0] if seats else {"num_gpus": ENCODER_GPU_SHARE}
    wait = Waiter("a shard", cluster.timeout_s)
    # By name: Ray warns that it may not restart an actor whose arguments hold handles.
    replicas = replicas_of([partial(_search_shard, name, wait) for name in shards], retrieval)
    service = _start(DenseService, place, required(config, "index"), replicas, retrieval)
    return [service, *shards.values()]


def start_shards(config: Config, placement: Placement | None) -> dict[str, Actor]:
    folder, retrieval = required(config, "index"), config.retrieval
    count, size = retrieval.shards * retrieval.replicas, shard_bytes(Index(folder), retrieval)
    place, gpu = with_cores(config.cluster, count), 0 if retrieval.device == "cuda" else None
    if gpu is None:
        require_room(size, count, [node.get("memory", 0) for node in nodes().values()])
        places = [place | {"memory": size, "scheduling_strategy": "SPREAD"}] * count
    elif placement and placement.plan.shards:
        places = placement.options(placement.plan.shards)
    elif (present := ray.cluster_resources().get("GPU", 0)) >= count:
        places = [place | {"num_gpus": 1 - ENCODER_GPU_SHARE}] * count
    else:
        raise InputError(f"the shards need {count} GPUs, and the Ray cluster has {present:g}")
    shards = {}
    for number, place in enumerate(places):
        name = f"shard-{uuid.uuid4()}"
        options = place | _restarting(config.cluster) | {"name": name}
        shards[name] = _start(Shard, options, folder, number % retrieval.shards, retrieval, gpu)
    return shards


def start_encoders(cluster: ClusterConfig, name: str) -> list[Actor]:
    # GPUs that this job has just given back may not be listed as free yet.
    free = max(ray.available_resources().get("GPU", 0), cluster.gpus or cluster.on_gpus)
    gpus = int(min(free, ray.cluster_resources().get("GPU", 0)))
    if gpus:
        places = [with_cores(cluster, gpus) | {"num_gpus": 1}] * gpus
    else:
        places = [on_node(node) | with_cores(cluster, 1, node) for node in nodes()]
    return [_start(Encoder, place, name, "cuda" if gpus else "cpu") for place in places]


def start_calibrator(config: Config) -> Actor:
    return _start(Calibrator, {"num_cpus": 0}, config.aci, config.retrieval, config.seed)


def _restarting(cluster: ClusterConfig) -> Options:
    """For an actor that holds only what it loads. Ray restarts it, and calls wait meanwhile."""
    return {"max_restarts": cluster.max_restarts, "max_task_retries": -1}


async def _search_shard(name: str, wait: Waiter, *arguments: Any) -> Any:
    with wait.explaining("searching"):
        async with asyncio.timeout(wait.timeout_s):
            return await _named(name).search.remote(*arguments)


@cache
def _named(name: str) -> Actor:
    return ray.get_actor(name)


def _start(kind: type, options: Options, *arguments: Any) -> Actor:
    return ray.remote(kind).options(**options).remote(*arguments)
