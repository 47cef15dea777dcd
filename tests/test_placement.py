"""Plans, and their placement on Ray clusters whose GPUs are only declared."""

import json
import sys
import time

import pytest
import torch
import transformers
from support.clusters import ROOT, local_cluster

from cas_dist.cli import main
from cas_dist.cluster.plan import Plan
from cas_dist.config.loading import load_config
from cas_dist.errors import InputError
from cas_dist.hub import find_model

NAMES = "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"
SHAPES = {  # and key-value heads, and whether the embeddings are tied
    "qwen2.5-3b": ("qwen2", 2048, 11008, 36, 16, 2, True),
    "qwen2.5-7b": ("qwen2", 3584, 18944, 28, 28, 4, False),
    "qwen3-4b": ("qwen3", 2560, 9728, 36, 32, 8, True),
    "qwen3-8b": ("qwen3", 4096, 12288, 36, 32, 8, False),
}


def shaped(folder, policy):
    kind, *sizes, key_heads, tied = SHAPES[policy]
    settings = dict(zip(NAMES, sizes, strict=True))
    settings |= {"num_key_value_heads": key_heads, "tie_word_embeddings": tied, "head_dim": 128}
    transformers.AutoConfig.for_model(kind, vocab_size=151936, **settings).save_pretrained(folder)
    return "experiment=cas", f"policy={policy}", f"model={folder}"


@pytest.mark.parametrize("policy", SHAPES)
def test_sizes_equal_those_of_the_real_architecture(tmp_path, policy):
    from peft import LoraConfig, get_peft_model

    shaped(tmp_path, policy)
    shape = find_model(str(tmp_path), "model").shape
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.from_pretrained(tmp_path)
        )
        assert shape.parameters == pytest.approx(model.num_parameters(), rel=1e-3)
        adapted = get_peft_model(model, LoraConfig(r=8, target_modules="all-linear"))
    assert shape.adapter_parameters(8) == adapted.get_nb_trainable_parameters()[0]


@pytest.mark.parametrize("policy", SHAPES)
@pytest.mark.parametrize(("preset", "gpus"), [("node", 8), ("multi_node", 16), ("multi_node", 64)])
def test_a_dry_run_of_each_ready_setting_fits(tmp_path, capsys, policy, preset, gpus):
    cluster = f"cluster={preset}", f"cluster.gpus={gpus}"
    assert main(["train", *shaped(tmp_path, policy), *cluster, "dry_run=true"]) == 0
    printed = capsys.readouterr().out
    assert printed.count("\nGPU ") == gpus
    assert "Shards on cuda: 8, each of 5.11 GB" in printed  # Wikipedia in fp16, and scratch
    assert f"largest staleness: {int(preset == 'multi_node')}" in printed


def test_a_plan_that_cannot_fit_is_refused(tmp_path):
    def cache(*overrides):
        config = load_config([*shaped(tmp_path, "qwen2.5-3b"), "cluster=one_gpu", *overrides])
        return Plan(config, trains=True).cache_bytes(60e9)

    assert cache("learner.offload=false", "learner.lora_rank=32") > cache() > 20e9
    with pytest.raises(InputError, match="engine 0, learner 0 lacks about"):
        cache("learner.offload=false")
    with pytest.raises(InputError, match="must divide the model's 2 key-value heads"):
        cache("cluster.gpus=4", "cluster.tensor_parallel=4")


def placed(cluster, model, *overrides):
    settings = f"model={model}", f"cluster.address={cluster.address}", *overrides
    ran = cluster.run(sys.executable, ROOT / "tests/support/placing.py", *settings)
    assert ran.returncode == 0, ran.stderr
    return json.loads(ran.stdout.splitlines()[-1]).values()


def gpus_of(actors):
    return sorted(gpu for actor in actors for gpu in actor)


def test_one_gpu(tiny_model):
    with local_cluster() as cluster:
        cluster.add(gpus=1)
        engines, ranks, shards = placed(cluster, tiny_model, "cluster=one_gpu")
    assert engines == ranks
    assert (len(gpus_of(engines)), shards) == (1, [])


@pytest.fixture(scope="module")
def hidden(tmp_path_factory):
    return tmp_path_factory.mktemp("hidden")


def test_eight_gpus_then_sixteen_and_what_is_refused(tiny_model, hidden, tmp_path):
    def refusal(*overrides):
        settings = ["experiment=smoke", f"model={tiny_model}", "tool=none", f"cache={tmp_path}"]
        settings += [f"run={tmp_path}/run", f"cluster.address={cluster.address}", *overrides]
        began = time.monotonic()
        ran = cluster.run(sys.executable, "-m", "cas_dist", "train", *settings)
        assert (ran.returncode, ran.stderr.count("\n")) == (1, 1), ran.stderr
        assert time.monotonic() - began < 60
        return ran.stderr

    with local_cluster() as cluster:
        cluster.add(gpus=8)
        engines, ranks, shards = placed(
            cluster, tiny_model, "cluster=node", "cluster.tensor_parallel=2"
        )
        assert [len(each) for each in engines] == [2] * 4
        assert gpus_of(engines) == gpus_of(ranks) == gpus_of(shards)
        assert len(set(gpus_of(ranks))) == 8

        cluster.add(gpus=8, hiding=hidden)
        engines, ranks, shards = placed(cluster, tiny_model, "cluster=multi_node")
        assert len({*gpus_of(engines), *gpus_of(ranks)}) == 16 == len(engines) + len(ranks)
        assert gpus_of(shards) == gpus_of(engines)
        assert len({gpu.split()[0] for gpu in gpus_of(ranks)}) == 1

        on_cpus = "cluster.rollout_workers=3", "cluster.learner_ranks=3"
        [a, b, c], ranks, _ = placed(cluster, tiny_model, *on_cpus)
        assert (a == c != b, ranks) == (True, [b, a, b])

        short = refusal("cluster=multi_node", "cluster.gpus=17", "cluster.wait_s=2")
        assert "needs 17 GPUs; the Ray cluster's nodes have 8 + 8" in short
        assert f"(127.0.0.3) does not see {hidden}/run" in refusal(f"run={hidden}/run")
