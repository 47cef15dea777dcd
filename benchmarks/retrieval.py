"""Retrieval at scale: importing an index, and serving it beside a one-request-at-a-time server.

The vectors are random, except those that an import probes. Queries are real questions.
"""

import argparse
import asyncio
import json
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import aiohttp
import faiss
import numpy as np
import psutil

from cas_dist.cluster.actors import start_retrieval
from cas_dist.cluster.connection import ray_session
from cas_dist.config.loading import load_config
from cas_dist.data.questions import read_questions
from cas_dist.retrieval.encoder import Encoder
from cas_dist.retrieval.importing import OPENING_PROBES, probed_rows
from cas_dist.retrieval.index import Index

ENCODER, DIMENSION, K, CLIENTS = "intfloat/e5-base-v2", 768, 10, 256
LONE, BUSY = 40, 6 * CLIENTS


def contents(row):
    return f'"Place {row}"\n' + f"Place {row} lies {row % 997} miles from river {row % 89}. " * 14


def write_inputs(folder, rows):
    """A corpus and a flat index, as Search-R1 publishes them."""
    index, random = faiss.IndexFlatIP(DIMENSION), np.random.default_rng(0)
    vectors = random.standard_normal((rows, DIMENSION), np.float32)
    faiss.normalize_L2(vectors)
    real = [*range(OPENING_PROBES), *probed_rows(rows)]
    vectors[real] = Encoder(ENCODER).encode(list(map(contents, real)), "passage: ")
    index.add(vectors)
    faiss.write_index(index, str(folder / "flat.index"))
    with (folder / "corpus.jsonl").open("w") as file:
        file.writelines(json.dumps({"id": n, "contents": contents(n)}) + "\n" for n in range(rows))


def import_index(folder):
    """Seconds, and the peak of private memory."""
    files = [f"corpus={folder}/corpus.jsonl", f"faiss_index={folder}/flat.index"]
    command = ["index", *files, f"encoder={ENCODER}", f"index={folder}/index"]
    began, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, "-m", "cas_dist", *command])
    while process.poll() is None:
        memory = process.memory_info()
        peak = max(peak, memory.rss - memory.shared)
        time.sleep(0.02)
    assert process.returncode == 0
    return time.perf_counter() - began, peak


def simple_server(folder):
    """As users run one today: the whole index in one process, and one request at a time."""
    import socket

    import fastapi
    import uvicorn

    index, encoder = faiss.read_index(f"{folder}/flat.index"), Encoder(ENCODER, "cpu")
    app, turn = fastapi.FastAPI(), threading.Lock()

    @app.post("/retrieve")
    def retrieve(request: dict):
        with turn:
            found = index.search(encoder.encode(request["queries"], "query: "), request["topk"])
        pairs = zip(found[0][0].tolist(), found[1][0].tolist(), strict=True)
        hits = [{"document": {"id": str(n), "contents": contents(n)}, "score": s} for s, n in pairs]
        return {"result": [hits]}

    listener = socket.create_server(("127.0.0.1", 0), backlog=CLIENTS)
    print(f"Serving http://127.0.0.1:{listener.getsockname()[1]}/retrieve", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


@contextmanager
def server(*arguments):
    with subprocess.Popen([sys.executable, "-m", *arguments], stdout=subprocess.PIPE) as process:
        try:
            yield next(line for line in process.stdout if b"Serving" in line).split()[1].decode()
        finally:
            process.terminate()


async def measure(search, queries, busy):
    """A lone query's median seconds, queries a second under load, and the first results."""
    times, results, waiting = [], {}, iter(queries[LONE : LONE + busy])
    for query in queries[:LONE]:
        began = time.perf_counter()
        await search(query)
        times.append(time.perf_counter() - began)

    async def client():
        for query in waiting:
            results[query] = await search(query)

    began = time.perf_counter()
    await asyncio.gather(*(client() for _ in range(CLIENTS)))
    rate = busy / (time.perf_counter() - began)
    return np.median(times), rate, [results[query] for query in queries[LONE : LONE + CLIENTS]]


async def over_http(url, queries, busy):
    async def search(query):
        body = {"queries": [query], "topk": K, "return_scores": True}
        async with session.post(url, json=body, raise_for_status=True) as response:
            return [hit["document"]["id"] for hit in (await response.json())["result"][0]]

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        return await measure(search, queries, busy)


def over_ray(folder, queries):
    async def search(query):
        return [passage.id for passage in (await service.search.remote(query, 1.0)).passages]

    config = load_config([f"index={folder}/index"])
    with ray_session(config.cluster):
        service, *_ = start_retrieval(config)
        return asyncio.run(measure(search, queries, BUSY))


def raw_rate(folder, queries):
    index, encoder = faiss.IndexFlatIP(DIMENSION), Encoder(ENCODER, "cpu")
    index.add(Index(folder / "index").vectors)
    index.search(encoder.encode(queries[:LONE], "query: "), K)
    began = time.perf_counter()
    for first in range(LONE, LONE + BUSY, CLIENTS):
        index.search(encoder.encode(queries[first : first + CLIENTS], "query: "), K)
    return BUSY / (time.perf_counter() - began)


def compare_services(folder, questions):
    queries = list(dict.fromkeys(each.question for each in read_questions(questions)))
    assert len(queries) >= LONE + BUSY, f"this needs {LONE + BUSY} distinct questions"
    write_inputs(folder, 1_000_000)
    import_index(folder)
    figures = {}
    with server("benchmarks.retrieval", "simple", str(folder)) as url:
        figures["one at a time"] = simple = asyncio.run(over_http(url, queries, CLIENTS))
    with server("cas_dist", "serve", f"index={folder}/index", "port=0") as url:
        figures["cas serve"] = asyncio.run(over_http(url, queries, BUSY))
    figures["through Ray"] = over_ray(folder, queries)
    print(f"raw batches: {(raw := raw_rate(folder, queries)):.1f} queries/s")
    for name, (lone, rate, results) in figures.items():
        same = sum(ours == theirs for ours, theirs in zip(results, simple[2], strict=True))
        print(
            f"{name}: {rate:.1f} queries/s, {rate / simple[1]:.1f}× the simple server, "
            f"{rate / raw:.0%} of raw; lone query {1000 * lone:.0f} ms; "
            f"{same} of {CLIENTS} results equal"
        )


def time_imports(folder):
    for rows in (2_000, 200_000, 1_000_000, 2_000_000):
        write_inputs(folder, rows)
        seconds, peak = import_index(folder)
        size = (folder / "flat.index").stat().st_size
        print(f"{rows:,} rows, {size / 1e9:.2f} GB: {seconds:.1f} s, {peak / 1e9:.2f} GB private")
        shutil.rmtree(folder / "index")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["import", "serve", "simple"])
    parser.add_argument("path", type=Path, nargs="?", help="for `serve`, a file of questions")
    options = parser.parse_args()
    if options.job == "simple":
        simple_server(options.path)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            if options.job == "import":
                time_imports(Path(scratch))
            else:
                compare_services(Path(scratch), options.path)
