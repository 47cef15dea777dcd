"""Real runs under SIGKILL. The long ones are for `make chaos` and `make soak`."""

import json
import os
import random
import re
import signal
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from support.chaos import ROLES, Job, schedule, title
from support.program import cas, read, rows, tiny_run

from cas_dist.cli import main

QUESTIONS, GROUP = 4, 3
TWO_OF_EACH = ["cluster.rollout_workers=2", "cluster.learner_ranks=2", "retrieval.shards=2"]


@pytest.fixture(scope="module")
def settings(tmp_path_factory, tokenizer, tiny_encoder):
    return [
        *tiny_run(tmp_path_factory.mktemp("recovery"), tokenizer, tiny_encoder),
        *(f"grpo.questions_per_step={QUESTIONS}", f"grpo.group_size={GROUP}", "splits.test=8"),
        *("splits.calibration=40", "splits.validation=4", "evaluation.before_training=false"),
        *("grpo.tied_keep_rate=1", "guard.patience=null"),
    ]


def metrics_of(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def check_logs(run, steps, staleness):
    metrics, episodes = metrics_of(run), rows(run / "episodes")
    assert read(run / "summary.json")["finished"]
    assert [row["step"] for row in metrics] == list(range(1, steps + 1))
    assert Counter(row["step"] for row in episodes) == dict.fromkeys(
        range(1, steps + 1), QUESTIONS * GROUP
    )
    assert {row["step"] - 1 - row["policy_version"] for row in episodes} <= {*range(staleness + 1)}
    assert not any(row["tool_failures"] for row in metrics)
    assert max(row["logprob_gap"] for row in metrics if not row["staleness"]) < 1e-4
    for name, target, gamma in (("aci", 0.25, 0.1), ("retrieval", 0.2, 0.02)):
        alpha = target
        for row in (row for row in metrics if row[f"{name}_alpha"] is not None):
            assert row[f"{name}_alpha"] == pytest.approx(alpha)
            alpha += gamma * (target - row[f"{name}_error"])


def survive(settings, run, kills, steps, staleness):
    settings = [*settings, f"run={run}", f"grpo.max_staleness={staleness}", f"steps={steps}"]
    settings += ["checkpoint.every_steps=2", "guard.validate_every=10", "cluster.max_restarts=9"]
    chance = random.Random(0)
    with closing(job := Job([*settings, "retrieval.cache_mib=0"], run.with_suffix(".log"))):
        for kill in kills:
            job.make_progress()
            job.kill(chance, *kill)
            print("killed", *kill, flush=True)
        job.make_progress()
        job.actors("")
        assert job.finish() == 0, job.log.read_text()
        job.require_gone(120)
    check_logs(run, steps, staleness)
    return settings, job.log.read_text()


def test_a_run_survives_each_death_and_is_then_extended_but_not_overwritten(
    settings, tmp_path, capsys
):
    kills = [("driver", "save"), ("RolloutWorker", "rollout"), ("Shard", "rollout")]
    kills += [
        ("Calibrator", "update"),
        ("LearnerRank", "update"),
        ("driver", "sync", signal.SIGTERM),
    ]
    command, printed = survive(settings, run := tmp_path / "run", kills, steps=24, staleness=0)
    assert "a rollout worker died while sampling" in printed
    assert "the calibration actor died" in printed
    assert "a learner rank died while updating" in printed
    before, after = printed.split("cas train: stopped")
    stopped_at = re.findall(r"^step (\d+)/", before, re.MULTILINE)[-1]
    assert f"Resuming after step {stopped_at}:" in after
    validated = {
        n: row["validation_reward"]
        for n, row in enumerate(metrics_of(run), 1)
        if "validation_reward" in row
    }
    assert read(run / "summary.json")["exported_step"] == max((24, 20, 10), key=validated.get)

    exported = (run / "model/model.safetensors").read_bytes()
    assert main(["train", *command]) == 0
    assert "It has finished" in capsys.readouterr().out
    cas("train", *command, "steps=25", "learner.zero_stage=3")
    check_logs(run, 25, staleness=0)
    assert (run / "finished-at-24/model/model.safetensors").read_bytes() == exported


@pytest.mark.long
@pytest.mark.parametrize(
    ("layout", "staleness"),
    [([], 0), ([*TWO_OF_EACH, "learner.zero_stage=3"], 1)],
    ids=["one", "two"],
)
def test_chaos(settings, tmp_path, layout, staleness):
    survive(
        [*settings, *layout], tmp_path / "run", schedule(staleness), steps=90, staleness=staleness
    )


@pytest.mark.long
def test_soak(settings, tmp_path):
    """The mean memory of steps 241 to 300 against that of steps 61 to 120."""
    samples = {}
    extra = [
        f"run={tmp_path}/run",
        "steps=301",
        "checkpoint.every_steps=20",
        "retrieval.cache_mib=1",
    ]
    with closing(job := Job([*settings, *extra], tmp_path / "log")):
        for step in (1, *range(70, 301, 10)):
            job.make_progress(max(0, step - job.steps_printed()))
            used = {"object store": object_store_bytes(job)}
            for process in (job.driver, *job.actors("")):
                name = "driver" if process is job.driver else title(process).split(".")[0]
                # Without libraries' pages, whose private share depends on what else is running.
                memory = process.memory_info()
                used[name] = memory.rss - memory.shared
            for name in used.keys() - {"ray::IDLE"}:
                samples.setdefault(name, []).append(used[name] / 1e6)
        assert job.finish() == 0
    means = {name: (np.mean(each[1:7]), np.mean(each[-6:])) for name, each in samples.items()}
    print(*(f"\n{name}: {early:.0f} MB, then {late:.0f}" for name, (early, late) in means.items()))
    assert {"driver", *(f"ray::{role}" for role in ROLES if role != "driver")} < means.keys()
    assert all(late < 1.05 * early + 10 for early, late in means.values())


def object_store_bytes(job):
    """The pages of its shared-memory file that have ever been written."""
    [raylet] = [each for each in job.driver.children() if each.name() == "raylet"]
    files = Path(f"/proc/{raylet.pid}/fd").iterdir()
    [store] = [each for each in files if "/plasma" in os.path.realpath(each)]
    return 512 * store.stat().st_blocks
