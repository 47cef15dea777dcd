"""The real `cas serve`, and this package as the client of such a server."""

import asyncio
import json
import os

import httpx
import pytest
import requests
from support.indexes import build
from support.program import read, served
from support.services import serve
from test_retrieval import ask

from cas_dist.cli import main
from cas_dist.config import RetrievalConfig
from cas_dist.config.loading import load_config
from cas_dist.data.records import Passage
from cas_dist.data.tables import write_rows
from cas_dist.data.world import generate_world
from cas_dist.errors import InputError, ServiceError
from cas_dist.retrieval.binding import manifest_of
from cas_dist.retrieval.dense import local_service
from cas_dist.retrieval.remote import RemoteService

PASSAGES, QUESTIONS = generate_world(70)
QUERIES = [each.question for each in QUESTIONS[:30]]
TOKEN = "not-a-real-token"


@pytest.fixture(scope="module")
def root(tmp_path_factory, tiny_encoder):
    root = tmp_path_factory.mktemp("serving")
    write_rows(root / "corpus.jsonl", PASSAGES)
    write_rows(root / "questions.jsonl", QUESTIONS)
    build(root / "index", root / "corpus.jsonl", tiny_encoder)
    files = [f"index={root}/index", f"questions={root}/questions.jsonl", f"out={root}/q.json"]
    assert main(["calibrate", *files]) == 0
    return root


@pytest.fixture(scope="module")
def url(root):
    settings = [f"index={root}/index", f"calibration={root}/q.json", "retrieval.shards=2"]
    settings += ["serve.max_queries=300", "serve.max_request_mib=1"]
    with served(*settings, env=os.environ | {"CAS_SERVE_TOKEN": TOKEN}) as address:
        assert address.startswith("http://127.0.0.1:")
        yield f"{address}/retrieve"


def post(url, **options):
    return httpx.post(url, headers={"Authorization": f"Bearer {TOKEN}"}, timeout=60, **options)


def test_a_search_r1_client_gets_its_protocol_with_the_token_in_the_url(root, url):
    threshold = read(root / "q.json")["threshold"]
    pools = ask(local_service(root / "index", RetrievalConfig()), QUERIES, threshold)
    body = {"queries": QUERIES, "topk": 3, "return_scores": True}
    result = requests.post(url.replace("//", f"//cas:{TOKEN}@"), json=body).json()["result"]
    assert len({len(hits) for hits in result}) > 1
    for hits, pool in zip(result, pools, strict=True):
        shown = pool.passages[: pool.shown]
        documents = [{"id": p.id, "contents": f'"{p.title}"\n{p.text}'} for p in shown]
        assert [hit["document"] for hit in hits] == documents
        scores = [hit["score"] for hit in hits]
        assert scores == pytest.approx(pool.similarities[: pool.shown], abs=1e-5)


@pytest.mark.parametrize(("topk", "count"), [(None, 3), (1, 1), (25, 25), (1000, len(PASSAGES))])
def test_plain_top_k(url, topk, count):
    reply = post(url, json={"queries": ["", "é"], "topk": topk, "calibrated": False}).json()
    assert [len({each["id"] for each in found}) for found in reply["result"]] == [count] * 2


@pytest.mark.parametrize(
    ("content", "status"),
    [
        ("{oops", 422),
        ('{"queries": "one"}', 422),
        ('{"queries": ["\\ud83d"]}', 422),
        ('{"queries": ["a"], "topk": -1}', 422),
        pytest.param("[" * 100_000, 422, id="nested"),
        pytest.param(json.dumps({"queries": ["a" * 100_001]}), 422, id="long query"),
        pytest.param(json.dumps({"queries": ["a"] * 301}), 413, id="many queries"),
        pytest.param(" " * 2**20 + '{"queries": []}', 413, id="large body"),
    ],
)
def test_a_bad_request_is_refused_and_the_next_is_served(url, content, status):
    assert post(url, content=content).status_code == status
    assert post(url, json={"queries": []}).json() == {"result": []}


@pytest.mark.parametrize("header", ["", "Bearer", f"Bearer {TOKEN}x", f"Basic {TOKEN}"])
def test_the_token_is_required(url, header):
    refused = httpx.post(url, json={"queries": ["a"]}, headers={"Authorization": header})
    assert refused.status_code == 401


def test_a_full_queue_refuses_at_once(url):
    async def flood():
        async with httpx.AsyncClient(auth=("cas", TOKEN), timeout=60) as client:
            bodies = ({"queries": [f"{n} {m} " * 90 for m in range(200)]} for n in range(4))
            return await asyncio.gather(*(client.post(url, json=body) for body in bodies))

    assert {reply.status_code for reply in asyncio.run(flood())} == {200, 503}


def test_a_port_in_use_is_named(root, url, capsys):
    assert main(["serve", f"index={root}/index", f"port={httpx.URL(url).port}"]) == 1
    assert "cannot listen on 127.0.0.1" in capsys.readouterr().err


def test_calibrating_through_a_server_equals_calibrating_on_its_index(root, url, monkeypatch):
    monkeypatch.setenv("CAS_RETRIEVER_TOKEN", TOKEN)
    files = [f"questions={root}/questions.jsonl", f"out={root}/remote.json"]
    assert main(["calibrate", f"retriever.url={url}", *files]) == 0
    remote, local = read(root / "remote.json"), read(root / "q.json")
    for name in ("threshold", "n", "coverage", "mean_passages"):
        assert remote[name] == pytest.approx(local[name], abs=1e-3)


def answering(document, scores=(0.9, 0.8)):
    hits = [{"document": document} | ({"score": score} if score else {}) for score in scores]
    return lambda body: {"result": [hits for _ in body["queries"]]}


def test_a_server_is_known_by_what_it_finds_and_gets_batches():
    one, other = {"id": 7, "contents": '"T"\nx'}, {"id": "7", "title": "T", "text": "y"}
    with serve(answering(one)) as a, serve(answering(one)) as b, serve(answering(other)) as c:
        configs = [load_config([f"retriever.url={each.url}/retrieve"]) for each in (a, b, c)]
        marks = [manifest_of(config).fingerprint for config in configs]
        assert marks[0] == marks[1] != marks[2]
        pools = ask(RemoteService(configs[0]), QUERIES * 2)
    assert pools[0].passages[0] == Passage("7", "T", "x")
    assert [request.body["queries"] for request in a.requests[1:]] == [QUERIES]


def test_a_server_that_cannot_be_calibrated_or_read_is_named():
    for scores in ((0.1, 0.2), (None, None)):
        with serve(answering({"contents": "x"}, scores)) as server:
            setting = f"retriever.url={server.url}"
            with pytest.raises(InputError, match="use retrieval.rule=top_k"):
                manifest_of(load_config([setting]))
            assert manifest_of(load_config([setting, "retrieval.rule=top_k"])).passages == 0
    with serve(lambda body: {"result": []}) as server, pytest.raises(ServiceError, match="read"):
        manifest_of(load_config([f"retriever.url={server.url}"]))
