import csv
import json
from dataclasses import replace
from itertools import islice

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cas_dist import hub
from cas_dist.config import Config, SplitsConfig
from cas_dist.config.loading import load_config
from cas_dist.data.questions import read_questions
from cas_dist.data.records import Question
from cas_dist.data.sets import load_questions
from cas_dist.data.splits import divide_calibration, split_questions, training_batches
from cas_dist.data.tables import write_rows
from cas_dist.data.world import generate_world
from cas_dist.errors import InputError

EXPECTED = [Question("0", "Who, é?", ("007",)), Question("1", "What?", ("NA", "1.50"))]


def saved(folder, name, content):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "q.jsonl",
            '\ufeff{"question": "Who, é?", "answer": "007"}\r\n\r\n'
            '{"Question": " What?", "golden_answers": ["NA", 1.50]}',
        ),
        (
            "q.json",
            '[{"query": "Who, é?", "answers": "007"}, {"query": "What?", "answers": ["NA", 1.50]}]',
        ),
        ("q.csv", "question,answer\n\"Who, é?\",007\nWhat?,\"['NA', '1.50']\"\n"),
        ("Q.CSV", "\ufeffQuiz;\n\nQuestion; ANSWER\nWho, é?;007\n;\nWhat?;['NA', '1.50']\r\n"),
        ("q.csv", "question,answer\n\"Who, é?\",['007']\nWhat?,\"['NA'\n '1.50']\""),  # from NumPy
        (
            "q.json",
            '\n{"query": "Who, é?", "answer": "007"}\n{"query": "What?", "answer": ["NA", 1.50]}',
        ),
        ("q.tsv", "id\tquestion\tGolden Answers\n0\tWho, é?\t007\n1\tWhat?\t['NA', '1.50']"),
    ],
)
def test_questions_as_people_save_them(tmp_path, name, content):
    assert read_questions(saved(tmp_path, name, content)) == EXPECTED


def test_verl_parquet(tmp_path):
    prompt = [{"role": "user", "content": "Please: Who?"}]
    row = {
        "question": "Who?",
        "prompt": prompt,
        "reward_model": {"ground_truth": {"target": ["A"]}},
    }
    pq.write_table(pa.Table.from_pylist([row]), tmp_path / "q.parquet")
    assert read_questions(tmp_path / "q.parquet") == [Question("0", "Who?", ("A",), (), (*prompt,))]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("q.jsonl", '{"question": "a", "answer": "b"}\n{oops', "line 2: not valid JSON"),
        ("q.jsonl", '\n{"question": "a", "answer": [" "]}', "line 2: nothing under golden_answers"),
        ("q.jsonl", '{"id": 1, "question": "a", "answer": "b"}\n' * 2, "line 2: the id 1"),
        ("q.jsonl", '{"question": "a", "answer": {"a": "b"}}', "line 1: expected text"),
        ("q.jsonl", '{"question": "\\ud83d", "answer": "b"}', "line 1: .*surrogates"),
        ("q.json", '[\n{"question": "a", "answer": "b"},\n{oops}]', "line 3: not valid JSON"),
        ("q.jsonl.gz", "plain", "cannot be read"),
        ("q.csv", "question,answer\na,['it's']", "looks like a list"),
        ("q.jsonl", "[" * 100_000, "line 1: the JSON is nested"),
        ("q.jsonl", "", "has no rows"),
        ("q.csv", "question,answer\nHow many?,1,000", "line 2: more cells than columns"),
        ("q.csv", 'question,answer\na,b\n"open,c\nd,e', "line 3: unexpected end"),
        ("q.csv", "q,a\nx,y", "no header"),
        ("q.csv", "question,answer\né,b".encode("cp1252"), "not UTF-8"),
        ("q.parquet", "text", "q.parquet"),
        ("q.xlsx", "", "must end in"),
    ],
)
def test_bad_files_name_the_place_and_the_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read_questions(saved(tmp_path, name, content))


text = st.text('ab ,;"\t\n\\é\u2028', min_size=1).map(str.strip).filter(bool)


@given(st.lists(st.tuples(text, text), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_any_text_survives_a_round_trip(tmp_path_factory, pairs, delimiter):
    folder = tmp_path_factory.getbasetemp()
    questions = [Question(str(n), asked, (answer,)) for n, (asked, answer) in enumerate(pairs)]
    write_rows(folder / "q.jsonl", questions)
    with (folder / "q.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([("question", "answer"), *pairs])
    assert read_questions(folder / "q.jsonl") == read_questions(folder / "q.csv") == questions


def test_splits_are_disjoint_even_in_wording_and_ignore_the_files_order():
    questions = generate_world(40)[1]
    questions += [replace(q, id=f"{q.id}b", question=q.question.upper()) for q in questions[::3]]
    config = SplitsConfig(test=30, calibration=20)
    splits = vars(split_questions(questions, config))
    wordings = [{each.question.lower() for each in part} for part in splits.values()]
    assert [len(each) for each in wordings] == [30, 20, 7, 83]
    assert len(set.union(*wordings)) == 140
    assert sum(map(len, splits.values())) == len(questions)
    again = vars(split_questions(questions[::-1], config))
    assert all({q.id for q in again[name]} == {q.id for q in splits[name]} for name in splits)


def test_each_epoch_meets_every_question_once_in_a_new_order():
    stream = [n for batch in islice(training_batches(range(10), 4, seed=0), 5) for n in batch]
    assert sorted(stream[:10]) == sorted(stream[10:]) == list(range(10))
    assert stream[:10] != stream[10:]
    assert next(training_batches(range(10), 10, seed=1)) != stream[:10]


def test_the_worlds_answers_are_in_their_evidence_unless_it_is_missing():
    passages, questions = generate_world(300)
    by_id = {passage.id: passage for passage in passages}
    assert len(by_id) == len(passages)
    complete = [q for q in questions if all(id in by_id for id in q.gold_passage_ids)]
    assert 0.85 < len(complete) / len(questions) < 0.98
    assert {len(question.gold_passage_ids) for question in complete} == {1, 2}
    for question in complete:
        first, last = by_id[question.gold_passage_ids[0]], by_id[question.gold_passage_ids[-1]]
        assert first.title in question.question
        assert question.answers[0] in last.text
        assert first is last or last.title in first.text


@pytest.mark.parametrize(
    "columns",
    [
        {"gold_titles": ["A", "B"]},
        {"supporting_facts": [["A", 0], ["B", 2], ["A", 1]]},
        {"supporting_facts": {"title": ["A", "B", "B"], "sent_id": [0, 1, 2]}},
        {"metadata": {"supporting_facts": {"title": ["A", "B"], "sent_id": [0, 1]}}},
    ],
)
def test_gold_titles_in_each_layout_survive_being_saved_as_a_split(tmp_path, columns):
    row = {"question": "Why?", "answer": "So", "data_source": "hotpotqa"}
    (tmp_path / "q.jsonl").write_text(json.dumps(row | columns))
    [question] = read_questions(tmp_path / "q.jsonl")
    assert (question.gold_titles, question.data_source) == (("A", "B"), "hotpotqa")
    write_rows(tmp_path / "split.jsonl", [question])
    assert read_questions(tmp_path / "split.jsonl") == [question]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("q.txt", "\ufeffWho, then?\r\n\r\nWhy?\r\n"),
        ("q.csv", 'My list\nQuestion\n"Who, then?"\n\nWhy?'),
        ("q.csv", "question\nWho, then?\nWhy?\n"),
        ("q.csv", "id;question;answer\n1;Who, then?;\n2;Why?;So\n"),
    ],
)
def test_questions_to_ask_need_no_answers(tmp_path, name, text):
    (tmp_path / name).write_text(text, "utf-8", newline="")
    questions = read_questions(tmp_path / name, need="nothing")
    assert [each.question for each in questions] == ["Who, then?", "Why?"]


def test_the_two_calibrations_share_no_question_and_count_a_copy_once():
    questions = [Question(str(n), f"Why {n % 9}?", ("So",)) for n in range(30)]
    parts = [[each.question for each in part] for part in divide_calibration(questions, Config())]
    assert (list(map(len, parts)), len({*parts[0], *parts[1]})) == ([5, 4], 9)


def test_files_in_a_list_keep_their_ids_and_data_sets_apart(tmp_path):
    for folder, source in (("a", "nq"), ("b", "nq"), ("c", "hotpotqa"), ("d", None)):
        (tmp_path / folder).mkdir()
        row = {"question": "Why?", "answer": "So", "data_source": source}
        (tmp_path / folder / "q.jsonl").write_text(json.dumps(row))
    files = ", ".join(f"{tmp_path}/{folder}/q.jsonl" for folder in "abcd")
    questions = load_questions(load_config([f"questions=[{files}]"]))
    assert [each.id for each in questions] == [f"{folder}/q.jsonl:0" for folder in "abcd"]
    sources = ["a/q.jsonl:nq", "b/q.jsonl:nq", "hotpotqa", "d/q.jsonl"]
    assert [each.data_source for each in questions] == sources


def test_tir_reads_gsm8k_in_the_hubs_layout(tmp_path, monkeypatch):
    row = {"question": "How many?", "answer": "Twice 600 is <<2*600=1200>>1200.\n#### 1,200"}
    pq.write_table(pa.Table.from_pylist([row]), file := tmp_path / "train.parquet")
    files = {("openai/gsm8k", "main/train-00000-of-00001.parquet", "dataset"): file}
    monkeypatch.setattr(hub, "hf_hub_download", lambda *at, repo_type: files[*at, repo_type])
    [question] = load_questions(load_config(["experiment=tir"]))
    assert question.answers == ("1,200",)
