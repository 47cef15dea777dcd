"""`cas train`"""

from collections.abc import Sequence
from dataclasses import asdict

from cas_dist.calibration.promises import answer_promise
from cas_dist.config.loading import load_config, required
from cas_dist.display import answers_line, coverage_line, decoding, percent, say
from cas_dist.inputs import training_inputs
from cas_dist.runs.export import exported_answering
from cas_dist.runs.folder import RunFolder


def run(overrides: Sequence[str]) -> None:
    inputs = training_inputs(load_config(overrides))
    folder = RunFolder(required(inputs.config, "run"))
    say(f"Run folder: {folder.path}")
    say("Questions: " + ", ".join(f"{len(v):,} {k}" for k, v in vars(inputs.splits).items()))

    from cas_dist.driver import train

    outcomes = train(inputs, folder)
    folder.write_summary({"finished": True, "outcomes": [asdict(each) for each in outcomes]})

    retrieval = inputs.config.retrieval
    target = f" (target {1 - retrieval.alpha:.1%})" if retrieval.rule != "top_k" else ""
    for outcome in outcomes:
        gain = outcome.gain
        say(
            f"\nOn {gain.questions} test questions, {decoding(outcome.temperature)}:\n"
            f"  Exact match: {percent(outcome.before['exact_match'])} before, "
            f"{percent(outcome.after['exact_match'])} after ({100 * gain.mean:+.1f} points, "
            f"95% interval {100 * gain.low:+.1f} to {100 * gain.high:+.1f})\n"
            f"  First searches{target}: {coverage_line(outcome.after, 'first_search_')}\n"
            f"  All searches: {coverage_line(outcome.after)}\n"
            f"{answers_line(outcome.after)}".rstrip()
        )
    say(f"\n{answer_promise(exported_answering(folder.model), inputs.config.abstention)}")
    say(f"Model: {folder.model}")
