"""What makes two commands the same run: all that affects learning, and nothing else."""

from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from cas_dist.config.loading import as_dotted, as_plain
from cas_dist.hashing import fingerprint
from cas_dist.hub import weights_fingerprint
from cas_dist.inputs import Inputs
from cas_dist.retrieval.binding import index_fingerprint
from cas_dist.retrieval.index import MANIFEST

Identity = dict[str, Any]

# Names of files, which count by their content instead.
BY_CONTENT = (
    *("model", "encoder", "questions", "qrels", "corpus", "faiss_index", "index", "paper_data"),
    *("demo_world", "columns.*", "corpora.*", "retrieval.*_prefix", "splits.*"),
)
FREE = (
    *("steps", "run", "out", "cache", "calibration", "benchmarks", "dry_run", "host", "port"),
    *("cluster.*", "checkpoint.*", "guard.*", "evaluation.*", "abstention.*", "pilot.*", "serve.*"),
    *("logging.*", "learner.zero_stage", "learner.offload", "learner.*_tokens"),
    "learner.gradient_checkpointing",
    *("retrieval.shards", "retrieval.replicas", "retrieval.device", "retrieval.batch_size"),
    *("retrieval.cache_mib", "learner.max_skipped_updates", "*.max_failure_rate"),
    *("*.url", "*.timeout_s", "*.retries", "*.concurrency", "*.rate_per_s"),
)


def identity_of(inputs: Inputs) -> Identity:
    """The index is left out until it has been built."""
    config, settings = inputs.config, as_dotted(as_plain(inputs.config))
    ignored = (*BY_CONTENT, *FREE)
    identity = {k: v for k, v in settings.items() if not any(fnmatch(k, x) for x in ignored)}
    identity["the model's weights"] = weights_fingerprint(config.model)
    identity["the questions or their splits"] = fingerprint(inputs.splits)
    if not config.searches_index or Path(f"{config.index}", MANIFEST).exists():
        identity["the index"] = index_fingerprint(config)
    return identity


def differences(stored: Identity, asked: Identity) -> list[str]:
    changed = (name for name in stored if asked.get(name, stored[name]) != stored[name])
    return [
        name if " " in name else f"{name} (was {stored[name]!r:.40}, now {asked[name]!r:.40})"
        for name in changed
    ]
