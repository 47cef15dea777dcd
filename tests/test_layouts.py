"""The layouts of public data sets, written out by hand, and the ways they are packed."""

import bz2
import gzip
import io
import json
import lzma
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.hub import local_hub
from support.program import cas

from cas_dist.config.loading import load_config
from cas_dist.data.corpus import Corpus
from cas_dist.data.documents import cut
from cas_dist.data.records import Passage
from cas_dist.data.sets import load_questions
from cas_dist.errors import InputError
from cas_dist.hashing import file_fingerprint


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def parquet(*rows):
    pq.write_table(pa.Table.from_pylist(rows), file := io.BytesIO())
    return file.getvalue()


def tar(files):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def save(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def questions(*overrides, need="answers"):
    return load_questions(load_config(overrides), need)


def passages(*overrides):
    return list(Corpus(load_config(overrides)))


ASKED = {"id": "q", "question": "Why?"}
CONTEXT = [["A", ["One.", " Two."]], ["B", ["Three."]]]
COLUMNS = {"title": ["A", "B"], "sentences": [["One.", "Two."], ["Three."]]}
FACTS = {"title": ["B"], "sent_id": [0]}
MUSIQUE = ASKED | {
    "answer": "007",
    "answer_aliases": ["NA"],
    "paragraphs": [
        {"title": "A", "paragraph_text": "One. Two.", "is_supporting": False},
        {"title": "B", "paragraph_text": "Three.", "is_supporting": True},
    ],
}
SPANS = [{"text": text, "answer_start": 0} for text in ("007", "007", "NA")]
IMPOSSIBLE = {"id": "r", "question": "How?", "answers": [], "is_impossible": True}
SQUAD = {
    "version": "v2.0",
    "data": [
        {
            "title": "A",
            "paragraphs": [{"context": "One. Two.", "qas": [ASKED | {"answers": SPANS}]}],
        },
        {"title": "B", "paragraphs": [{"context": "Three.", "qas": [IMPOSSIBLE]}]},
    ],
}
OWN = {"_id": "q", "question": "Why?", "answer": "007", "supporting_facts": [["B", 0]]}
QA_FILES = {
    "hotpot.json": json.dumps([OWN | {"context": CONTEXT}], indent=1).encode(),
    "hotpot.parquet": parquet(OWN | {"supporting_facts": FACTS, "context": COLUMNS}),
    "2wiki.parquet": parquet(
        OWN | {"supporting_facts": '[["B", 0]]', "context": json.dumps(CONTEXT)}
    ),
    "flashrag.jsonl": lines(
        ASKED
        | {"golden_answers": ["007"], "metadata": {"supporting_facts": FACTS, "context": COLUMNS}}
    ),
    "musique.jsonl": lines(MUSIQUE | {"answerable": False}, MUSIQUE | {"answerable": True}),
    "squad.json": json.dumps(SQUAD).encode(),
    "squad.parquet": parquet(
        ASKED
        | {
            "title": "A",
            "context": "One. Two.",
            "answers": {"text": ["007", "NA"], "answer_start": [0, 0]},
        },
        IMPOSSIBLE
        | {"title": "B", "context": "Three.", "answers": {"text": [], "answer_start": []}},
    ),
}


@pytest.mark.parametrize("name", QA_FILES)
def test_a_qa_file_gives_its_questions_and_its_paragraphs(tmp_path, name):
    save(tmp_path, QA_FILES)
    [question] = questions(f"questions={name}")
    answers = ("007", "NA") if name.startswith(("musique", "squad")) else ("007",)
    assert (question.id, question.question, question.answers) == ("q", "Why?", answers)
    assert question.gold_titles == (() if name.startswith("squad") else ("B",))
    found = passages(f"corpus=[{name},{'hotpot.json' if name != 'hotpot.json' else 'squad.json'}]")
    assert [(each.title, each.text) for each in found] == [("A", "One. Two."), ("B", "Three.")]


def test_verl_files_with_no_question_column_or_with_sets_that_share_ids(tmp_path):
    row = {"id": "test_0", "reward_model": {"ground_truth": "1,000"}}
    row["prompt"] = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "A?"}]
    rows = [
        row | {"data_source": s, "extra_info": {"question": q}}
        for s, q in (("a", None), ("b", "B?"))
    ]
    save(tmp_path, {"q.parquet": parquet(*rows)})
    read = [(each.id, each.question, each.answers) for each in questions("questions=q.parquet")]
    assert read == [("a:test_0", "A?", ("1,000",)), ("b:test_0", "B?", ("1,000",))]


def test_beir(tmp_path):
    header = b"query-id\tcorpus-id\tscore\n"
    files = {
        "queries.jsonl": lines(*({"_id": id, "text": f"{id}?", "metadata": {}} for id in "abc")),
        "corpus.jsonl": lines({"_id": "07", "title": "T", "text": ""}, {"_id": "8", "text": ""}),
        "qrels/test.tsv": header + b"a\t07\t2\na\t8\t0\n",
        "qrels/dev.tsv": header + b"c\t8\t1\n",
    }
    save(tmp_path / "set", files)
    gold = {
        each.question: each.gold_passage_ids for each in questions("questions=set", need="evidence")
    }
    assert gold == {"a?": ("07",), "c?": ("8",)}
    only_dev = questions("questions=set/queries.jsonl", "qrels=set/qrels/dev.tsv", need="evidence")
    assert [each.id for each in only_dev] == ["c"]
    assert passages("corpus=set") == [Passage("07", "T", ""), Passage("8", "", "")]
    with pytest.raises(InputError, match="line 1: nothing under golden_answers"):
        questions("questions=set")


ROWS = lines(
    {"contents": '"T"\nx\ny'},
    {"contents": "T\nx\ny"},
    {"title": "T", "text": "x\ny"},
    {"title": "T", "contents": "T\nx\ny"},
)
PACKED = {
    "c.JSONL.GZ": gzip.compress(ROWS),
    "c.jsonl.bz2": bz2.compress(ROWS),
    "c.jsonl.xz": lzma.compress(ROWS),
    "c.json.zst": pa.compress(ROWS, "zstd", asbytes=True),
    "wiki-18.jsonl.gz": gzip.compress(tar({"data00/dump.jsonl": ROWS})),
    "wiki-18.jsonl": tar({"./data00/dump.jsonl": ROWS, "./data00/._dump.jsonl": b"\xff"}),
    "c.tar.zst": pa.compress(tar({"a.png": b"\xff" * 9999, "c.jsonl": ROWS}), "zstd", asbytes=True),
    "c.zip": zipped({"c.jsonl": ROWS, "__MACOSX/._c.jsonl": b"\xff"}),
    "c.parquet.gz": gzip.compress(parquet(*[{"title": "T", "text": "x\ny"}] * 4)),
    "dpr.tsv.gz": gzip.compress(b"text\ttitle\n" + b'"x\ny"\tT\n' * 4),
}


@pytest.mark.parametrize("name", PACKED)
def test_packed_corpora_read_like_plain_ones_and_a_cut_one_is_refused(tmp_path, name):
    save(
        tmp_path,
        {name: PACKED[name], f"cut/{name}": PACKED[name][: min(600, len(PACKED[name]) // 2)]},
    )
    assert passages(f"corpus={name}") == [Passage(str(n), "T", "x\ny") for n in range(4)]
    with pytest.raises(InputError, match=name):
        passages(f"corpus=cut/{name}")


def test_an_archive_of_two_splits_is_not_read_as_one(tmp_path):
    row = lines({"question": "Why?", "answer": "So"})
    save(tmp_path, {"q.zip": zipped({"train.jsonl": row, "test.jsonl": row})})
    with pytest.raises(InputError, match="holds train.jsonl and test.jsonl"):
        questions("questions=q.zip")


def test_columns_with_other_names(tmp_path):
    files = {
        "q.csv": b"No.;Frage;Die Antwort\n01;Why?;None\n",
        "c.jsonl": lines({"Key": 7, "doc": {"Name": "T", "body": "x"}}),
    }
    save(tmp_path, files)
    names = "columns.id=No.", "columns.question=frage", "columns.answers=Die Antwort"
    [question] = questions("questions=q.csv", *names)
    assert (question.id, question.question, question.answers) == ("01", "Why?", ("None",))
    names = "corpus=c.jsonl", "columns.passage_id=key", "columns.text=doc.body"
    assert passages(*names, "columns.title=doc.name") == [Passage("7", "T", "x")]
    with pytest.raises(InputError, match="columns.title=nmae: no row has"):
        passages(*names, "columns.title=nmae")


def test_corpora_that_share_ids_are_refused_or_kept_apart(tmp_path):
    save(tmp_path, {f"{name}.jsonl": lines({"id": 0, "text": name}) for name in "ab"})
    with pytest.raises(InputError, match="b.jsonl, line 1: .* twice, first in .*a.jsonl, line 1"):
        passages("corpus=*.jsonl")
    apart = passages("corpus=*.jsonl", "corpora.prefix_ids=true")
    assert [each.id for each in apart] == ["a.jsonl:0", "b.jsonl:0"]


def test_a_folder_of_notes(tmp_path, capsys):
    markdown = (
        "---\na: b\n---\n# Trips\n## Peru\nLima.\n```\n# code\n```\n## Idea\nChile\n-----\nCold."
    )
    files = {
        "a/trips.MD": ("\ufeff" + markdown.replace("\n", "\r\n")).encode(),
        "b.txt": b"# Plain",
    }
    save(tmp_path / "notes", files | {"scan.pdf": b"\xff", ".git/x.txt": b"hidden"})
    assert passages("corpus=notes") == [
        Passage("a/trips.MD#1", "trips", "---\na: b\n---"),
        Passage("a/trips.MD#2", "trips > Trips > Peru", "Lima.\n```\n# code\n```"),
        Passage("a/trips.MD#3", "trips > Trips > Idea", "Idea"),
        Passage("a/trips.MD#4", "trips > Trips > Chile", "Cold."),
        Passage("b.txt#1", "b", "# Plain"),
    ]
    passages("corpus=notes")
    assert capsys.readouterr().err.count("(1 .pdf)") == 1


def test_a_fingerprint_follows_all_that_decides_the_passages(tmp_path):
    def of(*overrides):
        return Corpus(load_config(overrides)).fingerprint

    save(tmp_path, {"notes/a.txt": b"one", "c.jsonl": ROWS})
    assert of("corpus=c.jsonl") == file_fingerprint(tmp_path / "c.jsonl")  # as in stored indexes
    seen = [of("corpus=c.jsonl"), of("corpus=c.jsonl", "columns.text=title"), of("corpus=notes")]
    seen += [of("corpus=notes", "corpora.passage_chars=99"), of("corpus=notes/a.txt")]
    seen += [of("corpus=notes/a.txt", "corpora.passage_chars=99")]
    save(tmp_path, {"notes/a.txt": b"other"})
    assert len({*seen, of("corpus=notes")}) == 7


@given(st.text("ab .\n。"), st.integers(2, 12))
def test_cutting_loses_nothing_and_keeps_to_the_limit(text, limit):
    parts = list(cut(text, limit))
    assert "".join("".join(parts).split()) == "".join(text.split())
    assert all(0 < len(part) <= limit for part in parts)


def test_cuts_prefer_paragraphs_then_sentences():
    assert list(cut("One two three.\n\nA. B c d e. F g h i j k l", 20)) == [
        *("One two three.", "A. B c d e.", "F g h i j k l")
    ]


def test_a_hub_data_set_by_name(tmp_path):
    names = "main/train-00000-of-00002", "main/train-00001-of-00002", "main/test-00000-of-00001"
    files = {f"{name}.parquet": parquet({"question": name, "answer": "a"}) for name in names}
    two = files | {"other/train.jsonl": b"{}"}
    with local_hub({"o/one": files | {"README.md": b"x"}, "o/two": two}, tmp_path) as env:

        def read(address):
            printed = cas("inspect", f"questions=hf://datasets/o/{address}", env=env)
            return tuple(json.loads(line)["question"] for line in printed.splitlines())

        assert read("one") == read("two/main") == names[:2]
        assert read("one/test") == read(f"two/{names[2]}.parquet") == names[2:]
        with pytest.raises(AssertionError, match="it has main/test, main/train, other/train"):
            read("two")
        with pytest.raises(AssertionError, match="will not serve"):
            read("none")
