"""`cas pilot`: no tool, a prompted tool, and the tool after reinforcement learning."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from cas_dist.config.loading import required
from cas_dist.data.sets import load_questions
from cas_dist.display import number, percent, say
from cas_dist.errors import InputError
from cas_dist.evaluation.pilot import pilot_study
from cas_dist.hub import require_policy
from cas_dist.inputs import check_agent, new_folder, with_index_folder
from cas_dist.runs.export import exported_calibration, exported_config, named_places, names_tool
from cas_dist.runs.folder import RunFolder, write_evaluation
from cas_dist.storage import require_vacant, write_json


def run(overrides: Sequence[str]) -> None:
    folder = RunFolder(required(named_places(overrides), "run"))
    trained = with_index_folder(exported_config(overrides, "test"))
    if not trained.protocol.confidence or trained.tool.name == "none":
        raise InputError("the pilot study needs a run with a tool and a stated confidence")
    if trained.evaluation.samples > 1:
        raise InputError("the pilot study takes one sample for each question")
    out = Path(trained.out or new_folder("pilot"))
    require_vacant(out, "out")
    prompted = replace(trained, model=trained.pilot.prompted or folder.initial_policy())
    others = [each for each in overrides if not names_tool(each)]
    toolless = exported_config([*others, "tool=none"])
    toolless = replace(toolless, model=trained.pilot.no_tool or prompted.model)
    arms = {"no_tool": toolless, "prompted_tool": prompted, "trained_tool": trained}
    questions = load_questions(trained)
    check_agent(trained, questions)
    for config in (toolless, prompted):
        require_policy(config.model, config.agent.max_tokens)
    calibration = exported_calibration(trained)  # both arms with a tool get the same one

    from cas_dist import stages

    rows, temperature = {}, trained.evaluation.temperatures[0]
    for name, config in arms.items():
        with stages.inference(config) as rollouts:
            scored = stages.evaluate(config, rollouts, questions, temperature, calibration, None)
        write_evaluation(out / name, scored)
        rows[name] = scored.rows
        say(
            f"{name}: exact match {percent(scored.summary['exact_match'])}, "
            f"{scored.summary['missing_confidences']} of {len(questions)} confidences missing"
        )

    pilot = pilot_study(rows)
    write_json(
        out / "pilot.json", asdict(pilot) | {"models": {n: c.model for n, c in arms.items()}}
    )
    say(
        f"\nAll three got {pilot.common_wrong} questions wrong, and stated a confidence on "
        f"{pilot.compared} of them. On those:"
    )
    for name, mcip in pilot.mcip.items():
        say(f"  MCIP of {name}: {number(mcip, 3)}")
    for test in pilot.tests:
        verdict = "no test" if test.p_value is None else f"paired t-test p = {test.p_value:.2g}"
        say(f"  {test.second} less {test.first}: {number(test.difference, 3)}, {verdict}")
    say(f"Rows and figures: {out}")
