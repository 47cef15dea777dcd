"""`cas eval`"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cas_dist.data.paper import SEVEN_SETS
from cas_dist.data.sets import load_questions
from cas_dist.display import answers_line, coverage_line, decoding, say, show_accuracies, show_sets
from cas_dist.errors import InputError
from cas_dist.inputs import check_agent, new_folder, with_index_folder
from cas_dist.runs.export import exported_answering, exported_calibration, exported_config
from cas_dist.runs.folder import write_evaluation
from cas_dist.storage import require_vacant

MAX_COLUMNS = 3


def run(overrides: Sequence[str]) -> None:
    config = exported_config(overrides, "test")
    if config.paper_data and not config.questions:
        config = replace(config, questions=SEVEN_SETS)
    config = with_index_folder(config)
    if config.evaluation.samples > 1 and not all(config.evaluation.temperatures):
        raise InputError("greedy samples are all alike; add `evaluation.temperatures=[1]`")
    out = Path(config.out or new_folder("eval"))
    require_vacant(out, "out")
    questions = load_questions(config)
    check_agent(config, questions)
    calibration, answering = exported_calibration(config), exported_answering(config.model)

    from cas_dist import stages

    with stages.inference(config) as rollouts:
        temperatures = config.evaluation.temperatures
        for temperature in temperatures:
            folder = out / f"t{temperature:g}" if len(temperatures) > 1 else out
            scored = stages.evaluate(
                config, rollouts, questions, temperature, calibration, answering
            )
            write_evaluation(folder, scored)
            say(f"\nOn {len(questions)} questions, {decoding(temperature)}, with 95% intervals:")
            sets = scored.report["by_data_source"]
            (show_sets if len(sets) <= MAX_COLUMNS else show_accuracies)(sets)
            if config.searches:
                say(f"  Searches: {coverage_line(scored.summary)}")
            say(f"{answers_line(scored.summary)}  Rows and summary: {folder}")
