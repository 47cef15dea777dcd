"""Real FAISS and sentence-transformers, with a small random encoder."""

import asyncio
import json
import shutil
import subprocess
import sys
import threading
import time
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import faiss
import numpy as np
import pytest
import torch
import transformers
from support import models
from support.indexes import build
from support.program import cas
from support.services import serve, word_teacher

from cas_dist.calibration.threshold import fit_threshold, read_calibration
from cas_dist.cli import main
from cas_dist.config import RetrievalConfig
from cas_dist.config.loading import load_config
from cas_dist.data.tables import write_rows
from cas_dist.data.world import generate_world
from cas_dist.errors import InputError
from cas_dist.retrieval import dense, service
from cas_dist.retrieval.approximate import measured_recall
from cas_dist.retrieval.binding import manifest_of
from cas_dist.retrieval.building import needs_building
from cas_dist.retrieval.dense import DenseService, local_service
from cas_dist.retrieval.index import Index, Manifest
from cas_dist.retrieval.shard import Shard, merge_hits
from cas_dist.storage import write_record

CONFIG = RetrievalConfig()
PASSAGES, QUESTIONS = generate_world(70)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, tiny_encoder):
    root = tmp_path_factory.mktemp("retrieval")
    write_rows(root / "corpus.jsonl", PASSAGES)
    write_rows(root / "questions.jsonl", QUESTIONS)
    settings = [f"corpus={root}/corpus.jsonl", f"index={root}/index", f"encoder={tiny_encoder}"]
    cas("index", *settings)
    return root / "index"


def ask(searcher, queries, threshold=1.0):
    async def gather():
        calls = (searcher.search(query, threshold) for query in queries)
        return await asyncio.gather(*calls, return_exceptions=True)

    return asyncio.run(gather())


@pytest.mark.parametrize("shards", [1, 3, 40, 150])
@pytest.mark.parametrize("k", [1, 10, 500])
def test_uneven_short_and_empty_shards_equal_brute_force(folder, shards, k):
    vectors = np.array(Index(folder).vectors)
    queries = np.random.default_rng(0).standard_normal((5, 64), dtype=np.float32)
    parts = [Shard(folder, n, replace(CONFIG, shards=shards), None) for n in range(shards)]
    hits = merge_hits([part.search(queries, k) for part in parts], k)
    expected = np.argsort(-queries @ vectors.T)[:, :k]
    assert hits.rows[:, : len(vectors)].tolist() == expected.tolist()
    assert (hits.rows[:, len(vectors) :] == -1).all()
    scores = np.take_along_axis(queries @ vectors.T, expected, 1)
    np.testing.assert_allclose(hits.similarities[:, : len(vectors)], scores, atol=1e-5)


def test_a_search_is_e5s_recipe(folder, tiny_encoder, tokenizer):
    model = transformers.AutoModel.from_pretrained(tiny_encoder)

    def embed(text):
        states = model(torch.tensor([tokenizer.encode(text)])).last_hidden_state[0].mean(0)
        return (states / states.norm()).detach().numpy()

    vectors = np.array([embed(f'passage: "{each.title}"\n{each.text}') for each in PASSAGES])
    queries = [question.question for question in QUESTIONS[:8]]
    pools = ask(local_service(folder, replace(CONFIG, shards=3)), queries, threshold=0.9)
    for query, pool in zip(queries, pools, strict=True):
        scores = vectors @ embed(f"query: {query}")
        best = np.argsort(-scores)[:10]
        assert list(pool.passages) == [PASSAGES[row] for row in best]
        mass = np.cumsum(np.exp((scores[best] - scores.max()) / 0.01))
        assert pool.shown == 1 + np.sum(mass[:-1] / mass[-1] <= 0.9)


def test_concurrent_queries_are_merged_into_bounded_batches(folder):
    shard, sizes = Shard(folder, 0, CONFIG, None), []

    async def counting(vectors, k):
        sizes.append(len(vectors))
        return shard.search(vectors, k)

    config = replace(CONFIG, batch_size=32, rule="top_k")
    pools = ask(DenseService(folder, [[counting]], config), [f"q{n % 70}" for n in range(140)])
    assert sizes == [32, 32, 6]
    assert [pool.passages for pool in pools[:70]] == [pool.passages for pool in pools[70:]]
    assert {pool.shown for pool in pools} == {3}


def test_repeats_come_from_a_bounded_cache_and_failures_are_not_kept():
    asked = []

    async def lane(queries, k):
        asked.extend(queries)
        if asked == ["down"]:
            raise ConnectionError
        return [service.Found((replace(PASSAGES[0], text="x" * 100_000),), np.ones(1))] * len(
            queries
        )

    searcher = service.RetrievalService([lane], replace(CONFIG, cache_mib=1))
    for query in ["down", "down", "down", *"abcdefghijkl", "l", "a"]:
        ask(searcher, [query])
    assert asked == ["down", "down", *"abcdefghijkl", "a"]


def test_one_thread_searches_each_index_behind_a_bounded_queue(folder, monkeypatch):
    threads, queued, search = {}, [], Shard.search

    def watched(shard, queries, k):
        threads.setdefault(shard, set()).add(threading.get_ident())
        queued.append(len(searcher._in_flight))
        time.sleep(0.01)
        return search(shard, queries, k)

    monkeypatch.setattr(Shard, "search", watched)
    monkeypatch.setattr(service, "MAX_QUEUE", 20)
    searcher = local_service(folder, replace(CONFIG, shards=2, replicas=3, batch_size=4))
    pools = ask(searcher, queries := [each.question for each in QUESTIONS])
    assert [len(each) for each in threads.values()] == [1] * 6
    assert max(queued) == 20
    alone = ask(local_service(folder, CONFIG), queries)
    assert [pool.passages[0] for pool in pools] == [pool.passages[0] for pool in alone]


def test_a_plan_that_cannot_fit_is_refused_before_a_shard_loads(folder, monkeypatch):
    whole = Index(folder).vectors.nbytes
    monkeypatch.setattr(dense, "Shard", None)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=1.9 * whole))
    with pytest.raises(InputError, match="needs 6 × .* of memory"):
        local_service(folder, replace(CONFIG, shards=3, replicas=2))


@pytest.mark.parametrize(
    ("factory", "parameters", "exact"),
    [("IVF4,Flat", "nprobe=4", True), ("IVF4,Flat", "", False), ("IVF32,SQ4", "nprobe=1", False)],
)
def test_a_factorys_recall_is_measured(folder, tiny_encoder, factory, parameters, exact):
    settings = [f"retrieval.factory={factory}", f"retrieval.search_parameters={parameters}"]
    config = load_config([f"index={folder}", *settings, "retrieval.shards=2"])
    measured = measured_recall(Index(folder), config.retrieval).recall
    queries = [" ".join(each.text.split()[:10]) for each in PASSAGES]
    pools, whole = (
        ask(local_service(folder, each), queries)
        for each in (config.retrieval, replace(CONFIG, pool_size=len(PASSAGES)))
    )
    shared = [len({*a.passages} & {*b.passages[:10]}) for a, b in zip(pools, whole, strict=True)]
    assert measured == pytest.approx(np.mean(shared) / 10, abs=0.002)
    assert (measured > 0.998) == exact
    for pool, truth in zip(pools, whole, strict=True):
        scores = dict(zip(truth.passages, truth.similarities, strict=True))
        assert pool.similarities == pytest.approx([scores[p] for p in pool.passages], abs=1e-5)
    assert manifest_of(config).fingerprint != Index(folder).manifest.fingerprint


def test_what_faiss_refuses_is_one_line(folder, capsys):
    for settings in (["retrieval.factory=Fast"], ["retrieval.factory=IVF9999,Flat"]):
        assert main(["index", f"index={folder}", *settings]) == 1
        assert "FAISS refuses" in capsys.readouterr().err


@pytest.mark.skipif(not faiss.get_num_gpus(), reason="needs faiss-gpu and a GPU")
def test_shards_on_a_gpu_agree_with_those_on_a_cpu(folder):
    queries = [each.question for each in QUESTIONS]
    on_gpu = ask(local_service(folder, replace(CONFIG, device="cuda", shards=2)), queries)
    for pool, expected in zip(on_gpu, ask(local_service(folder, CONFIG), queries), strict=True):
        assert pool.similarities == pytest.approx(expected.similarities, abs=2e-3)


def test_an_index_of_release_0_2_keeps_its_fingerprint():
    assert Manifest("c", "e", "query: ", "passage: ", 3, 4).fingerprint == "401e757151795a72"


def test_a_dead_shard_is_an_error_not_a_partial_result(folder):
    async def dead(vectors, k):
        raise ConnectionError("shard 1")

    alive = partial(asyncio.to_thread, Shard(folder, 0, CONFIG, None).search)
    results = ask(DenseService(folder, [[alive, dead]], CONFIG), ["a", "b"])
    assert [type(result) for result in results] == [ConnectionError] * 2


def test_another_corpus_or_encoder_is_refused_by_name(folder, tmp_path):
    write_rows(tmp_path / "other.jsonl", PASSAGES[1:])
    with pytest.raises(InputError, match="another corpus"):
        needs_building(load_config([f"index={folder}", f"corpus={tmp_path}/other.jsonl"]))
    with pytest.raises(InputError, match="not intfloat/e5-base-v2"):
        needs_building(load_config([f"index={folder}", "encoder=intfloat/e5-base-v2"]))


def test_an_encoder_that_changed_under_its_name_is_refused(folder, tokenizer, tmp_path):
    encoder = models.save_encoder(tmp_path / "encoder", tokenizer)
    build(tmp_path / "index", folder.parent / "corpus.jsonl", encoder)
    models.save_encoder(encoder, tokenizer, seed=1)
    with pytest.raises(InputError, match="has changed"):
        asyncio.run(local_service(tmp_path / "index", CONFIG).check())


def test_a_truncated_or_newer_index_is_refused(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "index")
    (copy / "vectors.f32").write_bytes(b"1234")
    with pytest.raises(InputError, match="do not match its manifest"):
        Index(copy)
    (copy / "manifest.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="has format 2"):
        Index(copy)


def test_a_calibration_for_other_retrieval_is_refused_by_name(folder, tmp_path):
    manifest, path = Index(folder).manifest, tmp_path / "calibration.json"
    write_record(path, fit_threshold([], CONFIG, manifest))
    assert read_calibration(path, CONFIG, manifest).threshold == 1.0
    with pytest.raises(InputError, match="another index"):
        read_calibration(path, CONFIG, replace(manifest, corpus="other"))
    with pytest.raises(InputError, match="with the encoder .*, not other"):
        read_calibration(path, CONFIG, replace(manifest, encoder="other"))
    others = {"pool_size": 20, "temperature": 0.1, "alpha": 0.1}
    for name, value in (others | {"rule": "lac", "guarantee": "marginal"}).items():
        with pytest.raises(InputError, match=f"retrieval.{name}="):
            read_calibration(path, replace(CONFIG, **{name: value}), manifest)


def test_a_calibration_of_release_0_1_opens(folder, tmp_path):
    manifest, path = Index(folder).manifest, tmp_path / "calibration.json"
    stored = {"format": 1, "threshold": 0.76, "n": 198, "alpha": 0.05, "pool_size": 10}
    path.write_text(json.dumps(stored | {"index": manifest.fingerprint, "temperature": 0.01}))
    assert read_calibration(path, CONFIG, manifest).threshold == 0.76


def test_a_process_that_loaded_an_encoder_ends_quietly(tiny_encoder):
    script = f"from cas_dist.retrieval.encoder import Encoder; Encoder({str(tiny_encoder)!r})"
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")


def test_cas_calibrate_with_a_teacher(folder, tmp_path):
    command = ["calibrate", f"index={folder}", f"questions={folder.parent}/questions.jsonl"]
    command += [f"out={tmp_path}/out.json", f"cache={tmp_path}", "retrieval.rule=lac"]
    with serve(word_teacher) as server:
        teacher = [f"teacher.url={server.url}", "teacher.model=m", "labels.source=teacher"]
        assert main([*command, *teacher]) == 0
    report = json.loads((tmp_path / "out.json").read_text())
    assert report["label_sources"] == {"teacher": len(QUESTIONS) - report["held_out"]}
    assert report["coverage"] > 0.85


def test_cas_calibrate(folder, tmp_path, capsys):
    out, questions = tmp_path / "out.json", folder.parent / "questions.jsonl"
    command = ["calibrate", f"index={folder}", f"questions={questions}"]
    assert main([*command, f"out={out}", "retrieval.alpha=0.2"]) == 0
    report = json.loads(out.read_text())
    assert 0 < report["threshold"] < 1 < report["mean_passages"] < 10
    assert report["coverage"] == pytest.approx(0.8, abs=0.17)
    assert report["n"] == pytest.approx(report["pool_recall"] * len(QUESTIONS) * 2 / 3, rel=0.3)

    assert main([*command, f"out={out}", "retrieval.alpha=0.001"]) == 1
    assert "needs 999 calibration searches" in capsys.readouterr().err
    assert main([*command, f"out={out}", "retrieval.guarantee=marginal"]) == 1
    assert "highest marginal coverage within reach is" in capsys.readouterr().err
    assert main([*command, f"out={questions}"]) == 1
    assert json.loads(out.read_text()) == report
