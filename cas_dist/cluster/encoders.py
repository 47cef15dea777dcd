"""Encoding a corpus on a whole cluster: on every GPU, or else on every node."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle

import ray

from cas_dist.cluster.actors import start_encoders
from cas_dist.cluster.connection import ray_session
from cas_dist.cluster.waiting import Waiter
from cas_dist.config import ClusterConfig
from cas_dist.retrieval.building import EncodeAll
from cas_dist.retrieval.encoder import Vectors

BATCHES_AHEAD = 2  # for each encoder, so that none waits for the driver


@contextmanager
def cluster_encoders(cluster: ClusterConfig, name: str, prefix: str) -> Iterator[EncodeAll]:
    def encode_all(batches: Iterator[list[str]]) -> Iterator[Vectors]:
        pending: deque[ray.ObjectRef[Vectors]] = deque()
        for texts, encoder in zip(batches, cycle(encoders)):
            pending.append(encoder.encode.remote(texts, prefix))
            if len(pending) >= BATCHES_AHEAD * len(encoders):
                yield wait(pending.popleft(), "indexing")
        yield from (wait(each, "indexing") for each in pending)

    wait = Waiter("an encoder", cluster.timeout_s)
    with ray_session(cluster):
        encoders = start_encoders(cluster, name)
        try:
            yield encode_all
        finally:
            for encoder in encoders:
                ray.kill(encoder)
