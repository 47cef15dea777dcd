"""What the named experiments resolve to."""

from cas_dist.config.loading import as_plain, load_config


def settings(*overrides):
    flat = {}
    for name, value in as_plain(load_config(overrides)).items():
        section = value if isinstance(value, dict) else {None: value}
        flat |= {f"{name}.{key}" if key else name: each for key, each in section.items()}
    return flat


def changes(base, *overrides):
    before = settings(base)
    return {name: value for name, value in settings(*overrides).items() if value != before[name]}


def test_cas_paper_is_the_released_code():
    expected = {
        "model": "Qwen/Qwen2.5-3B-Instruct",
        "encoder": "intfloat/e5-base-v2",
        "steps": None,
        "warm_start.questions": 0,
        "protocol.tags": ["think", "search", "information", "answer"],
        "protocol.result_as_turn": True,
        "agent.max_turns": 4,
        "reward.format_weight": 0.2,
        "retrieval.rule": "aps_inclusive",
        "retrieval.alpha": 0.1,
        "retrieval.temperature": 0.01,
        "retrieval.pool_size": 5,
        "retrieval.min_passages": 2,
        "retrieval.calibration_questions": 150,
        "retrieval.track": False,
        "retrieval.refit": False,
        "aci.enabled": True,
        "aci.target": 0.25,
        "aci.gamma": 0.005,
        "aci.smoothing": 0.05,
        "aci.clip": 0.01,
        "aci.window": 2000,
        "aci.flagged_weight": 0.5,
        "grpo.questions_per_step": 512,
        "grpo.questions_per_update": 256,
        "grpo.group_size": 5,
        "grpo.learning_rate": 1e-6,
        "grpo.warmup_steps": 100,
        "grpo.clip": 0.2,
        "grpo.dual_clip": 3.0,
        "grpo.kl_weight": 0.001,
        "grpo.tied_keep_rate": 1.0,
        "grpo.recompute_logprobs": True,
        "evaluation.temperatures": [0.0],
    }
    resolved = settings("experiment=cas_paper")
    assert {name: resolved[name] for name in expected} == expected


def test_search_r1_is_cas_with_both_ablations():
    both = {"retrieval.rule": "top_k", "aci.enabled": False}
    assert changes("experiment=cas", "experiment=search_r1") == both
    assert settings("experiment=search_r1")["retrieval.top_k"] == 3
    for name, value in both.items():
        paper = "experiment=cas_paper"
        assert changes(paper, paper, f"{name}={value}") == {name: value}


def test_car_is_the_confidence_reward_alone_and_cas_car_is_both_papers():
    confidence = {"reward.name": "mscr", "protocol.confidence": True, "grpo.divide_by_std": False}
    assert changes("experiment=search_r1", "experiment=car") == confidence
    assert changes("experiment=cas", "experiment=cas_car") == confidence
    baseline = changes("experiment=car", "experiment=car", "reward=accuracy")
    assert baseline == {"reward.name": "accuracy"}


def test_each_method_changes_only_its_mechanisms_on_any_experiment():
    fixed, plain = {"retrieval.rule": "top_k"}, {"aci.enabled": False}
    expected = {"cas": {}, "aps": plain, "aci": fixed, "search_r1": fixed | plain}
    expected["top_1"] = fixed | plain | {"retrieval.top_k": 1}
    expected["cas_car"] = changes("experiment=cas", "experiment=cas_car")
    for method, wanted in expected.items():
        assert changes("experiment=small", f"method={method}", "experiment=small") == wanted
    assert settings("experiment=search_r1", "method=cas") == settings("experiment=cas")


def test_tir_stays_mathematics_without_its_tool():
    for overrides in (["experiment=tir"], ["experiment=tir_demo"], ["experiment=tir", "tool=none"]):
        resolved = settings(*overrides)
        assert (resolved["protocol.style"], resolved["reward.matching"]) == ("boxed", "math")
        tool = ("none", 4) if "tool=none" in overrides else ("python", 5)
        assert (resolved["tool.name"], resolved["agent.max_turns"]) == tool
