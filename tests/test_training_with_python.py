"""A whole run with the sandbox and a stated confidence, on a small random model."""

import re

import pytest
from support import models
from support.program import SMALL, cas, read, rows


@pytest.fixture(scope="module")
def run(tmp_path_factory, tokenizer):
    root = tmp_path_factory.mktemp("python")
    model = models.save_model(root / "model", tokenizer, "llama", spread=0.02)
    settings = [f"model={model}", f"cache={root}/cache", f"run={root}/run", "steps=2"]
    settings += ["warm_start.questions=400", "warm_start.learning_rate=3e-3", "aci.enabled=true"]
    settings += ["splits.test=20", "splits.calibration=20", "evaluation.temperatures=[0]"]
    settings += ["evaluation.before_training=false", "grpo.temperature=0.5", "grpo.group_size=4"]
    cas("train", "experiment=tir_demo", *settings, *SMALL)
    return root / "run"


def test_the_policys_programs_really_run_and_its_confidence_is_rewarded(run):
    checked = 0
    for row in rows(run / "episodes"):
        program = re.match(
            r"```python\nfinal_answer\(([1-9]\d* [-+*] [1-9]\d*)\)\n```", row["text"]
        )
        if program and row["valid"]:
            assert row["answer"] == str(eval(program[1]))
            confidence = int(re.search(r"(\d+)</confidence>$", row["text"])[1]) / 100
            expected = 2 - (1 - confidence) ** 2 if row["correct"] else -(confidence**2)
            assert row["reward"] == pytest.approx(expected)
            checked += 1
    assert checked >= 3
    [outcome] = read(run / "summary.json")["outcomes"]
    assert outcome["before"] is None
    guesses = {
        row["base_rate_confidence"] for row in rows(run / "evaluation/after-t0/episodes.parquet")
    }
    assert guesses - {None} == {read(run / "model/abstention.json")["baselines"]["base_rate"]}


def test_the_pilot_study_is_one_command(run, tmp_path):
    printed = cas("pilot", f"run={run}", f"out={tmp_path}", "tool.name=builtins:str", *SMALL)
    pilot = read(tmp_path / "pilot.json")
    arms = {name: rows(tmp_path / name / "episodes.parquet") for name in pilot["mcip"]}
    calls = {name: any(row["tool_calls"] for row in arm) for name, arm in arms.items()}
    assert calls == {"no_tool": False, "prompted_tool": True, "trained_tool": True}
    wrong = sum(
        not any(row["correct"] for row in same) for same in zip(*arms.values(), strict=True)
    )
    assert pilot["common_wrong"] == wrong
    assert f"All three got {wrong} questions wrong" in printed
    assert "warm-start" in pilot["models"]["prompted_tool"]
