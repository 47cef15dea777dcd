"""`cas index`"""

from collections.abc import Sequence

from cas_dist.config.loading import load_config, required
from cas_dist.display import say
from cas_dist.retrieval.index import Index, plan_index


def run(overrides: Sequence[str]) -> None:
    config = load_config(overrides)
    corpus, folder = required(config, "corpus"), required(config, "index")
    passages = plan_index(folder, str(corpus), config.encoder)

    from cas_dist.stages import index_corpus

    index_corpus(config, passages)
    manifest = Index(folder).manifest
    say(f"{folder} holds {manifest.passages:,} passages, encoded by {manifest.encoder}")
