"""Building and importing indexes. The imported files are written by FAISS itself."""

import gzip
import json
import tracemalloc

import faiss
import numpy as np
import pytest
from support import models
from support.hub import local_hub
from support.indexes import build
from support.program import SMALL, cas, read
from test_layouts import lines, tar

from cas_dist.config import RetrievalConfig
from cas_dist.data import paper
from cas_dist.data.tables import write_rows
from cas_dist.data.world import generate_world
from cas_dist.errors import InputError
from cas_dist.retrieval import building
from cas_dist.retrieval.shard import Shard

PASSAGES = generate_world(1500)[0]


@pytest.fixture(scope="module")
def built(tmp_path_factory, tiny_encoder):
    root = tmp_path_factory.mktemp("indexing")
    write_rows(root / "corpus.jsonl", PASSAGES)
    return build(root / "index", root / "corpus.jsonl", tiny_encoder)


def flat_bytes(vectors, kind=faiss.IndexFlatIP):
    index = kind(vectors.shape[1])
    index.add(np.ascontiguousarray(vectors, np.float32))
    return faiss.serialize_index(index).tobytes()


def imported(tmp_path, encoder, parts, passages=PASSAGES):
    write_rows(tmp_path / "corpus.jsonl", passages)
    for letter, part in zip("abc", parts, strict=False):
        (tmp_path / f"part_a{letter}").write_bytes(part)
    setting = f"faiss_index={tmp_path}/part_*"
    return build(tmp_path / "index", tmp_path / "corpus.jsonl", encoder, setting)


def test_an_interrupted_build_goes_on_where_it_stopped(built, tiny_encoder, tmp_path):
    sizes = []

    def fail_late(texts):
        sizes.append(len(texts))
        if len(sizes) == 3:
            raise KeyboardInterrupt

    arguments = tmp_path / "index", built.folder.parent / "corpus.jsonl", tiny_encoder
    with pytest.raises(KeyboardInterrupt):
        build(*arguments, watch=fail_late)
    assert not (tmp_path / "index").exists()
    with next(tmp_path.glob(".*/vectors.f32")).open("ab") as file:
        file.write(b"half a row")
    again = build(*arguments, watch=fail_late)
    assert sum(sizes[4:]) == len(PASSAGES) - 1024
    assert again.manifest == built.manifest
    assert list(again.passages.at(range(len(PASSAGES)))) == PASSAGES
    np.testing.assert_allclose(again.vectors, built.vectors, atol=1e-6)


@pytest.mark.parametrize("kind", [faiss.IndexFlatIP, faiss.IndexFlatL2])
def test_an_import_copies_parts_that_split_anywhere(built, tiny_encoder, tmp_path, kind):
    whole = flat_bytes(halved := built.vectors.astype(np.float16), kind)
    index = imported(tmp_path, tiny_encoder, [whole[:7], whole[7:100_003], whole[100_003:]])
    assert (index.vectors == halved).all()
    assert index.manifest.fingerprint == built.manifest.fingerprint


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda v: flat_bytes(v)[:-4], "name all of its parts"),
        (lambda v: flat_bytes(v, lambda d: faiss.IndexHNSWFlat(d, 4)), "as an IndexFlatIP"),
        (lambda v: b"", "as an IndexFlatIP"),
        (lambda v: flat_bytes(v[:-1]), "vectors, and the corpus"),
        (lambda v: flat_bytes(np.hstack((v, 0 * v))), "128 dimensions and the encoder 64"),
        (lambda v: flat_bytes(v[:, ::-1]), "this encoder's vectors"),
        (lambda v: flat_bytes(np.vstack((v[:2000], np.roll(v[2000:], 1, 0)))), "is not the vector"),
        (lambda v: flat_bytes(np.vstack((v[:50], np.nan * v[50:51], v[51:]))), "row 50 has length"),
    ],
)
def test_vectors_that_do_not_fit_are_refused(built, tiny_encoder, tmp_path, spoil, cause):
    with pytest.raises(InputError, match=cause):
        imported(tmp_path, tiny_encoder, [spoil(built.vectors)])
    assert not any(each.is_dir() for each in tmp_path.iterdir())


def test_an_import_never_holds_the_index_and_a_shard_only_its_part(
    built, tiny_encoder, tmp_path, monkeypatch
):
    peaks, write = [], building._Build._write_vectors

    def traced(*arguments):
        tracemalloc.start()
        write(*arguments)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()

    monkeypatch.setattr(building, "ROWS_PER_COPY", 64)
    monkeypatch.setattr(building._Build, "_write_vectors", traced)
    index = imported(tmp_path, tiny_encoder, [flat_bytes(built.vectors)])
    assert peaks[0] < built.vectors.nbytes / 4
    held = [Shard(index.folder, n, RetrievalConfig(shards=4), None)._faiss for n in range(4)]
    assert np.array_equal(np.vstack([each.reconstruct_n() for each in held]), built.vectors)


def test_the_papers_data_is_fetched_by_name_and_ends_in_the_table_of_seven(
    built, tiny_encoder, tokenizer, tmp_path
):
    def rows(address, count):
        asked = ({"id": f"{n}", "question": f"{address} {n}?"} for n in range(count))
        return lines(*(each | {"golden_answers": ["x"]} for each in asked))

    sets = [name.removeprefix(f"{paper.FLASHRAG}/") for name in paper.SEVEN_SETS]
    flashrag = {name: rows(name, 2) for name in sets}
    flashrag |= {
        f"{name}/train.jsonl": rows(name, 5) + rows(sets[0], 1).replace(b'"0"', b'"9"')
        for name in ("nq", "hotpotqa")
    }
    corpus = lines(*({"id": p.id, "contents": f'"{p.title}"\n{p.text}'} for p in PASSAGES))
    flat = flat_bytes(built.vectors)
    repositories = {
        "RUC-NLPIR/FlashRAG_datasets": flashrag,
        "PeterJinGo/wiki-18-corpus": {
            "wiki-18.jsonl.gz": gzip.compress(tar({"a/b.jsonl": corpus}))
        },
        "PeterJinGo/wiki-18-e5-index": {"part_aa": flat[:9999], "part_ab": flat[9999:]},
    }
    model = models.save_model(tmp_path / "model", tokenizer)
    # The paper's own encoder would bring these parts by itself.
    settings = [f"encoder={tiny_encoder}", f"faiss_index=[{','.join(paper.VECTORS)}]"]
    settings += [f"model={model}", "agent.max_tokens=400", "agent.turn_tokens=4", *SMALL]
    with local_hub(repositories, tmp_path / "hub") as env:
        printed = cas("train", "experiment=cas", *settings, "run=run", env=env, cwd=tmp_path)
    assert f"Importing {len(PASSAGES):,} passages" in printed
    assert "Questions: 2 test, 2 calibration, 1 validation, 5 train" in printed
    table = printed.partition("On the benchmarks")[2]
    assert all(name in table for name in [*sets, "mean"])
    assert (
        list(read(tmp_path / "run/evaluation/benchmarks-t0/summary.json")["by_data_source"]) == sets
    )
    assert json.loads((tmp_path / "run/metrics.jsonl").read_text())["step"] == 1
