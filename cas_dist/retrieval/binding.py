"""What a calibration is bound to: the passages that can be found, and how they are scored."""

from dataclasses import replace

from cas_dist.config import Config
from cas_dist.config.loading import required
from cas_dist.hashing import fingerprint
from cas_dist.retrieval.index import DEFAULT_ENCODER, Index, Manifest
from cas_dist.retrieval.remote import server_fingerprint

REMOTE_ENCODER = "a retrieval server's"


def manifest_of(config: Config) -> Manifest:
    """Web snippets have an encoder and no index. A server shows neither."""
    retrieval = config.retrieval
    if config.tool.name == "web":
        prefixes = retrieval.query_prefix, retrieval.passage_prefix
        return Manifest("web", config.encoder or DEFAULT_ENCODER, *prefixes, 0, 0)
    if config.retriever.url:
        return Manifest(server_fingerprint(config), REMOTE_ENCODER, "", "", 0, 0)
    manifest = Index(required(config, "index")).manifest
    if retrieval.is_exact:
        return manifest
    search = retrieval.factory, retrieval.search_parameters, retrieval.shards
    return replace(manifest, corpus=fingerprint(manifest.corpus, search))


def index_fingerprint(config: Config) -> str | None:
    return manifest_of(config).fingerprint if config.searches else None
