"""Code that needs a GPU, checked without one: against vLLM's real classes, and for its order."""

import asyncio
import inspect
from types import SimpleNamespace
from unittest.mock import Mock, create_autospec

import numpy as np
import pytest
import torch
from vllm import LLMEngine
from vllm.distributed.weight_transfer import ipc_engine, nccl_engine
from vllm.v1.worker.gpu_worker import Worker

from cas_dist.config import ClusterConfig
from cas_dist.errors import RunError
from cas_dist.proof import Proof
from cas_dist.rollout import engine, sending
from cas_dist.weights import Weights, checksum, checksum_sample

TENSORS = {"norm": torch.ones(4), "embedding": torch.ones(8, 32)}


def test_a_colocated_engine_sleeps_and_wakes_its_cache_only_after_the_weights(
    tiny_model, monkeypatch
):
    vllm, made = create_autospec(LLMEngine, instance=True), []
    vllm.collective_rpc.return_value = [[1]]
    monkeypatch.setattr(LLMEngine, "from_engine_args", lambda given: made.append(given) or vllm)
    monkeypatch.setattr(engine, "current_platform", Mock(get_device_total_memory=lambda: 80))
    cluster = ClusterConfig(device="cuda", layout="colocated", tensor_parallel=2)
    running = engine.Engine(tiny_model, 512, [], cluster, cache_bytes=lambda total: total // 4)

    async def step():
        await running.sleep()
        await running.sleep()
        await running.pause()
        await running.transfer("start_weight_update")
        await running.resume(Proof(1, 2, np.zeros(2), np.zeros(1)))

    with pytest.raises(RunError, match="checksum"):
        asyncio.run(step())
    assert [(call[0], call.args[0]) for call in vllm.method_calls] == [
        ("sleep", 2),
        ("wake_up", ["weights"]),
        ("collective_rpc", "start_weight_update"),
        ("wake_up", ["kv_cache"]),
        ("reset_prefix_cache", True),
        ("collective_rpc", "held_checksums"),
    ]
    [given] = made
    assert (given.enable_sleep_mode, given.weight_transfer_config.backend) == (True, "ipc")
    assert (given.kv_cache_memory_bytes, given.gpu_memory_utilization) == (20, 0.25)


@pytest.fixture
def calls(monkeypatch):
    """Sends through vLLM's real trainer, to two engines that only note what they are told."""
    monkeypatch.setattr(sending, "ray", SimpleNamespace(get=str, put=lambda value: value))

    def send(cluster):
        noted = []

        def worker(number):
            def remote(method, *arguments):
                inspect.signature(getattr(Worker, method)).bind(None, *arguments)
                noted.append((number, method, *arguments))

            return SimpleNamespace(transfer=SimpleNamespace(remote=remote))

        shapes = {name: tuple(tensor.shape) for name, tensor in TENSORS.items()}
        weights = Weights(shapes, torch.float32, TENSORS.items)
        sending.open_sender(
            cluster, 0, ("127.0.0.1", 1), weights, [worker(0), worker(1)]
        ).send_weights()
        assert weights.checksum == sum(checksum(checksum_sample(x)) for x in TENSORS.values())
        order = (
            "init_weight_transfer_engine start_weight_update update_weights finish_weight_update"
        )
        assert [call[:2] for call in noted] == [(n, name) for name in order.split() for n in (0, 1)]
        return [call[2] for call in noted if len(call) > 2]

    return send


def test_nccl_gives_each_gpu_of_each_engine_its_own_rank(calls, monkeypatch):
    sent = []
    monkeypatch.setattr(nccl_engine, "open_trainer_endpoint", Mock())
    monkeypatch.setattr(
        nccl_engine, "packed_nccl_broadcast_producer", lambda iterator, **_: sent.extend(iterator)
    )
    *inits, update, _ = calls(ClusterConfig(device="cuda", tensor_parallel=2))
    parsed = [nccl_engine.NCCLWeightTransferInitInfo(**each) for each in inits]
    assert [(each.rank_offset, each.world_size) for each in parsed] == [(1, 5), (3, 5)]
    assert nccl_engine.NCCLWeightTransferUpdateInfo(**update).shapes == [[4], [8, 32]]
    assert [name for name, _ in sent] == list(TENSORS)


def test_ipc_packs_through_a_buffer_that_holds_the_largest_weight(calls, monkeypatch):
    def producer(iterator, buffer_size_bytes, **_):
        assert buffer_size_bytes == TENSORS["embedding"].nbytes
        names = [name for name, _ in iterator]
        yield SimpleNamespace(
            names=names, dtype_names=names, shapes=names, ipc_handle={}, tensor_sizes=[]
        )

    monkeypatch.setattr(sending, "MIN_BUFFER_BYTES", 1)
    monkeypatch.setattr(ipc_engine, "packed_ipc_producer", producer)
    for name in (
        "accelerator.current_device_index",
        "cuda.get_device_properties",
        "cuda.ipc_collect",
    ):
        monkeypatch.setattr(f"torch.{name}", Mock())
    monkeypatch.setattr("torch.distributed.is_initialized", lambda: False)
    init, _, update, _ = calls(ClusterConfig(device="cuda", layout="colocated"))
    assert ipc_engine.IPCWeightTransferInitInfo(**init).packed
    assert ipc_engine.IPCWeightTransferUpdateInfo(**update).names == list(TENSORS)
