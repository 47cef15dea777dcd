"""Making an index folder, by encoding or by import. Running it again takes up the work."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
from filelock import FileLock

from cas_dist.config import Config
from cas_dist.config.loading import required
from cas_dist.data.corpus import Corpus
from cas_dist.data.files import as_names, locate
from cas_dist.data.records import Passage
from cas_dist.display import byte_size, say, stage
from cas_dist.errors import InputError
from cas_dist.hashing import fingerprint
from cas_dist.hub import find_model
from cas_dist.retrieval.encoder import Encoder, Vectors, encoder_input
from cas_dist.retrieval.importing import OPENING_PROBES, FlatFile, probe
from cas_dist.retrieval.index import DEFAULT_ENCODER, MANIFEST, PASSAGES, VECTORS, Index, Manifest
from cas_dist.retrieval.passages import BATCH, Passages, write_passages
from cas_dist.storage import require_vacant, staged, write_record

# From an encoder's name and a prefix, a function that encodes batches of texts, in their order.
EncodeAll = Callable[[Iterator[list[str]]], Iterator[Vectors]]
Encoders = Callable[[str, str], AbstractContextManager[EncodeAll]]

ROWS_PER_COPY = 8 * BATCH


def needs_building(config: Config) -> bool:
    """Check all that can be checked quickly. An index that exists must fit the settings."""
    folder = required(config, "index")
    if folder.is_file():
        raise InputError(f"index={folder} is a file; import a FAISS index with faiss_index=")
    if config.corpus is None or (folder / MANIFEST).exists():
        manifest = Index(folder).manifest
        if config.encoder not in (None, manifest.encoder):
            raise InputError(
                f"index={folder} was built with {manifest.encoder}, not {config.encoder}"
            )
        if config.corpus and (corpus := Corpus(config)).fingerprint != manifest.corpus:
            raise InputError(f"index={folder} was built from another corpus than {corpus.name}")
        return False
    require_vacant(folder, "index")
    find_model(config.encoder or DEFAULT_ENCODER, "encoder")
    _first_passages(Corpus(config))
    return True


def build_index(config: Config, encoders: Encoders) -> None:
    folder = required(config, "index")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_name(f".{folder.name}.lock")):  # jobs of one sweep share an index
        if needs_building(config):
            _Build(config).run(encoders).replace(folder)


class _Build:
    def __init__(self, config: Config) -> None:
        self._corpus, self._flat_names = Corpus(config), as_names(config.faiss_index or ())
        encoder, retrieval = config.encoder or DEFAULT_ENCODER, config.retrieval
        prefixes = retrieval.query_prefix, retrieval.passage_prefix
        self._manifest = Manifest(self._corpus.fingerprint, encoder, *prefixes, 0, 0)
        key = fingerprint(self._manifest, find_model(encoder, "encoder").revision, self._flat_names)
        folder = required(config, "index")
        self._work = folder.with_name(f".{folder.name}.unfinished-{key}")

    def run(self, encoders: Encoders) -> Path:
        try:
            self._import() if self._flat_names else self._encode(encoders)
        except InputError:  # with other input, none of the work would serve
            shutil.rmtree(self._work, ignore_errors=True)
            raise
        return self._work

    def _encode(self, encoders: Encoders) -> None:
        passages, manifest = self._passages(), self._manifest
        with encoders(manifest.encoder, manifest.passage_prefix) as encode_all:

            def vectors_from(first: int) -> Iterator[Vectors]:
                rows = range(len(passages))
                batches = (passages.at(rows[n : n + BATCH]) for n in rows[first::BATCH])
                return encode_all(list(map(encoder_input, batch)) for batch in batches)

            [trial] = encode_all(iter([["a passage"]]))
            manifest = replace(manifest, passages=len(passages), dimension=trial.shape[1])
            self._write_vectors("Indexing", manifest, vectors_from)

    def _import(self) -> None:
        flat = FlatFile([part for name in self._flat_names for part in locate(name)])
        encoder = Encoder(self._manifest.encoder, "cpu")

        def encode(passages: list[Passage]) -> Vectors:
            return encoder.encode(list(map(encoder_input, passages)), self._manifest.passage_prefix)

        def vectors_from(first: int) -> Iterator[Vectors]:
            return (flat.read(n, n + ROWS_PER_COPY) for n in range(first, flat.rows, ROWS_PER_COPY))

        # A wrong encoder should not wait for the whole corpus to be read.
        opening = _first_passages(self._corpus)[: min(flat.rows, OPENING_PROBES)]
        probe(flat, opening.__getitem__, len(opening), encode)
        if len(passages := self._passages()) != flat.rows:
            raise InputError(
                f"{flat.name} has {flat.rows:,} vectors, and the corpus {len(passages):,} passages"
            )
        agreements = probe(flat, passages.__getitem__, flat.rows, encode)
        say(f"Probe: {len(agreements)} vectors are at least {min(agreements):.3f} like new ones")
        manifest = replace(
            self._manifest, passages=flat.rows, dimension=flat.dimension, agreement=agreements[0]
        )
        self._write_vectors("Importing", manifest, vectors_from)

    def _passages(self) -> Passages:
        if not (path := self._work / PASSAGES).exists():
            with stage("Reading the corpus") as advance, staged(path) as scratch:
                write_passages(scratch, iter(self._corpus), advance)
        return Passages(path)

    def _write_vectors(
        self, name: str, manifest: Manifest, vectors_from: Callable[[int], Iterator[Vectors]]
    ) -> None:
        row_bytes, total = 4 * manifest.dimension, manifest.passages
        with (self._work / VECTORS).open("ab") as file:
            done = file.tell() // row_bytes
            file.truncate(done * row_bytes)
            if (needed := (total - done) * row_bytes) > shutil.disk_usage(self._work).free:
                raise OSError(f"{self._work.parent} lacks room for {byte_size(needed)} of vectors")
            resumed = f", after the {done:,} already done" * bool(done)
            with stage(f"{name} {total - done:,} passages{resumed}", total - done) as advance:
                for vectors in vectors_from(done):
                    file.write(np.ascontiguousarray(vectors).data)
                    advance(len(vectors))
            file.flush()
            os.fsync(file.fileno())
        write_record(self._work / MANIFEST, manifest)


def _first_passages(corpus: Corpus) -> list[Passage]:
    return list(islice(corpus, BATCH))
