"""`cas calibrate`: both thresholds of a trained agent, or q̂ for a search tool alone."""

import asyncio
from collections.abc import Sequence
from dataclasses import asdict

from cas_dist.calibration.direct import DirectSearcher
from cas_dist.calibration.promises import answer_promise, evidence_promise
from cas_dist.calibration.threshold import Calibration, fit_threshold, require_reachable
from cas_dist.config import Config
from cas_dist.config.loading import load_config, required
from cas_dist.conformal import KEEP_POOL
from cas_dist.data.questions import read_questions
from cas_dist.data.records import Question
from cas_dist.data.sets import load_questions
from cas_dist.data.splits import divide_calibration, hold_out_a_third, without
from cas_dist.display import coverage_line, say
from cas_dist.errors import InputError
from cas_dist.evaluation.metrics import Row, Summary, episode_row, summarize
from cas_dist.inputs import check_agent, check_retrieval, with_index_folder
from cas_dist.retrieval.binding import manifest_of
from cas_dist.runs.export import export_settings, export_thresholds, exported_config, named_places
from cas_dist.runs.folder import RunFolder
from cas_dist.storage import read_record, write_json

REPORTED = ("labelled_share", "pool_recall", "coverage", "marginal_coverage", "saw_all_evidence")


def run(overrides: Sequence[str]) -> None:
    if named_places(overrides).run is None:
        _calibrate_search(load_config(overrides))
    else:
        _calibrate_run(with_index_folder(exported_config(overrides, "calibration")))


def _calibrate_run(config: Config) -> None:
    run = RunFolder(required(config, "run"))
    if config.out or config.model != str(run.model.resolve()):
        raise InputError("run= refits its own model folder, and takes neither out= nor model=")
    given = load_questions(config)
    used = [each for name in ("train", "test") for each in read_questions(run.split(name))]
    if not (questions := without(given, used)):
        raise InputError("all these questions are in the run's training or test split")
    if left_out := len(given) - len(questions):
        say(f"Leaving out {left_out:,} questions that are in the run's training or test split")
    for_threshold, for_answers = divide_calibration(questions, config)
    check_agent(config, questions)

    from cas_dist import stages

    with stages.inference(config) as rollouts:
        temperature = config.evaluation.temperatures[0]
        calibration = stages.calibrate(config, rollouts, for_threshold, temperature)
        require_reachable(calibration)
        answering = stages.calibrate_answers(config, rollouts, for_answers, calibration)
    export_thresholds(run.model, calibration, answering)
    export_settings(run.model, config)
    say(answer_promise(answering, config.abstention))
    if config.searches:
        say(evidence_promise(calibration))


def _calibrate_search(config: Config) -> None:
    """Each question is its own query, and a third are held out to check the fit."""
    out = required(config, "out")
    if not config.has_retrieval_threshold:
        cause = "retrieval.rule=top_k" if config.searches else f"tool={config.tool.name}"
        raise InputError(f"{cause} has no threshold to calibrate")
    if out.exists():
        read_record(out, Calibration)  # an older one may be overwritten, and nothing else
    if check_retrieval(config):
        raise InputError(f"index={config.index} is not an index; build it with `cas index`")
    fitting, held_out = hold_out_a_third(load_questions(config, need="evidence"))

    calibration, rows = asyncio.run(_fit_and_check(config, fitting, held_out))
    checked = _report(rows)
    sources = sorted({row["data_source"] for row in rows})
    parts = {name: _report([row for row in rows if row["data_source"] == name]) for name in sources}
    write_json(out, asdict(calibration) | checked | {"by_data_source": parts})
    say(f"Threshold {calibration.threshold:.4f}, from {calibration.n} searches, is in {out}")
    say(f"On {len(rows)} held-out questions: {coverage_line(summarize(rows))}")


async def _fit_and_check(
    config: Config, fitting: list[Question], held_out: list[Question]
) -> tuple[Calibration, list[Row]]:
    searcher = DirectSearcher(config)
    episodes = await searcher.search(fitting, KEEP_POOL)
    calibration = fit_threshold(episodes, config.retrieval, manifest_of(config))
    require_reachable(calibration)
    episodes = await searcher.search(held_out, calibration.threshold)
    return calibration, [episode_row(episode) for episode in episodes]


def _report(rows: list[Row]) -> Summary:
    summary = summarize(rows)
    report = {name: summary[name] for name in REPORTED}
    return report | {"mean_passages": summary["passages_per_search"], "held_out": len(rows)}
