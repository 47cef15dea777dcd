"""`cas calibrate`: each question is its own query, and a third are held out to check the fit."""

import asyncio
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from cas_dist.calibration.threshold import Calibration, fit_threshold
from cas_dist.config import RetrievalConfig
from cas_dist.config.loading import load_config, required
from cas_dist.data.readers import read_questions
from cas_dist.data.records import Question
from cas_dist.data.splits import hold_out_a_third
from cas_dist.display import coverage_line, say, stage
from cas_dist.episode import Search
from cas_dist.errors import InputError
from cas_dist.evaluation.metrics import search_row, summarize_searches
from cas_dist.retrieval.index import open_index
from cas_dist.retrieval.service import KEEP_POOL, local_service, passages_to_show
from cas_dist.storage import read_record, write_json
from cas_dist.tools.search import record_search


def run(overrides: Sequence[str]) -> None:
    config = load_config(overrides)
    retrieval, folder, out = config.retrieval, required(config, "index"), required(config, "out")
    if retrieval.rule == "top_k":
        raise InputError("retrieval.rule=top_k has no threshold to calibrate")
    if out.exists():
        read_record(out, Calibration)  # an older one may be overwritten, and nothing else
    manifest = open_index(folder, config.corpus, config.encoder).manifest
    fitting, held_out = hold_out_a_third(read_questions(required(config, "questions")))

    searches = asyncio.run(_search(folder, retrieval, fitting + held_out))
    calibration = fit_threshold(searches[: len(fitting)], retrieval, manifest.fingerprint)
    if calibration.shortfall:
        raise InputError(calibration.shortfall)
    served = [
        replace(each, shown=passages_to_show(each.similarities, retrieval, calibration.threshold))
        for each in searches[len(fitting) :]
    ]
    checked = summarize_searches([search_row(search) for search in served])

    report = checked | {"mean_passages": checked["passages_per_search"], "held_out": len(served)}
    del report["passages_per_search"]
    write_json(out, asdict(calibration) | report)
    say(f"Threshold {calibration.threshold:.4f}, from {calibration.n} searches, is in {out}")
    say(f"On {len(served)} held-out questions: {coverage_line(checked)}")


async def _search(folder: Path, config: RetrievalConfig, questions: list[Question]) -> list[Search]:
    with stage("Searching", len(questions)) as advance:
        service = local_service(folder, config)
        await service.check()

        async def search(question: Question) -> Search:
            pool = await service.search(question.question, KEEP_POOL)
            advance(1)
            return record_search(question, [], question.question, pool, pool.shown)

        return await asyncio.gather(*map(search, questions))
