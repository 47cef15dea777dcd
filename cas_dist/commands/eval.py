"""`cas eval`"""

from collections.abc import Sequence
from pathlib import Path

from cas_dist.calibration.threshold import Calibration, read_calibration
from cas_dist.config import Config
from cas_dist.config.loading import load_config, required
from cas_dist.display import coverage_line, decoding, percent, say, stage
from cas_dist.errors import InputError
from cas_dist.evaluation.metrics import summarize
from cas_dist.hub import find_policy
from cas_dist.inputs import load_questions, new_folder, with_index_folder
from cas_dist.retrieval.index import Index, plan_index
from cas_dist.runs.export import exported_settings
from cas_dist.runs.folder import RunFolder
from cas_dist.storage import require_vacant


def run(overrides: Sequence[str]) -> None:
    config = with_index_folder(_with_saved_settings(overrides))
    out = Path(config.out or new_folder("eval"))
    require_vacant(out, "out")
    questions = load_questions(config)
    find_policy(config.model, config.agent.max_tokens)
    passages = plan_index(required(config, "index"), config.corpus, config.encoder)
    calibration = _calibration(config)

    from cas_dist import stages
    from cas_dist.cluster.actors import require_gpus
    from cas_dist.cluster.connection import ray_session
    from cas_dist.cluster.rollouts import Rollouts

    stages.index_corpus(config, passages)
    with ray_session(config.cluster):
        require_gpus(config.cluster, config.cluster.rollout_workers)
        with stage("Starting the actors"):
            rollouts = Rollouts(config)
            rollouts.connect()
        temperatures = config.evaluation.temperatures
        for temperature in temperatures:
            folder = out / f"t{temperature:g}" if len(temperatures) > 1 else out
            rows = stages.evaluate(config, rollouts, questions, temperature, calibration, folder)
            summary = summarize(rows)
            say(
                f"On {len(rows)} questions, {decoding(temperature)}:\n"
                f"  Exact match {percent(summary['exact_match'])}, F1 {percent(summary['f1'])}\n"
                f"  Searches: {coverage_line(summary)}\n"
                f"  Rows and summary: {folder}"
            )


def _with_saved_settings(overrides: Sequence[str]) -> Config:
    """An exported model brings its own settings, and a run its test questions too."""
    asked = load_config(overrides)
    if asked.run is None:
        saved = exported_settings(Path(asked.model))
    else:
        run = RunFolder(Path(asked.run))
        if not (saved := exported_settings(run.model)):
            raise InputError(f"run={run.path} holds no exported model")
        saved["questions"] = str(run.split("test"))
    if asked.corpus is not None:
        saved.pop("index", None)
    return load_config(overrides, saved)


def _calibration(config: Config) -> Calibration | None:
    if config.retrieval.rule == "top_k":
        return None
    if config.calibration is None:
        raise InputError(
            "calibration= is missing: make one with `cas calibrate`, or use retrieval.rule=top_k"
        )
    manifest = Index(required(config, "index")).manifest
    return read_calibration(Path(config.calibration), config.retrieval, manifest)
