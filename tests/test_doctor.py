"""`cas doctor`, which is also the test of each layout's real weight transfer."""

import os

import pytest
from support.program import cas
from support.ranks import gpu_count


def test_on_cpus_with_an_adapter_and_no_sandbox(tmp_path):
    settings = (
        f"cache={tmp_path}",
        "learner.lora_rank=4",
        "retrieval.shards=2",
        "cluster.cpu_cache_gib=1",
    )
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: no namespaces' >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    lines = cas(
        "doctor", *settings, env=os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    ).splitlines()
    assert [line[:10].strip() for line in lines] == ["ok"] * 3 + ["not in use"] + ["ok"] * 3
    assert "bwrap: no namespaces" in lines[3]


def test_a_failure_is_named_and_what_depends_on_it_is_not_tried(tmp_path):
    with pytest.raises(
        AssertionError, match="(?s)FAILED +Placement: this needs 999 GPUs.*not tried"
    ):
        cas("doctor", f"cache={tmp_path}", "cluster=node", "cluster.gpus=999")


@pytest.mark.parametrize(
    ("gpus", "overrides", "transfer"),
    [
        (1, "cluster=one_gpu", "ipc"),
        (1, "cluster=one_gpu cluster.weight_transfer=portable retrieval.device=cuda", "portable"),
        (2, "cluster=node cluster.tensor_parallel=2 learner.zero_stage=3", "ipc"),
        (2, "cluster=multi_node", "nccl"),
        (4, "cluster=multi_node learner.zero_stage=3 learner.lora_rank=4", "nccl"),
    ],
)
def test_on_gpus(tmp_path, gpus, overrides, transfer):
    if gpu_count() < gpus:
        pytest.skip(f"needs {gpus} GPUs")
    printed = cas("doctor", f"cache={tmp_path}", *overrides.split(), f"cluster.gpus={gpus}")
    assert f"Weight sync: {transfer}; checksums agree" in printed
