"""What runs inside each of vLLM's workers: the portable transfer, and the weights' checksum."""

import warnings
from dataclasses import dataclass
from typing import Any

import torch
from vllm.distributed.weight_transfer import WeightTransferEngine, WeightTransferEngineFactory
from vllm.distributed.weight_transfer.base import WeightTransferInitInfo, WeightTransferUpdateInfo
from vllm.model_executor.model_loader.reload import (
    finalize_layerwise_reload,
    initialize_layerwise_reload,
)

from cas_dist.weights import checksum, checksum_sample

EXTENSION = f"{__name__}.Checksums"  # naming it makes each worker import this module


@dataclass
class Bucket(WeightTransferUpdateInfo):
    arrays: dict[str, Any]


class PortableTransfer(WeightTransferEngine[WeightTransferInitInfo, Bucket]):
    """A backend beside vLLM's `nccl` and `ipc`, whose weights come in the call itself."""

    init_info_cls, update_info_cls = WeightTransferInitInfo, Bucket

    def init_transfer_engine(self, init_info: WeightTransferInitInfo) -> None:
        """There is no connection to open."""

    def start_weight_update(self) -> None:
        initialize_layerwise_reload(self.model)

    def update_weights(self, update_info: dict[str, Any]) -> None:
        """Without the wait for an accelerator, which a CPU lacks."""
        self.receive_weights(self.parse_update_info(update_info))

    def receive_weights(self, update_info: Bucket) -> None:
        model: Any = self.model
        with warnings.catch_warnings(action="ignore"):  # that Ray's memory is read-only
            arrays = update_info.arrays.items()
            weights = [(name, torch.from_numpy(bits).view(dtype)) for name, (bits, dtype) in arrays]
        model.load_weights(weights)

    def finish_weight_update(self) -> None:
        finalize_layerwise_reload(self.model, self.model_config)
        # On a CPU, vLLM reloads a tied embedding but not the output layer's repacked copy of it.
        head: Any = self.model.lm_head
        if hasattr(head, "cpu_linear"):
            head.quant_method.process_weights_after_loading(head)

    def shutdown(self) -> None:
        """Nor one to close."""


WeightTransferEngineFactory.register_engine("portable", PortableTransfer)


class Checksums:
    """vLLM mixes this into its worker."""

    @torch.no_grad()
    def held_checksums(self: Any) -> list[int]:
        """Of the weights that this worker really computes with."""
        checksums = {}  # by parameter, so a tied one counts once: as the output layer, met last
        for module in self.get_model().modules():
            for name, parameter in module.named_parameters(recurse=False):
                if name == "weight" and hasattr(module, "cpu_linear"):
                    values = _read_repacked(module, parameter)
                else:
                    values = checksum_sample(parameter)
                checksums[id(parameter)] = checksum(values)
        return list(checksums.values())


def total_checksum(workers: list[list[int]]) -> int:
    """The workers of one engine hold parts of a matrix, and equal copies of a norm."""
    return sum(sum(set(parts)) for parts in zip(*workers, strict=True))


def _read_repacked(layer: Any, weight: torch.Tensor) -> Any:
    """On a CPU only the kernel holds a matrix. One-hot inputs bring its columns back exactly."""
    inputs = weight.shape[1] if weight.ndim == 2 else layer.input_size_per_partition
    one_hot = checksum_sample(torch.eye(inputs, dtype=weight.dtype)).T.contiguous()
    return layer.cpu_linear(one_hot, weight, None)
