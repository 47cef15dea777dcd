import os

import pytest
from hypothesis import settings
from support import models
from support.ranks import DEVICE, Ranks, gpu_count

from cas_dist.cluster.environment import process_environment
from cas_dist.config import ClusterConfig

os.environ.update(process_environment(ClusterConfig(device=DEVICE, cpu_cache_gib=1), threads=1))
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def tokenizer():
    return models.tiny_tokenizer()


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory, tokenizer):
    """Qwen2-shaped, with tied embeddings and more of them than the tokenizer has tokens."""
    return models.save_model(tmp_path_factory.mktemp("model"), tokenizer)


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory, tokenizer):
    return models.save_encoder(tmp_path_factory.mktemp("encoder"), tokenizer)


@pytest.fixture(scope="session")
def ranks(tmp_path_factory):
    """`ranks(n)` gives n learner processes, which are started once and shared by the tests."""
    started = {}

    def get(count):
        if DEVICE == "cuda" and count > gpu_count():
            pytest.skip(f"needs {count} GPUs")
        if count not in started:
            started[count] = Ranks(count, tmp_path_factory.mktemp("ranks") / "rendezvous")
        return started[count]

    yield get
    for group in started.values():
        group.close()
