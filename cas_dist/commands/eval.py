"""`cas eval`"""

from collections.abc import Sequence
from pathlib import Path

from cas_dist.display import answers_line, coverage_line, decoding, percent, say
from cas_dist.inputs import check_agent, load_questions, new_folder, with_index_folder
from cas_dist.runs.export import exported_answering, exported_calibration, exported_config
from cas_dist.runs.folder import write_evaluation
from cas_dist.storage import require_vacant


def run(overrides: Sequence[str]) -> None:
    config = with_index_folder(exported_config(overrides, "test"))
    out = Path(config.out or new_folder("eval"))
    require_vacant(out, "out")
    questions = load_questions(config)
    passages = check_agent(config, questions)
    calibration, answering = exported_calibration(config), exported_answering(config.model)

    from cas_dist import stages

    with stages.inference(config, passages) as rollouts:
        temperatures = config.evaluation.temperatures
        for temperature in temperatures:
            folder = out / f"t{temperature:g}" if len(temperatures) > 1 else out
            scored = stages.evaluate(
                config, rollouts, questions, temperature, calibration, answering
            )
            write_evaluation(folder, scored)
            summary = scored.summary
            say(
                f"On {len(questions)} questions, {decoding(temperature)}:\n"
                f"  Exact match {percent(summary['exact_match'])}, F1 {percent(summary['f1'])}\n"
                f"  Searches: {coverage_line(summary)}\n"
                f"{answers_line(summary)}"
                f"  Rows and summary: {folder}"
            )
