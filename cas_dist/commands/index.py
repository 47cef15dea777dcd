"""`cas index`"""

from collections.abc import Sequence

from cas_dist.config.loading import load_config, required
from cas_dist.data.paper import with_paper_passages
from cas_dist.display import byte_size, say
from cas_dist.errors import InputError
from cas_dist.retrieval.building import needs_building
from cas_dist.retrieval.index import Index
from cas_dist.retrieval.shard import shard_bytes


def run(overrides: Sequence[str]) -> None:
    config = with_paper_passages(load_config(overrides))
    folder, retrieval = required(config, "index"), config.retrieval
    if not config.searches_index:
        raise InputError("an index is for tool=search, without retriever.url")
    if not (config.corpus or folder.exists()):
        raise InputError("corpus= is missing")
    needs_building(config)

    from cas_dist.stages import index_corpus

    index_corpus(config)
    index = Index(folder)
    say(f"{folder} holds {len(index.passages):,} passages, encoded by {index.manifest.encoder}")
    count, size = retrieval.shards * retrieval.replicas, byte_size(shard_bytes(index, retrieval))
    say(f"Serving it takes {count} × {size} of {'GPU ' * (retrieval.device == 'cuda')}memory")
