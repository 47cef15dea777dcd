import numpy as np
import pytest

from cas_dist.config import Config
from cas_dist.data.records import Passage, Question
from cas_dist.episode import Ending, Episode, Search, require_few_failures
from cas_dist.errors import RunError
from cas_dist.evaluation.comparison import paired_gain
from cas_dist.evaluation.metrics import episode_row, summarize
from cas_dist.evaluation.report import Evaluation


def episode(*ranks, source="", **fields):
    pool = tuple(Passage(id, "", "") for id in "abc")
    searches = [Search("q", pool, np.zeros(3), 2, 0, True, rank) for rank in ranks]
    return Episode(
        Question("q", "?", ("a",), data_source=source),
        np.zeros(1, np.int32),
        searches=searches,
        **fields,
    )


FAILED = episode(ending=Ending.TOOL_FAILED, failure="shard 1 is down")


def test_a_summary_by_hand():
    episodes = [episode(0, 2, correct=True), episode(1, None), FAILED]
    summary = summarize([episode_row(each) for each in episodes])
    expected = {"episodes": 3, "tool_failures": 1, "exact_match": 0.5, "pool_recall": 0.75}
    expected |= {"coverage": 2 / 3, "marginal_coverage": 0.5, "first_search_coverage": 1}
    assert {name: summary[name] for name in expected} == expected


def test_coverage_by_data_set_and_by_turn():
    episodes = [
        episode(0, 2, source="two-hop", label_source="teacher", saw_all_evidence=False),
        episode(0, 1, source="two-hop", label_source="teacher", saw_all_evidence=True),
        episode(2, source="one-hop", label_source="answer"),
    ]
    parts = Evaluation([episode_row(each) for each in episodes], {}).report
    assert parts["label_sources"] == {"teacher": 2, "answer": 1}
    by_set = {n: (s["coverage"], s["saw_all_evidence"]) for n, s in parts["by_data_source"].items()}
    assert by_set == {"one-hop": (0, None), "two-hop": (0.75, 0.5)}
    assert [(t["searches"], t["coverage"]) for t in parts["by_turn"]] == [(3, 2 / 3), (2, 0.5)]


def test_too_many_tool_failures_stop_the_run():
    require_few_failures([FAILED] + [episode()] * 9, Config())
    with pytest.raises(RunError, match="2 of 10 episodes: shard 1 is down"):
        require_few_failures([FAILED] * 2 + [episode()] * 8, Config())
    with pytest.raises(RunError, match="the teacher failed in 1 of 1"):
        require_few_failures([episode(teacher_failure="status 500")], Config())


@pytest.mark.parametrize("questions", [30, 300])
def test_the_paired_interval_holds_the_true_gain_95_times_in_100(questions):
    rng, held = np.random.default_rng(0), []
    outcomes = np.array([(0, 0), (0, 1), (1, 0), (1, 1)], bool)
    for _ in range(1000):
        drawn = rng.choice(outcomes, questions, p=[0.5, 0.2, 0.1, 0.2]).T.tolist()
        before, after = (
            [{"question_id": n, "correct": c, "ending": "answered"} for n, c in enumerate(side)]
            for side in drawn
        )
        gain = paired_gain(before, after[::-1])
        held.append(gain.low <= 0.1 <= gain.high)
    assert 0.93 <= np.mean(held) <= 0.975
