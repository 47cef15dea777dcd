"""Run folders with made-up episodes, written by the real run folder."""

import numpy as np

from cas_dist.config.loading import load_config
from cas_dist.data.records import Passage, Question
from cas_dist.data.splits import Splits
from cas_dist.episode import Ending, Episode, Search
from cas_dist.evaluation.metrics import episode_row, summarize
from cas_dist.evaluation.report import Evaluation
from cas_dist.runs.folder import RunFolder, write_evaluation

TURNS = "<search>a query</search>", "<information>a passage</information>", "<answer>so</answer>"


def made_up_row(number, correct, confidence=0.5, turns=TURNS, shown=2, **changes):
    pool = tuple(Passage(id, "", "") for id in "abc")
    episode = Episode(
        Question(f"{number}", f"Why {number}?", ("so",)),
        np.zeros(100 * shown, np.int32),
        searches=[Search("a query", pool, np.zeros(3), shown, 0, True, number % 3)],
        ending=Ending.ANSWERED,
        text="".join(turns),
        turn_starts=np.cumsum([0, *map(len, turns[:-1])]).tolist(),
        answer="so" if correct else "not so",
        confidence_asked=True,
        confidence=confidence,
        correct=bool(correct),
        valid=True,
        reward=float(correct),
    )
    return episode_row(episode) | changes


def made_up_run(path, test=None, steps=(), overrides=()):
    """`steps` holds each step's rows. Without `test` rows, the run is still going."""
    run = RunFolder(path)
    run.open(load_config([f"run={path}", "steps=9", *overrides]), Splits([], [], [], []), {})
    for step, rows in enumerate(steps, 1):
        figures = {
            "aci_alpha": 0.25,
            "aci_error": step % 2 / 2,
            "time_rollout": 2,
            "time_update": 3,
        }
        run.log_step(step, summarize(rows) | figures, rows)
    if test:
        write_evaluation(run.evaluation("after", 0), Evaluation(test, {"temperature": 0.0}))
        run.write_summary({"finished": True, "steps": len(steps)})
    return path
