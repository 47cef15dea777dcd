"""`cas train`"""

from collections.abc import Sequence

from cas_dist.calibration.promises import answer_promise
from cas_dist.cluster.plan import Plan
from cas_dist.config import Config
from cas_dist.config.loading import load_config
from cas_dist.data.paper import with_paper_passages
from cas_dist.display import (
    answers_line,
    byte_size,
    confidence_lines,
    coverage_line,
    decoding,
    percent,
    say,
    show_accuracies,
)
from cas_dist.errors import RunError
from cas_dist.evaluation.comparison import Outcome
from cas_dist.inputs import training_inputs
from cas_dist.runs.dashboards import dashboards
from cas_dist.runs.export import exported_answering
from cas_dist.runs.owning import owned


def run(overrides: Sequence[str]) -> None:
    run_config(load_config(overrides))


def run_config(config: Config) -> None:
    (_dry_run if config.dry_run else _train)(config)


def _train(config: Config) -> None:
    with owned(training_inputs(config)) as (inputs, folder):
        say(f"Run folder: {folder.path}")
        if (steps := folder.finished_steps()) >= inputs.steps:
            say(f"It has finished its {steps} steps. Model: {folder.model}")
            return
        say("Questions: " + ", ".join(f"{len(v):,} {k}" for k, v in vars(inputs.splits).items()))

        from cas_dist.training import train

        with dashboards(inputs.config, folder.path) as folder.dashboards:
            result = train(inputs, folder)

    for outcome in result.outcomes:
        say(f"\nOn {len(inputs.splits.test)} test questions, {decoding(outcome.temperature)}:")
        say(_describe(outcome, config).rstrip())
    if result.benchmarks:
        say(f"\nOn the benchmarks, {decoding(result.outcomes[0].temperature)}, with 95% intervals:")
        show_accuracies(result.benchmarks.report["by_data_source"])
    say(f"\n{answer_promise(exported_answering(folder.model), config.abstention)}")
    say(f"Model: {folder.model}")
    if result.collapse:
        raise RunError(f"training collapsed: {result.collapse}. The model is the best from before")


def _dry_run(config: Config) -> None:
    plan = Plan(with_paper_passages(config), trains=True)
    say("\n".join(plan.describe()))
    if config.cluster.on_gpus:
        cache = plan.cache_bytes(config.cluster.gpu_gb * 1e9)
        say(f"Key-value cache: {byte_size(cache)} on each GPU of an engine. All are estimates.")


def _describe(outcome: Outcome, config: Config) -> str:
    after, accuracy = outcome.after, percent(outcome.after["exact_match"])
    if outcome.before and (gain := outcome.gain):
        accuracy = (
            f"{percent(outcome.before['exact_match'])} before, {accuracy} after "
            f"({100 * gain.mean:+.1f} points, "
            f"95% interval {100 * gain.low:+.1f} to {100 * gain.high:+.1f})"
        )
    text = f"  Exact match: {accuracy}\n"
    if config.searches:
        level = f" (target {1 - config.retrieval.alpha:.1%})" * config.has_retrieval_threshold
        text += f"  First searches{level}: {coverage_line(after, 'first_search_')}\n"
        text += f"  All searches: {coverage_line(after)}\n"
    return text + confidence_lines(after) + answers_line(after)
