"""The three sources of evidence labels. The teacher is a server that each test starts."""

import asyncio
import time
from dataclasses import replace

import numpy as np
import pytest
from support.services import completion, serve, word_teacher

from cas_dist import endpoint
from cas_dist.calibration.labels import Labeller
from cas_dist.config import Config, LabelsConfig, TeacherConfig
from cas_dist.data.records import Passage, Question
from cas_dist.episode import Episode, Search
from cas_dist.errors import InputError, ServiceError

PERSON = Passage("p", "Nelo & Co", "Nelo was born in Finda.")
TOWN = Passage("t", "Finda town", "The town lies on the river Galton.")
OTHER = Passage("o", "Fair", "The fair began in 1200.")
PLAIN = Question("q", "Which river runs where Nelo was born?", ("Galton",))
TWO_HOPS = [
    ("Nelo", [PERSON, TOWN], 1),
    ("nelo!", [PERSON, TOWN], 1),
    ("Finda", [PERSON, OTHER, TOWN], 3),
    ("more", [TOWN], 1),
]
KEY = "sk-not-a-real-key"


@pytest.fixture(autouse=True)
def key_and_short_waits(monkeypatch):
    monkeypatch.setenv("CAS_TEACHER_KEY", KEY + "\n")
    monkeypatch.setenv("OPENAI_API_KEY", "for-another-service")
    monkeypatch.setattr(endpoint, "FIRST_WAIT_S", 0.01)


def taught(server, cache, source="auto", **options):
    teacher = TeacherConfig(url=f"{server.url}/v1/", model="judge", **options)
    return Config(teacher=teacher, labels=LabelsConfig(source), cache=str(cache))


def label(question, searches, config=None, copies=1):
    async def run():
        labeller = Labeller(config or Config())
        await asyncio.gather(*map(labeller.label, episodes))

    made = [Search(q, tuple(pool), np.zeros(len(pool)), shown, 0) for q, pool, shown in searches]
    episodes = [Episode(question, np.zeros(1), searches=list(made)) for _ in range(copies)]
    asyncio.run(run())
    return episodes[0]


def marks(episode):
    return [(search.labelled, search.evidence_rank) for search in episode.searches]


@pytest.mark.parametrize(
    ("source", "gold"),
    [
        ("gold_ids", {"gold_passage_ids": ("t", "p"), "gold_titles": ("Fair",)}),
        ("gold_titles", {"gold_titles": ("finda_Town", "Nelo &amp; Co")}),
        ("teacher", {}),
    ],
)
def test_only_new_evidence_covers_a_search_and_a_repeat_has_no_label(source, gold, tmp_path):
    with serve(word_teacher) as server:
        question, config = replace(PLAIN, **gold), taught(server, tmp_path)
        episode, short = (label(question, TWO_HOPS[:n], config) for n in (4, 2))
    assert marks(episode) == [(True, 0), (False, None), (True, 2), (False, None)]
    assert (episode.label_source, bool(server.requests)) == (source, source == "teacher")
    assert (episode.saw_all_evidence, short.saw_all_evidence) == (True, False)
    assert episode.searches[0].passages == (PERSON,)


@pytest.mark.parametrize(
    ("gold", "mark"), [("galton", (True, 1)), ("Galt", (True, None)), ("yes", (False, None))]
)
def test_the_last_resort_is_the_answer_as_whole_words(gold, mark):
    episode = label(replace(PLAIN, answers=(gold,)), TWO_HOPS[:1])
    assert (marks(episode), episode.saw_all_evidence) == ([mark], None)


def test_a_source_can_be_chosen_and_one_that_is_absent_is_refused():
    config = Config(labels=LabelsConfig("answer"))
    episode = label(replace(PLAIN, gold_passage_ids=("p",)), TWO_HOPS[:1], config)
    assert marks(episode) == [(True, 1)]
    with pytest.raises(InputError, match="no question has such labels"):
        asyncio.run(Labeller(Config(labels=LabelsConfig("gold_titles"))).check([PLAIN]))


def test_the_teacher_is_asked_once_across_siblings_and_runs(tmp_path):
    with serve(word_teacher) as server:
        first = label(PLAIN, TWO_HOPS, taught(server, tmp_path), copies=5)
        again = label(PLAIN, TWO_HOPS, taught(server, tmp_path))
    assert marks(first) == marks(again)
    assert len(server.requests) == 1 + 3  # the hops, and each distinct pool
    sent = {(r.path, r.headers["Authorization"], r.body["model"]) for r in server.requests}
    assert sent == {("/v1/chat/completions", f"Bearer {KEY}", "judge")}
    assert not any(KEY in file.read_text() for file in tmp_path.rglob("*.json"))


def test_a_key_for_another_service_is_never_sent(tmp_path, monkeypatch):
    monkeypatch.delenv("CAS_TEACHER_KEY")
    with serve(word_teacher) as server:
        label(PLAIN, [], taught(server, tmp_path))
    assert "Authorization" not in server.requests[0].headers


def test_passing_faults_are_retried_after_the_wait_that_the_server_asks(tmp_path):
    faults = [(503, {}), (429, {}, {"Retry-After": "1"})]
    with serve(lambda body: faults.pop(0) if faults else word_teacher(body)) as server:
        assert marks(label(PLAIN, TWO_HOPS[:1], taught(server, tmp_path))) == [(True, 0)]
    assert server.requests[2].time - server.requests[1].time >= 1


@pytest.mark.parametrize(
    ("respond", "attempts", "cause"),
    [
        (lambda body: (500, {}), 3, "status 500"),
        (lambda body: (401, {"error": f"bad key {KEY}"}), 1, "bad key [key]"),
        (lambda body: time.sleep(1) or {}, 3, "TimeoutError"),
        (lambda body: completion("I cannot say."), 1, "cannot be read"),
        (lambda body: completion(None), 1, "cannot be read"),
        (lambda body: completion('{"hops": []}'), 1, "cannot be read"),
        (lambda body: completion('{"hops": ["a"], "passages": [[7]]}'), 2, "cannot be read"),
    ],
)
def test_a_failure_is_bounded_named_not_cached_and_no_label(respond, attempts, cause, tmp_path):
    broken = [respond]
    with serve(lambda body: (broken or [word_teacher])[0](body)) as server:
        config = taught(server, tmp_path, retries=2, timeout_s=0.3)
        episode = label(PLAIN, TWO_HOPS[:1], config)
        assert (marks(episode), len(server.requests)) == ([(False, None)], attempts)
        assert cause in episode.teacher_failure
        assert KEY not in episode.teacher_failure
        broken.clear()
        assert label(PLAIN, TWO_HOPS[:1], taught(server, tmp_path)).searches[0].labelled


def test_a_wrong_key_is_found_before_anything_starts(tmp_path):
    with serve(lambda body: (401, {})) as server, pytest.raises(ServiceError, match="status 401"):
        asyncio.run(Labeller(taught(server, tmp_path)).check([PLAIN]))
