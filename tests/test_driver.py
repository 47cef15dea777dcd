"""The real loop, calibrator and checkpoints, with sampling held fixed by a stand-in."""

import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from support import ranks as rank
from support import reference
from support.models import save_model

from cas_dist.calibration.calibrator import Calibrator
from cas_dist.config import GuardConfig
from cas_dist.config.loading import load_config
from cas_dist.data.records import Question
from cas_dist.data.tables import write_rows
from cas_dist.driver import Driver
from cas_dist.episode import Ending, Episode, Group, Search, Turn
from cas_dist.errors import InputError, Stopped
from cas_dist.guard import collapse
from cas_dist.hashing import derive_seed
from cas_dist.inputs import training_inputs
from cas_dist.runs import owning
from cas_dist.runs.checkpoints import RunState
from cas_dist.runs.folder import RunFolder
from cas_dist.runs.identity import identity_of


class StandIn:
    """Episodes follow from their seeds. A rollout and an update each take one tick of a clock."""

    def __init__(self, config, ranks=None):
        self.rollouts = self.learners = self
        self.calibrator = Calibrator(config.aci, config.retrieval, config.seed)
        self.calibrator.start([0.1, 0.5, 0.9] * 9, [0.5, 1.0, 1.5])
        self.config, self.ranks, self.version, self.asked = config, ranks, 0, []
        self.clock = self.engines_free_at = 0
        self.accuracy = lambda version: 0.5
        self.during_update = self.during_rollout = lambda: None

    def submit(self, questions, sampling):
        self.engines_free_at = max(self.engines_free_at, self.clock) + 1
        self.asked.append([question.id for question in questions])
        samples = range(sampling.group_size)
        groups = [Group([self._episode(q, sampling, n) for n in samples], 0) for q in questions]
        return self.engines_free_at, groups

    def collect(self, pending, advance=lambda count: None):
        self.during_rollout()
        advance(0)
        self.clock = max(self.clock, pending[0])
        return pending[1]

    def sleep(self):
        pass

    def reinforce(self, batches):
        self.clock += 1
        self.during_update()
        if self.ranks:
            self.ranks.each(rank.reinforce, batches, self.config.grpo)
        return {"skipped_updates": 0}

    def sync(self, version):
        self.version = version
        return 0.0

    def save_state(self, folder):
        self.ranks.each(rank.save_state, folder) if self.ranks else (folder / "x").write_text("xy")

    def _episode(self, question, sampling, sample):
        rng = np.random.default_rng(derive_seed(sampling.seed, question.id, sample))
        episode = Episode(question, rng.integers(0, 600, 5, np.int32), ending=Ending.ANSWERED)
        turn = Turn(rng.integers(0, 600, 4, np.int32), np.full(4, -6.5, np.float32), self.version)
        episode.append_turn(turn)
        scores = np.sort(rng.random(3).astype(np.float32))[::-1] / 50
        episode.searches = [Search("q", (), scores, 0, 0, True, int(rng.integers(3)))]
        episode.correct = bool(rng.random() < self.accuracy(self.version))
        episode.reward, episode.score = float(episode.correct), round(rng.random() * 2, 1)
        return episode


@pytest.fixture
def prepare(tmp_path, tiny_model):
    """Twelve training questions, so that three steps are an epoch."""
    write_rows(tmp_path / "q.jsonl", [Question(f"{n}", f"Why {n}?", ("So",)) for n in range(54)])
    base = [f"questions={tmp_path}/q.jsonl", f"model={tiny_model}", "agent.max_tokens=256"]
    base += ["splits.test=1", "splits.calibration=1", "splits.validation=40", "tool=none"]
    base += ["grpo.questions_per_step=4", "grpo.learning_rate=1e-3", "grpo.warmup_steps=4"]
    return lambda *overrides: training_inputs(load_config([*base, "steps=7", *overrides]))


def drive(inputs, folder, crew):
    run = RunFolder(folder)
    run.open(inputs.config, inputs.splits, identity_of(inputs))
    if state := run.checkpoints.latest():
        crew.calibrator.restore(state.calibrator)
        crew.sync(state.step)
        if crew.ranks:
            crew.ranks.each(rank.restore_state, run.checkpoints.folder(state.step))
    driver = Driver(inputs, run, crew, state or RunState(0, {}, None))
    driver.train()
    return driver


def logged(folder):
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [{k: v for k, v in row.items() if not k.startswith("time_")} for row in lines]


@pytest.mark.parametrize(
    ("stop", "first", "second", "settings"),
    [
        (2, (1, 2), (1, 2), {}),
        (3, (1, 2), (1, 2), {}),
        (3, (1, 3), (1, 3), {"lora_rank": 4}),
        (4, (2, 3), (1, 2), {}),
        (2, (1, 2), (2, 2), {"offload": True}),
        (2, (2, 2), (3, 3), {}),
    ],
)
def test_a_resumed_run_equals_an_unbroken_one(
    prepare, ranks, tiny_model, tmp_path, stop, first, second, settings
):
    def crew(layout):
        learner = ranks(layout[0]).load(
            tiny_model, reference=True, zero_stage=layout[1], **settings
        )
        return StandIn(inputs.config, learner)

    inputs = prepare()
    drive(inputs, tmp_path / "whole", whole := crew(first))
    expected = whole.ranks.first(rank.weights)

    drive(replace(inputs, steps=stop), tmp_path / "parts", begun := crew(first))
    with (tmp_path / "parts/metrics.jsonl").open("a") as file:  # as a kill would leave it
        file.write(f'{{"step": {stop + 1}}}\n{{"ste')
    (tmp_path / "parts/episodes/step-000099.parquet").touch()
    drive(inputs, tmp_path / "parts", resumed := crew(second))

    error = reference.relative_error(resumed.ranks.first(rank.weights), expected)
    assert error == 0 if first == second else error < 1e-5
    assert begun.asked + resumed.asked == whole.asked
    assert resumed.calibrator.snapshot() == whole.calibrator.snapshot()
    assert logged(tmp_path / "parts") == logged(tmp_path / "whole")
    assert len(list((tmp_path / "parts/episodes").iterdir())) == 7


@pytest.mark.parametrize("staleness", [1, 3])
def test_rollouts_overlap_updates_within_the_bound(prepare, tmp_path, staleness):
    ticks = {}
    for bound in (0, staleness):
        inputs = prepare(f"grpo.max_staleness={bound}", "steps=20")
        drive(inputs, tmp_path / f"{bound}", crew := StandIn(inputs.config))
        seen = [row["staleness"] for row in logged(tmp_path / f"{bound}")]
        assert seen == [min(step, bound) for step in range(20)]
        ticks[bound] = crew.clock
    assert ticks == {0: 40, staleness: 21}


@pytest.mark.parametrize(("phase", "saved"), [("during_rollout", 2), ("during_update", 3)])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_the_last_whole_step(prepare, tmp_path, phase, saved, number):
    inputs = prepare("grpo.max_staleness=1")
    crew = StandIn(inputs.config)
    setattr(crew, phase, lambda: crew.version == 2 and os.kill(os.getpid(), number))
    with pytest.raises(Stopped):
        drive(inputs, tmp_path / "parts", crew)
    assert RunFolder(tmp_path / "parts").checkpoints.steps() == [saved]
    drive(inputs, tmp_path / "parts", resumed := StandIn(inputs.config))
    drive(inputs, tmp_path / "whole", whole := StandIn(inputs.config))
    assert resumed.calibrator.snapshot() == whole.calibrator.snapshot()


def test_checkpoints_come_by_the_clock_too(prepare, tmp_path):
    inputs = prepare("checkpoint.every_minutes=1e-9", "checkpoint.keep=3")
    assert drive(inputs, tmp_path / "run", StandIn(inputs.config)).run.checkpoints.steps() == [
        5,
        6,
        7,
    ]


def test_a_collapse_stops_the_run_and_the_best_checkpoint_stays(prepare, tmp_path):
    inputs = prepare("steps=99", "guard.validate_every=5", "checkpoint.every_steps=1")
    crew = StandIn(inputs.config)
    crew.accuracy = lambda version: 1.0 if version == 10 else 0.7 if version < 22 else 0.0
    driver = drive(inputs, tmp_path / "run", crew)
    assert (driver.state.step, driver.state.best.step) == (32, 10)
    assert driver.collapse.startswith("exact_match fell")
    assert driver.run.checkpoints.steps() == [10, 31, 32]
    assert logged(tmp_path / "run")[0]["entropy"] == 6.5


@pytest.mark.parametrize(("questions", "accuracy"), [(2, 0.1), (8, 0.3), (512, 0.01)])
def test_noise_is_no_collapse(questions, accuracy):
    shares = np.random.default_rng(0).binomial(questions, accuracy, 1000) / questions
    history = [{"exact_match": share, "valid": 1.0} for share in shares]
    assert not any(collapse(history[:n], GuardConfig(), questions) for n in range(1000))


@pytest.mark.parametrize("damaged", ["x", "state.json"])
def test_a_truncated_checkpoint_gives_way_to_the_one_before(prepare, tmp_path, capsys, damaged):
    inputs = prepare("checkpoint.every_steps=5")
    checkpoints = drive(inputs, tmp_path / "run", StandIn(inputs.config)).run.checkpoints
    os.truncate(checkpoints.folder(7) / damaged, 1)
    assert checkpoints.latest().step == 5
    assert "going back to step 5" in capsys.readouterr().out
    os.truncate(checkpoints.folder(5) / damaged, 1)
    with pytest.raises(InputError, match="no older checkpoint is whole"):
        checkpoints.latest()


def test_a_really_full_disk_leaves_the_last_checkpoint_usable(tiny_model, tmp_path):
    script = f"""
import torch
from pathlib import Path
from cas_dist.config import LearnerConfig
from cas_dist.errors import RunError
from cas_dist.learner.engine import Learner, join_ranks
from cas_dist.runs.checkpoints import Checkpoints, RunState
join_ranks("file://{tmp_path}/rendezvous", 0, 1, "{rank.DEVICE}")
learner = Learner("{tiny_model}", torch.float32, LearnerConfig(), 64)
checkpoints = Checkpoints(root := Path("{tmp_path}/disk"))
try:
    for step in (1, 2):
        checkpoints.save(RunState(step, {{}}, None), learner.save_state, keep=2)
except RunError as error:
    learner.restore_state(checkpoints.folder(checkpoints.latest().step))
    print(error, [each.name for each in root.iterdir()])
"""
    small = "bwrap", "--dev-bind", "/", "/", "--size", "2500000", "--tmpfs", f"{tmp_path}/disk"
    printed = subprocess.check_output([*small, sys.executable, "-c", script], text=True)
    assert "No space left on device. The checkpoint of step 1 is intact" in printed
    assert printed.endswith("['step-000001']\n")


def begun(inputs):
    with owning.owned(inputs) as (inputs, run):
        drive(inputs, run.path, StandIn(inputs.config))
    return run.path


def test_only_changes_that_leave_learning_alone_are_accepted(
    prepare, tiny_model, tokenizer, tmp_path
):
    run = f"run={begun(prepare(f'run={tmp_path}/run'))}"
    other, copy = (
        save_model(tmp_path / "other", tokenizer, seed=1),
        shutil.copytree(tiny_model, tmp_path / "copy"),
    )
    for change, named in {
        "grpo.learning_rate=1e-5": r"grpo.learning_rate \(was 0.001, now 1e-05\)",
        "seed=1": "seed",
        "learner.lora_rank=4": "learner.lora_rank",
        "splits.test=2": "the questions or their splits",
        f"model={other}": "the model's weights",
        "steps=3": "already made 7 steps",
    }.items():
        with pytest.raises(InputError, match=named):
            begun(prepare(run, change))
    begun(prepare(run, "steps=9", "cluster=node", "checkpoint.every_steps=1", f"model={copy}"))
    assert len(logged(tmp_path / "run")) == 9

    RunFolder(tmp_path / "run").write_summary({"finished": True, "steps": 9})
    shutil.rmtree(tmp_path / "run/checkpoints")
    with pytest.raises(InputError, match="no checkpoint to go on from"):
        begun(prepare(run, "steps=10"))


def test_without_a_folder_the_same_command_finds_its_unfinished_run(prepare, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = begun(prepare()).rename(tmp_path / "runs/train-1")
    assert begun(prepare("steps=8")) == first != begun(prepare("seed=1"))


def test_a_live_jobs_folder_is_refused_and_a_silent_ones_lock_expires(
    prepare, tmp_path, monkeypatch
):
    monkeypatch.setattr(owning, "LEASE_S", 2)
    script = "import sys, pathlib; from cas_dist.runs import owning; owning.LEASE_S = 2; "
    script += "run = owning._lock(pathlib.Path(sys.argv[1])); print(flush=True); input()"
    inputs, pipes = (
        prepare(f"run={tmp_path}/run"),
        {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE},
    )
    with subprocess.Popen([sys.executable, "-c", script, tmp_path / "run"], **pipes) as other:
        try:
            other.stdout.readline()
            with pytest.raises(InputError, match="still alive"):
                begun(inputs)
            other.send_signal(signal.SIGSTOP)  # like a machine that has gone
            assert begun(inputs) == tmp_path / "run"
        finally:
            other.kill()
