"""A plan, carried out on a Ray cluster: its GPUs reserved, and each actor's node and threads."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.util import placement_group, remove_placement_group
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import (
    NodeAffinitySchedulingStrategy,
    PlacementGroupSchedulingStrategy,
)

from cas_dist.cluster.connection import cluster_address
from cas_dist.cluster.environment import process_environment
from cas_dist.cluster.plan import Plan, Seat
from cas_dist.cluster.waiting import Waiter
from cas_dist.config import ClusterConfig, Config
from cas_dist.errors import InputError

Options = dict[str, Any]  # for Ray


@dataclass(frozen=True, order=True)
class Bundle:
    node: str
    gpus: list[str]  # as CUDA numbers them on that node
    number: int = 0  # in the placement group


def nodes() -> dict[str, dict[str, float]]:
    """The resources of the nodes that take work. A head is often given no CPUs."""
    alive = sorted((node["NodeID"], node["Resources"]) for node in ray.nodes() if node["Alive"])
    return {id: resources for id, resources in alive if "CPU" in resources or "GPU" in resources}


def on_node(node: str) -> Options:
    # Not soft: Ray ignores a mere preference for an actor that reserves nothing.
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False), "num_cpus": 0}


def with_cores(cluster: ClusterConfig, sharers: int, node: str = "", **variables: str) -> Options:
    """Actors reserve no CPUs. They take turns, so each kind divides a node's cores among itself."""
    counts = [each.get("CPU", 1) for id, each in nodes().items() if node in ("", id)]
    environment = process_environment(cluster, max(1, int(min(counts, default=1)) // sharers))
    return {"num_cpus": 0, "runtime_env": {"env_vars": environment | variables}}


class Placement:
    def __init__(self, config: Config, plan: Plan, group: PlacementGroup | None) -> None:
        self._config, self.plan, self._group = config, plan, group
        self._wait = Waiter("a node", config.cluster.timeout_s)
        if group is None:
            ids = list(nodes())
            # From opposite ends, so that two nodes give the engines and the learner one each.
            spread = [ids[n % len(ids)] for n in range(len(plan.engines))]
            spread += [ids[-1 - n % len(ids)] for n in range(len(plan.ranks))]
            self.bundles = [Bundle(node, []) for node in spread]
        else:
            # A lambda travels whole, which spares each worker the import of this package.
            ask = ray.remote(lambda: (ray.get_runtime_context().get_node_id(), ray.get_gpu_ids()))
            sizes = enumerate(plan.bundles)
            asked = [ask.options(**self._in_bundle(n), num_gpus=size).remote() for n, size in sizes]
            found = enumerate(self._wait(asked, "starting"))
            bundles = sorted(Bundle(node, sorted(map(str, ids)), n) for n, (node, ids) in found)
            # In order of node, which keeps the learner's ranks, and so their traffic, together.
            self.bundles = sorted(bundles, key=lambda bundle: -len(bundle.gpus))

    def options(self, seats: Sequence[Seat]) -> list[Options]:
        """For all actors of one kind."""
        cluster, plan = self._config.cluster, self.plan
        at_once = [*plan.engines, *plan.ranks] if self._config.max_staleness else seats
        busy = [self.bundles[seat.bundle].node for seat in at_once for _ in seat.gpus]
        options = []
        for seat in seats:
            bundle = self.bundles[seat.bundle]
            place, variables = on_node(bundle.node), {}
            if self._group is not None:
                # By name, since Ray cannot give two actors shares of the same several GPUs.
                place = self._in_bundle(bundle.number)
                variables = {
                    "CUDA_VISIBLE_DEVICES": ",".join(bundle.gpus[gpu] for gpu in seat.gpus),
                    "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1",
                }
            options.append(
                place | with_cores(cluster, busy.count(bundle.node), bundle.node, **variables)
            )
        return options

    def require_shared(self, outputs: Sequence[Path], inputs: Sequence[Path] = ()) -> None:
        """A new file in each output folder, since nodes may each have their own of one name."""
        with ExitStack() as files:
            paths = {each: each for each in inputs}
            for folder in outputs:
                folder.mkdir(parents=True, exist_ok=True)
                mark = files.enter_context(tempfile.NamedTemporaryFile(dir=folder, prefix="."))
                paths[folder] = Path(mark.name)
            look = ray.remote(lambda: [name for name, path in paths.items() if not path.exists()])
            asked = {id: look.options(**on_node(id)).remote() for id in nodes()}
            unseen = {id: self._wait(reply, "starting") for id, reply in asked.items()}
        for node in ray.nodes():
            for path in unseen.get(node["NodeID"], []):
                raise InputError(
                    f"the node {node['NodeManagerHostname']} ({node['NodeManagerAddress']}) "
                    f"does not see {path}; name a folder on storage that all nodes share"
                )

    def _in_bundle(self, number: int) -> Options:
        assert self._group is not None
        strategy = PlacementGroupSchedulingStrategy(self._group, number)
        return {"scheduling_strategy": strategy, "num_cpus": 0}


@contextmanager
def reserve(config: Config, trains: bool) -> Iterator[Placement]:
    plan, cluster = Plan(config, trains), config.cluster
    if not cluster.on_gpus:
        if not nodes():
            raise InputError("no node of the Ray cluster has CPUs")
        yield Placement(config, plan, None)
        return
    group = placement_group([{"GPU": size} for size in plan.bundles], "PACK")
    try:
        # No node will join a private cluster.
        if not group.wait(cluster.wait_s if cluster_address(cluster) else 3):
            raise InputError(_shortage(cluster, plan))
        yield Placement(config, plan, group)
    finally:
        remove_placement_group(group)


def _shortage(cluster: ClusterConfig, plan: Plan) -> str:
    counts = " + ".join(f"{each.get('GPU', 0):g}" for each in nodes().values())
    width = cluster.tensor_parallel
    together = f", {width} to a node for each engine" if width > 1 else ""
    return (
        f"this needs {sum(plan.bundles)} GPUs{together}; the Ray cluster's nodes have {counts}, of "
        f"which {ray.available_resources().get('GPU', 0):g} are free. Change cluster.gpus, or "
        "raise cluster.wait_s if more will come"
    )
