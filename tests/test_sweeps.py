from unittest.mock import Mock

import pytest

from cas_dist.cli import main
from cas_dist.commands import train
from cas_dist.config.loading import load_config
from cas_dist.config.sweeps import arms_of
from cas_dist.errors import InputError, RunError


def test_hydras_forms_give_every_combination_and_leave_the_rest_alone():
    fixed = [
        "evaluation.temperatures=[0,1]",
        "run=~/Zoë's (new)",
        "protocol.confidence_request='a, b'",
    ]
    arms = arms_of(["method=glob(cas*)", *fixed, "seed=range(2)", "aci.gamma=choice(0.1,0.2)"])
    assert [arm.name for arm in arms] == [
        f"method={method},seed={seed},aci.gamma={gamma}"
        for method in ("cas", "cas_car")
        for seed in (0, 1)
        for gamma in (0.1, 0.2)
    ]
    last = load_config(arms[-1].overrides)
    assert (last.reward.name, last.seed, last.aci.gamma) == ("mscr", 1, 0.2)
    assert (last.evaluation.temperatures, last.protocol.confidence_request) == ((0, 1), "a, b")


def test_an_arms_name_is_one_folder_of_its_own():
    arms = arms_of([f"model=../a/b,../a_b,'{'long ' * 99}'", "evaluation.temperatures=[0],[0,1]"])
    assert len({arm.name for arm in arms}) == 6
    assert all("/" not in arm.name and len(arm.name) < 255 for arm in arms)
    assert load_config(arms[1].overrides).evaluation.temperatures == (0, 1)


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("seed=1", "from a list"),
        ("seed=range(0,1000000000)", "1 to 1,000 arms"),
        ("seed=1,1", "seed=1 twice"),
        ("run=a,b", "cannot sweep"),
        ("aci.gamma=interval(0,1)", "cannot sweep"),
    ],
)
def test_what_is_not_a_sweep(override, cause):
    with pytest.raises(InputError, match=cause):
        arms_of([override])


def test_all_arms_are_checked_first_and_a_failed_one_does_not_stop_the_rest(
    tmp_path, tiny_model, tiny_encoder, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(train, "run_config", ran := Mock(side_effect=[RunError("it broke"), None]))
    command = ["train", "experiment=smoke", "-m", f"model={tiny_model}", f"encoder={tiny_encoder}"]
    assert main([*command, "splits.test=5,5000"]) == 1
    assert not ran.called
    assert main([*command, "seed=0,1", "run=both"]) == 1
    folders = [call.args[0].run for call in ran.call_args_list]
    assert folders == [f"{tmp_path}/both/seed={seed}" for seed in (0, 1)]
    assert "1 of 2 arms failed, first seed=0: it broke" in capsys.readouterr().err
