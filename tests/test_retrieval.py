"""Real FAISS and sentence-transformers, with a small random encoder."""

import asyncio
import json
import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
import transformers
from support import models
from support.services import serve, word_teacher

from cas_dist.calibration.threshold import fit_threshold, read_calibration
from cas_dist.cli import main
from cas_dist.config import RetrievalConfig
from cas_dist.data.tables import write_rows
from cas_dist.data.world import generate_world
from cas_dist.errors import InputError
from cas_dist.retrieval.index import Index, build_index, open_index
from cas_dist.retrieval.service import RetrievalService, local_service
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
    assert main(["index", *settings]) == 0
    return root / "index"


def ask(service, queries, threshold=1.0):
    async def gather():
        calls = (service.search(query, threshold) for query in queries)
        return await asyncio.gather(*calls, return_exceptions=True)

    return asyncio.run(gather())


@pytest.mark.parametrize("shards", [1, 3, 40, 150])
@pytest.mark.parametrize("k", [1, 10, 500])
def test_uneven_short_and_empty_shards_equal_brute_force(folder, shards, k):
    vectors = np.array(Index(folder).vectors)
    queries = np.random.default_rng(0).standard_normal((5, 64), dtype=np.float32)
    hits = merge_hits([Shard(folder, n, shards).search(queries, k) for n in range(shards)], k)
    expected = np.argsort(-queries @ vectors.T)[:, :k]
    assert hits.rows.tolist() == expected.tolist()
    scores = np.take_along_axis(queries @ vectors.T, expected, 1)
    np.testing.assert_allclose(hits.similarities, scores, atol=1e-5)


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
    shard, sizes = Shard(folder, 0, 1), []

    async def counting(vectors, k):
        sizes.append(len(vectors))
        return shard.search(vectors, k)

    config = replace(CONFIG, batch_size=32, rule="top_k")
    pools = ask(RetrievalService(folder, [counting], config), [f"q{n % 70}" for n in range(140)])
    assert sizes == [32, 32, 6]
    assert [pool.passages for pool in pools[:70]] == [pool.passages for pool in pools[70:]]
    assert {pool.shown for pool in pools} == {3}


def test_a_dead_shard_is_an_error_not_a_partial_result(folder):
    async def dead(vectors, k):
        raise ConnectionError("shard 1")

    alive = partial(asyncio.to_thread, Shard(folder, 0, 2).search)
    results = ask(RetrievalService(folder, [alive, dead], CONFIG), ["a", "b"])
    assert [type(result) for result in results] == [ConnectionError] * 2


def test_another_corpus_or_encoder_is_refused_by_name(folder, tmp_path):
    write_rows(tmp_path / "other.jsonl", PASSAGES[1:])
    with pytest.raises(InputError, match="another corpus"):
        open_index(folder, str(tmp_path / "other.jsonl"), None)
    with pytest.raises(InputError, match="not intfloat/e5-base-v2"):
        open_index(folder, None, "intfloat/e5-base-v2")


def test_an_encoder_that_changed_under_its_name_is_refused(folder, tokenizer, tmp_path):
    encoder = models.save_encoder(tmp_path / "encoder", tokenizer)
    build_index(tmp_path / "index", folder.parent / "corpus.jsonl", encoder, CONFIG)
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
