"""The fp32 weights and Adam's moments, saved whole and by name, so that any layout loads them."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import deepspeed
import torch
import torch.distributed as dist
from deepspeed import utils as zero
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from cas_dist.weights import buckets

MOMENTS = ("exp_avg", "exp_avg_sq")
FILE_BYTES = 2**28  # a file is held in memory while it is written

Trained = dict[str, torch.nn.Parameter]


def save_tensors(folder: Path, trained: Trained, has_moments: bool, counts: dict[str, int]) -> None:
    """All ranks gather every tensor, and take turns to write them."""
    rank, ranks, failure = dist.get_rank(), dist.get_world_size(), None

    def mine() -> Iterator[tuple[str, Tensor]]:
        yield from ((name, torch.tensor(count)) for name, count in counts.items() if not rank)
        for number, (name, parameter) in enumerate(trained.items()):
            whole = {"weight": zero.safe_get_full_fp32_param(parameter)}
            for moment in MOMENTS * has_moments:
                whole[moment] = zero.safe_get_full_optimizer_state(parameter, moment)
            if number % ranks == rank:
                yield from ((f"{name}/{kind}", tensor) for kind, tensor in whole.items())

    for number, bucket in enumerate(buckets(mine(), FILE_BYTES)):
        try:
            (folder / f"tensors-{rank}-{number}.safetensors").write_bytes(save(bucket))
        except OSError as error:  # the other ranks still need this one's part of each gather
            failure = error
    dist.barrier()
    if failure:
        raise failure


def load_tensors(folder: Path, trained: Trained) -> dict[str, int]:
    """Into an optimiser that has made a step. Return the counts."""
    with ExitStack() as stack:
        files = [
            stack.enter_context(safe_open(each, "pt")) for each in folder.glob("*.safetensors")
        ]
        holder = {key: file for file in files for key in file.keys()}  # noqa: SIM118
        for name, parameter in trained.items():
            weight = holder[f"{name}/weight"].get_tensor(f"{name}/weight")
            with deepspeed.zero.GatheredParameters([parameter], modifier_rank=0):
                parameter.data.copy_(weight)
            _set(parameter, weight, None)
            for moment in MOMENTS:
                file = holder.get(key := f"{name}/{moment}")
                _set(parameter, file.get_tensor(key) if file else torch.zeros_like(weight), moment)
        return {key: int(file.get_tensor(key)) for key, file in holder.items() if "/" not in key}


def _set(parameter: Any, whole: Tensor, moment: str | None) -> None:
    if not hasattr(parameter, "ds_id"):
        parameter.set_full_hp_param(whole, moment)
        return
    # ZeRO-3's own setter fails where the ranks do not divide the size.
    size = parameter.ds_tensor.numel()
    part = whole.flatten()[size * dist.get_rank() :][:size]
    part = torch.nn.functional.pad(part, (0, size - len(part)))
    if moment:
        zero.safe_set_local_optimizer_state(parameter, part, moment)
    else:
        zero.safe_set_local_fp32_param(parameter, part)
