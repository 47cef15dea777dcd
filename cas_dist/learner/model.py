"""A Hugging Face language model that scores a pack's policy tokens."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers import AutoModelForCausalLM

from cas_dist.learner.attention import PACKED_ATTENTION, Layout
from cas_dist.learner.packing import Pack
from cas_dist.shape import ModelShape

ADAPTER = "default"


class PackedModel(torch.nn.Module):
    def __init__(self, name: str, dtype: torch.dtype, chunk_tokens: int) -> None:
        super().__init__()
        self.language_model: Any = AutoModelForCausalLM.from_pretrained(
            name, dtype=dtype, attn_implementation=PACKED_ATTENTION
        )
        # ZeRO-3 gathers weights at each call of a module, so the chunks lie inside one call.
        head = self.language_model.get_output_embeddings()
        head.forward = partial(_chunked_logprobs, head, chunk_tokens)

    def forward(self, pack: Pack, temperature: float) -> Tensor:
        """The log-probability of each policy token, sample after sample."""
        device = self.language_model.device
        tokens, positions, rows, targets = (
            torch.tensor(array, device=device)
            for array in (pack.tokens, pack.positions, pack.source_rows, pack.targets)
        )
        hidden = self.language_model.base_model(
            input_ids=tokens[None],
            position_ids=positions[None],
            use_cache=False,
            layout=Layout(pack, device),
        ).last_hidden_state[0]
        head = self.language_model.get_output_embeddings()
        logprobs: Tensor = head(hidden, rows, targets, temperature)
        return logprobs

    def add_adapter(self, rank: int, alpha: float) -> None:
        """Freeze the weights, and put LoRA beside each matrix of the layers."""
        from peft import LoraConfig, inject_adapter_in_model

        torch.manual_seed(0)  # the first matrix of each pair is random
        settings = LoraConfig(r=rank, lora_alpha=alpha, target_modules="all-linear")  # type: ignore[arg-type]
        inject_adapter_in_model(settings, self.language_model, ADAPTER)

    def without_adapter(self) -> AbstractContextManager[None]:
        """By a scale of 0: ZeRO-3 expects every pass to call the same modules."""
        from peft.helpers import rescale_adapter_scale

        return rescale_adapter_scale(self.language_model, 0)

    def weight_parts(self) -> Iterator[tuple[str, list[Any], float]]:
        """Each Hugging Face name, with its weight and any adapter's two matrices and scale."""
        for name, parameter in self.language_model.named_parameters():
            if name.endswith(".base_layer.weight"):
                layer = self.language_model.get_submodule(name.removesuffix(".base_layer.weight"))
                pair = [layer.lora_B[ADAPTER].weight, layer.lora_A[ADAPTER].weight]
                yield name.replace(".base_layer", ""), [parameter, *pair], layer.scaling[ADAPTER]
            elif ".lora_" not in name:
                yield name.replace(".base_layer", ""), [parameter], 0.0

    def recompute_layers(self, count: int) -> None:
        """Have the first `count` layers recompute their activations instead of keeping them."""
        if count:
            self.language_model.gradient_checkpointing_enable({"use_reentrant": False})
            for layer in self.language_model.base_model.layers[count:]:
                layer.gradient_checkpointing = False

    def layers_to_recompute(self, tokens: int, spare_bytes: float) -> int:
        """The fewest that let a pass of `tokens` fit."""
        shape = ModelShape.of(self.language_model.config.to_dict())
        layer_bytes: int = tokens * shape.layer_activations * self.language_model.dtype.itemsize
        return shape.layers - min(shape.layers, max(0, int(spare_bytes // layer_bytes)))


def _chunked_logprobs(
    head: torch.nn.Linear, size: int, hidden: Tensor, rows: Tensor, targets: Tensor, scale: float
) -> Tensor:
    def score(states: Tensor, which: Tensor, wanted: Tensor) -> Tensor:
        logits = torch.nn.functional.linear(states, head.weight, head.bias).float()
        return (logits if scale == 1 else logits / scale).log_softmax(-1)[which, wanted]

    # Samples that share a prefix share its rows, whose logits are then computed once.
    distinct, which = rows.unique(return_inverse=True)
    logprobs = hidden.new_empty(len(rows), dtype=torch.float32)
    for number, states in enumerate(hidden[distinct].split(size)):
        here = torch.nonzero(which // size == number)[:, 0]
        arguments = states, which[here] % size, targets[here]
        if len(distinct) > size:
            logprobs[here] = checkpoint(score, *arguments, use_reentrant=False)
        else:
            logprobs[here] = score(*arguments)
    return logprobs
