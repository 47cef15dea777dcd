import math
import sys

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

from cas_dist.config.loading import load_config
from cas_dist.errors import InputError
from cas_dist.runs.dashboards import dashboards
from cas_dist.runs.folder import RunFolder


def log(folder, overrides, first, rewards):
    run = RunFolder(folder)
    with dashboards(load_config(overrides), folder) as run.dashboards:
        run.roll_back(first - 1)
        for step, reward in enumerate(rewards, first):
            run.log_step(step, {"reward": reward, "kl": None, "aci_threshold": math.inf}, [])


def test_tensorboard_has_each_step_once_after_a_resume(tmp_path):
    log(tmp_path, [], 1, [1, 2, 3, 4])
    log(tmp_path, [], 3, [30])
    events = EventAccumulator(str(tmp_path / "tensorboard"), purge_orphaned_data=False).Reload()
    assert events.Tags()["tensors"] == ["episodes/reward"]
    points = [(x.step, make_ndarray(x.tensor_proto)) for x in events.Tensors("episodes/reward")]
    assert points == [(1, 1), (2, 2), (3, 30)]


def test_wandb_gets_the_figures_and_the_same_run_after_a_resume(tmp_path, monkeypatch):
    wandb = pytest.importorskip("wandb")
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    seen = []
    for step in (1, 2):
        with dashboards(load_config(["logging.wandb=us/trial"]), tmp_path) as (_, board):
            board.log({"step": step, "reward": step / 4})
            seen.append((wandb.run.id, wandb.run.entity, wandb.run.project))
            assert wandb.run.summary["episodes/reward"] == step / 4
            assert wandb.run.config["aci"]["target"] == 0.25
    assert seen == [(seen[0][0], "us", "trial")] * 2


def test_without_wandb_the_error_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(InputError, match="pip install wandb"):
        log(tmp_path, ["logging.wandb=trial"], 1, [])
