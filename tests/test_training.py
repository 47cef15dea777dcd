"""Whole runs of the real program, on two of each kind of actor, with a small random model."""

import json
import os
import re
import shutil
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest
import ray
from support import reference
from support.chaos import title
from support.program import BY_ANSWER, SMALL, cas, read, rows, served, tiny_run
from support.services import serper, serve

from cas_dist.cli import main
from cas_dist.cluster.actors import start_retrieval
from cas_dist.cluster.connection import ray_session
from cas_dist.config.loading import load_config
from cas_dist.data.questions import read_questions
from cas_dist.data.records import Question
from cas_dist.data.tables import write_rows
from cas_dist.data.world import generate_world
from cas_dist.errors import RunError

STEPS, QUESTIONS, GROUP = 3, 7, 4


@pytest.fixture(scope="module")
def settings(tmp_path_factory, tokenizer, tiny_encoder):
    sizes = f"steps={STEPS}", f"grpo.questions_per_step={QUESTIONS}", f"grpo.group_size={GROUP}"
    return [*tiny_run(tmp_path_factory.mktemp("training"), tokenizer, tiny_encoder), *sizes]


@pytest.fixture(scope="module")
def run(tmp_path_factory, settings):
    folder = tmp_path_factory.mktemp("runs") / "first run"
    layout = ["cluster.rollout_workers=2", "cluster.learner_ranks=2", "retrieval.shards=2"]
    printed = cas("train", *settings, *layout, "learner.zero_stage=3", f"run={folder}")
    assert printed.strip().endswith(f"Model: {folder}/model")
    return folder


@pytest.fixture(scope="module")
def metrics(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def test_each_step_samples_whole_groups_from_the_latest_weights(run, metrics):
    training = {question.id for question in read_questions(run / "splits/train.jsonl")}
    assert [row["step"] for row in metrics] == [1, 2, 3]
    for logged in metrics:
        episodes = [row for row in rows(run / "episodes") if row["step"] == logged["step"]]
        ids = np.reshape([row["question_id"] for row in episodes], (QUESTIONS, GROUP))
        assert (ids == ids[:, :1]).all()
        assert len(set(ids[:, 0]) & training) == QUESTIONS
        assert {row["policy_version"] for row in episodes} == {logged["step"] - 1}
        assert logged["reward"] == pytest.approx(np.mean([row["reward"] for row in episodes]))
        assert logged["logprob_gap"] < 1e-4
        assert logged["searches_per_episode"] > 0.5


def test_aci_weighs_by_its_threshold_and_follows_its_recurrence(run, metrics):
    alpha = 0.25
    for logged in metrics:
        episodes = [row for row in rows(run / "episodes") if row["step"] == logged["step"]]
        flagged = [row["score"] > logged["aci_threshold"] for row in episodes]
        assert [row["weight"] for row in episodes] == [0.5 if each else 1 for each in flagged]
        assert logged["aci_alpha"] == pytest.approx(alpha)
        alpha += 0.1 * (0.25 - np.mean(flagged))


def test_the_retrieval_threshold_is_tracked_and_then_refitted_for_the_export(run, metrics):
    alpha = 0.2
    for logged in (logged for logged in metrics if logged["coverage"] is not None):
        assert logged["retrieval_alpha"] == pytest.approx(alpha)
        alpha += 0.02 * (0.2 - logged["retrieval_error"])
    assert len({logged["retrieval_threshold"] for logged in metrics}) > 1
    exported, after = (
        read(run / "model/calibration.json"),
        read(run / "evaluation/after-t0/summary.json"),
    )
    assert exported["threshold"] == after["threshold"]
    assert exported["label_sources"] == {"answer": 60}
    assert read(run / "model/abstention.json")["questions"] == 60


def test_evaluation_has_a_row_for_each_question_in_order_and_they_give_the_summary(run):
    ids = [question.id for question in read_questions(run / "splits/test.jsonl")]
    [outcome] = read(run / "summary.json")["outcomes"]
    for stage in ("before", "after"):
        episodes = rows(run / f"evaluation/{stage}-t0/episodes.parquet")
        assert [row["question_id"] for row in episodes] == ids
        rescored = [row["answer"] in row["answers"] for row in episodes]
        shown = [len(search["shown"]) for row in episodes for search in row["searches"]]
        for summary in (outcome[stage], read(run / f"evaluation/{stage}-t0/summary.json")):
            assert summary["exact_match"] == pytest.approx(np.mean(rescored))
            assert summary["passages_per_search"] == pytest.approx(np.mean(shown))


def test_the_export_is_the_trained_model_and_cas_eval_repeats_its_evaluation(run, tmp_path):
    weights = [reference.load(each).lm_head.weight for each in (run / "warm-start", run / "model")]
    assert 0 < (weights[0] - weights[1]).abs().max() < 1e-2

    cas("eval", f"run={run}", f"out={tmp_path}/out", "cluster.precision=fp32")
    again = rows(tmp_path / "out/episodes.parquet")
    first = rows(run / "evaluation/after-t0/episodes.parquet")
    assert [row["text"] for row in again] == [row["text"] for row in first]


def test_cas_ask_answers_above_its_threshold_and_abstains_below(run, tmp_path):
    episodes = rows(run / "evaluation/after-t0/episodes.parquet")
    confidences = [np.exp(-row["score"]) if row["answer"] else 0 for row in episodes]
    threshold = np.mean(np.sort(confidences)[[19, 20]])
    # This model is too poor to promise anything, so it is given the record of a good one.
    model = shutil.copytree(run / "model", tmp_path / "model")
    record = read(model / "abstention.json")
    record["abstention"]["cutoffs"] = [{"threshold": threshold, "answered": 50, "wrong": 1}]
    (model / "abstention.json").write_text(json.dumps(record))
    (tmp_path / "asked.txt").write_text("\n".join(row["question"] for row in episodes))

    files = f"questions={tmp_path}/asked.txt", f"out={tmp_path}/replies.jsonl"
    printed = cas("ask", f"model={model}", *files, *SMALL)
    assert "at most 20% of the answers given are wrong" in printed
    replies = [json.loads(line) for line in (tmp_path / "replies.jsonl").read_text().splitlines()]
    assert {reply["answer"] is None for reply in replies} == {True, False}
    for reply, row, confidence in zip(replies, episodes, confidences, strict=True):
        assert reply["confidence"] == pytest.approx(confidence, abs=1e-4)
        assert reply["answer"] == (row["answer"] if confidence > threshold else None)
        shown = {id for search in row["searches"] for id in search["shown"]}
        assert {passage["id"] for passage in reply["passages"]} == shown


def test_cas_serve_keeps_the_agent_loaded_even_if_its_engine_dies(run):
    episodes = rows(run / "evaluation/after-t0/episodes.parquet")[:4]
    with served(f"run={run}", *SMALL) as url:
        family = psutil.Process().children(recursive=True)
        [engine] = [each for each in family if title(each).startswith("ray::RolloutWorker")]
        for row in episodes:
            if row is episodes[2]:
                engine.kill()
            reply = httpx.post(f"{url}/ask", json={"question": row["question"]}, timeout=300).json()
            assert reply["answer"] == (row["answer"] or None)
            assert reply["promises"][1].startswith("Promise on evidence")
        search = next(row["searches"][0] for row in episodes if row["searches"])
        for calibrated, size in ((True, len(search["shown"])), (None, 3)):
            body = {"queries": [search["query"]], "calibrated": calibrated}
            [found] = httpx.post(f"{url}/retrieve", json=body).json()["result"]
            assert (found[0]["id"], len(found)) == (search["shown"][0], size)


def test_the_python_page_answers_as_the_evaluation_did(run, tmp_path):
    episodes = rows(run / "evaluation/after-t0/episodes.parquet")[:4]
    page = (Path(__file__).parent.parent / "docs/library.md").read_text()
    source = re.search(r"```python\n(from cas_dist.api .*?)```", page, re.DOTALL)[1]
    source = source.replace('"runs/mine"', repr((str(run), *SMALL))[1:-1])
    exec(source, names := {"questions": [row["question"] for row in episodes]})
    assert [reply.answer for reply in names["replies"]] == [x["answer"] or None for x in episodes]
    assert not ray.is_initialized()


def test_after_the_corpus_changes_cas_ask_refuses_until_cas_calibrate_refits(run, tmp_path, capsys):
    copy = shutil.copytree(run, tmp_path / "run")
    passages, questions = generate_world(300)
    write_rows(corpus := tmp_path / "corpus.jsonl", passages[5:])
    write_rows(tmp_path / "all.jsonl", questions)
    asked = ["ask", f"run={copy}", "If x=1, where was Nelo born?", f"cache={tmp_path}"]
    for change, cause in (
        (f"corpus={corpus}", "run `cas calibrate`"),
        ("retrieval.pool_size=5", "retrieval.pool_size=10, not 5"),
        ("agent.max_turns=9", "another agent.max_turns"),
    ):
        assert main([*asked, change]) == 1
        assert cause in capsys.readouterr().err

    changed = f"corpus={corpus}", f"questions={tmp_path}/all.jsonl", f"cache={tmp_path}"
    printed = cas("calibrate", f"run={copy}", *changed, "retrieval.rule=lac", BY_ANSWER, *SMALL)
    held_out = sum(
        len(read_questions(run / f"splits/{n}.jsonl")) for n in ("calibration", "validation")
    )
    assert f"Leaving out {len(questions) - held_out} questions" in printed
    old, new = (read(folder / "model/calibration.json") for folder in (run, copy))
    assert (new["rule"], new["encoder"]) == ("lac", old["encoder"])
    assert new["index"] != old["index"]
    assert read(copy / "model/abstention.json")["conditions"]["index"] == new["index"]

    lines = cas(*asked, *SMALL).splitlines()
    assert lines[0] == "Question: If x=1, where was Nelo born?"
    assert lines[-2].startswith("No promise on answers")
    assert "the first search shows evidence at least 80% of the time" in lines[-1]


def test_cas_eval_samples_two_sets_with_web_search_and_a_users_reward(run, tmp_path):
    (tmp_path / "mine.py").write_text("def seven(episode): return 7")
    sets = f"questions=[{run}/splits/test.jsonl,{run}/splits/validation.jsonl]"
    sampled = "evaluation.samples=2", "evaluation.temperatures=[0.5]", "retrieval.rule=top_k"
    with serve(serper(generate_world(300)[0])) as server:
        web = "tool=web", f"web.url={server.url}", "web.rate_per_s=200", "reward=mine:seven"
        options = {"cwd": tmp_path, "env": os.environ | {"SERPER_API_KEY": "not-a-real-key"}}
        printed = cas("eval", f"run={run}", sets, "out=out", *sampled, *web, *SMALL, **options)
    summary, episodes = read(tmp_path / "out/summary.json"), rows(tmp_path / "out/episodes.parquet")
    queries = {search["query"] for row in episodes for search in row["searches"]}
    assert sorted(request.body["q"] for request in server.requests) == sorted(queries) != []
    assert list(summary["by_data_source"]) == ["test.jsonl", "validation.jsonl"]
    tested = summary["by_data_source"]["test.jsonl"]
    assert (tested["episodes"], tested["reward"], tested["passages_per_search"]) == (66, 7, 3)
    assert tested["intervals"]["pass_at_2"][1] > tested["pass_at_2"]
    written = [file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()]
    assert not any(b"not-a-real-key" in each for each in [*written, printed.encode()])


def test_a_multirun_reuses_the_stages_and_the_splits_and_scores_benchmarks(run, settings, tmp_path):
    for name, count in (("a", 2), ("b", 3)):
        write_rows(
            tmp_path / f"{name}.jsonl",
            [Question(f"{n}", f"{name} {n}?", ("x",)) for n in range(count)],
        )
    more = "seed=1", "steps=1", f"run={tmp_path}", f"benchmarks={tmp_path}/*.jsonl"
    printed = cas("train", "--multirun", *settings, "method=cas,search_r1", *more)
    cas_arm, baseline = tmp_path / "method=cas", tmp_path / "method=search_r1"
    assert re.search(r"a.jsonl +2 +0.000.*\n +b.jsonl +3 +0.000.*\n +mean +0.000", printed)
    assert len(rows(cas_arm / "evaluation/benchmarks-t0/episodes.parquet")) == 5
    assert "Indexing" not in printed
    assert printed.count("Warm start: reusing") == 2
    assert "Calibration: reusing" in printed
    for name in ("train", "calibration", "validation", "test"):
        path = f"splits/{name}.jsonl"
        assert (baseline / path).read_text() == (run / path).read_text()
    assert {row["weight"] for row in rows(baseline / "episodes")} == {1}
    assert "| method=search_r1 | 33 shared questions |" in (tmp_path / "report.md").read_text()
    assert list(baseline.glob("tensorboard/events.*"))


def test_a_shard_reloads_while_searches_wait_until_its_restarts_run_out(run):
    index = read(run / "model/agent.json")["settings"]["index"]
    overrides = "retrieval.shards=2", "retrieval.cache_mib=0", "cluster.max_restarts=1"
    config = load_config([f"index={index}", *overrides])

    def search_after_a_kill(query):
        children = psutil.Process().children(recursive=True)
        shards = [each for each in children if "ray::Shard" in " ".join(each.cmdline())]
        max(shards, key=psutil.Process.create_time).kill()
        return ray.get(service.search.remote(query, 1.0))

    with ray_session(config.cluster):
        commands = [" ".join(each.cmdline()) for each in psutil.Process().children(recursive=True)]
        assert not any("dashboard.py" in command for command in commands)
        assert ray.nodes()[0]["NodeManagerAddress"] == "127.0.0.1"

        service, *_ = start_retrieval(config)
        before = ray.get(service.search.remote("river", 1.0))
        assert search_after_a_kill("river").passages == before.passages
        with pytest.raises(RunError, match="a shard died while searching"):
            search_after_a_kill("river")
