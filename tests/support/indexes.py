"""Index folders, built without Ray."""

from contextlib import contextmanager

from cas_dist.config.loading import load_config
from cas_dist.retrieval.building import build_index
from cas_dist.retrieval.encoder import Encoder
from cas_dist.retrieval.index import Index


def build(folder, corpus, encoder, *overrides, watch=lambda texts: None):
    @contextmanager
    def in_this_process(name, prefix):
        encode = Encoder(name, "cpu").encode
        yield lambda batches: (watch(texts) or encode(texts, prefix) for texts in batches)

    settings = [f"index={folder}", f"corpus={corpus}", f"encoder={encoder}", *overrides]
    build_index(load_config(settings), in_this_process)
    return Index(folder)
