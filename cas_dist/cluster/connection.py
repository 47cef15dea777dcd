"""Joining a Ray cluster, or starting a private one."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

import ray

from cas_dist.cluster.environment import QUIET
from cas_dist.config import ClusterConfig


def cluster_address(cluster: ClusterConfig) -> str | None:
    return cluster.address or os.environ.get("RAY_ADDRESS")


@contextmanager
def ray_session(cluster: ClusterConfig) -> Iterator[None]:
    """Within another, it is that one."""
    if ray.is_initialized():
        yield
        return
    os.environ.update(QUIET)
    if address := cluster_address(cluster):
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    else:
        _start_private_cluster()
    try:
        yield
    finally:
        ray.shutdown()


def _start_private_cluster() -> None:
    """On loopback only, and without the API server.

    Nothing here needs that server, and it queries cloud metadata services even when usage
    reporting is off. Ray has no public switch for either choice.
    """
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    with (
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        patch("ray._private.node.Node.start_api_server"),
    ):
        ray.init("local", include_dashboard=False, logging_level=logging.ERROR, log_to_driver=False)
