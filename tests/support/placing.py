"""Prints where a job's actors would land. It is a program, since Ray reads its token on import."""

import json
import os
import sys

import ray

from cas_dist.cluster.connection import ray_session
from cas_dist.cluster.placement import reserve
from cas_dist.config.loading import load_config


@ray.remote
class Seen:
    def place(self):
        node = ray.get_runtime_context().get_node_id()
        return [f"{node} {gpu}" for gpu in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")]


config = load_config(sys.argv[1:])
with ray_session(config.cluster), reserve(config, trains=True) as placement:
    places = {}
    for role in ("engines", "ranks", "shards"):
        actors = [
            Seen.options(**o).remote() for o in placement.options(getattr(placement.plan, role))
        ]
        places[role] = ray.get([actor.place.remote() for actor in actors])
print(json.dumps(places))
