"""Web search, against a local server that answers as Serper does."""

import asyncio
import json

import numpy as np
import pytest
from support.services import serper, serve

from cas_dist import endpoint
from cas_dist.cli import main
from cas_dist.config.loading import load_config
from cas_dist.data.tables import write_rows
from cas_dist.data.world import generate_world
from cas_dist.retrieval.encoder import Encoder
from cas_dist.retrieval.web import WebService
from cas_dist.tools.base import ToolError
from cas_dist.tools.choice import make_tool

KEY = "serper-not-a-real-key"
PASSAGES, QUESTIONS = generate_world(60)


@pytest.fixture
def settings(tmp_path, tiny_encoder, monkeypatch):
    monkeypatch.setenv("SERPER_API_KEY", KEY)
    monkeypatch.setattr(endpoint, "FIRST_WAIT_S", 0.01)
    common = ["tool=web", f"encoder={tiny_encoder}", f"cache={tmp_path}", "web.rate_per_s=1000"]
    return lambda server, *more: [*common, f"web.url={server.url}", *more]


def search(overrides, queries, threshold=1.0):
    async def run():
        config = load_config(overrides)
        tool = make_tool(config, WebService(config).search)
        calls = (tool(query, threshold) for query in queries)
        return await asyncio.gather(*calls, return_exceptions=True)

    return asyncio.run(run())


def test_snippets_are_ranked_by_the_encoder_truncated_and_cached(settings, tiny_encoder):
    query = QUESTIONS[0].question
    with serve(serper(PASSAGES)) as server:
        [whole, _] = search(settings(server), [query, query])
        [cut] = search(settings(server), [query], threshold=0.0)
    [request] = server.requests
    assert (request.path, request.headers["X-API-KEY"]) == ("/search", KEY)
    assert request.body == {"q": query, "num": 10}
    assert (whole.shown, cut.shown, cut.passages) == (10, 1, whole.passages)

    encode = Encoder(tiny_encoder).encode
    texts = [f'"{each.title}"\n{each.text}' for each in whole.passages]
    expected = encode(texts, "passage: ") @ encode([query], "query: ")[0]
    np.testing.assert_allclose(whole.similarities, expected, atol=1e-5)
    assert (np.diff(whole.similarities) <= 0).all()


@pytest.mark.parametrize(
    ("reply", "shown"), [({}, 0), ({"organic": []}, 0), ({"organic": [{"title": "Only"}]}, 1)]
)
def test_an_empty_or_partial_reply_is_a_result(settings, reply, shown):
    with serve(lambda body: reply) as server:
        assert search(settings(server), ["q"])[0].shown == shown


@pytest.mark.parametrize(("status", "attempts"), [(403, 1), (400, 1), (429, 4)])
def test_only_a_rate_limit_is_retried_and_no_error_holds_the_key(settings, status, attempts):
    with serve(lambda body: (status, {"message": f"no, {KEY}"})) as server:
        [error] = search(settings(server), ["q"])
    assert (type(error), len(server.requests)) == (ToolError, attempts)
    assert f"status {status}" in str(error)
    assert KEY not in str(error)


def test_requests_keep_to_the_rate(settings):
    with serve(lambda body: {}) as server:
        search(settings(server, "web.rate_per_s=10"), map(str, range(12)))
    assert server.requests[-1].time - server.requests[0].time > 0.8


def test_snippets_get_a_calibration_of_their_own(settings, tmp_path, monkeypatch, capsys):
    write_rows(tmp_path / "q.jsonl", QUESTIONS)
    with serve(serper(PASSAGES)) as server:
        files = f"questions={tmp_path}/q.jsonl", f"out={tmp_path}/out.json"
        assert main(["calibrate", *settings(server, *files, "retrieval.alpha=0.2")]) == 0
        monkeypatch.delenv("SERPER_API_KEY")
        assert main(["calibrate", *settings(server, *files)]) == 1
    assert "needs SERPER_API_KEY" in capsys.readouterr().err
    report = json.loads((tmp_path / "out.json").read_text())
    assert list(report["label_sources"]) == ["answer"]  # gold ids name no web page
    assert report["coverage"] == pytest.approx(0.8, abs=0.17)
    assert report["mean_passages"] < 10
