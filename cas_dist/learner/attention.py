"""Attention over a pack: each run of rows sees its own sample's rows and no others."""

from functools import cached_property
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from cas_dist.errors import InputError
from cas_dist.learner.packing import Pack

PACKED_ATTENTION = "cas_dist_packed"


class Layout:
    """A pack's attention pattern on a device, shared by all layers."""

    def __init__(self, pack: Pack, device: torch.device) -> None:
        self.query_lengths = pack.query_lengths
        self.key_lengths = pack.key_lengths
        self.key_rows = torch.tensor(pack.key_rows, device=device)

    @cached_property
    def offsets(self) -> list[Tensor]:
        return [
            self.key_rows.new_tensor([0, *accumulate(lengths)], dtype=torch.int32)
            for lengths in (self.query_lengths, self.key_lengths)
        ]

    @cached_property
    def masks(self) -> list[Tensor | None]:
        """Causal, with the run at the end of its sample. None stands for the plain causal mask."""
        return [
            self.key_rows.new_ones(queries, keys, dtype=torch.bool).tril(keys - queries)
            if keys > queries
            else None
            for queries, keys in zip(self.query_lengths, self.key_lengths, strict=True)
        ]


def packed_attention(
    module: torch.nn.Module,
    query: Tensor,  # [1, heads, rows, width]
    key: Tensor,  # [1, key heads, rows, width]
    value: Tensor,
    attention_mask: None,
    *,
    layout: Layout,
    scaling: float | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    window = options.get("sliding_window")
    if options.get("softcap") or (window and window < max(layout.key_lengths)):
        raise InputError("the learner does not support sliding-window or soft-capped attention")
    query = query[0].transpose(0, 1)
    key, value = (x[0].transpose(0, 1).index_select(0, layout.key_rows) for x in (key, value))
    attend = _flash if query.is_cuda and query.dtype == torch.bfloat16 else _run_by_run
    return attend(query, key, value, layout, scaling)[None], None


def _flash(query: Tensor, key: Tensor, value: Tensor, layout: Layout, scale: float | None) -> Any:
    repeats = query.shape[1] // key.shape[1]
    key, value = key.repeat_interleave(repeats, 1), value.repeat_interleave(repeats, 1)
    query_offsets, key_offsets = layout.offsets
    longest = max(layout.query_lengths), max(layout.key_lengths)
    return varlen_attn(
        query, key, value, query_offsets, key_offsets, *longest, scale=scale, window_size=(-1, 0)
    )


def _run_by_run(
    query: Tensor, key: Tensor, value: Tensor, layout: Layout, scale: float | None
) -> Tensor:
    def runs(rows: Tensor, lengths: list[int]) -> list[Tensor]:
        return [run.transpose(0, 1)[None] for run in torch.split(rows, lengths)]

    def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Tensor:
        if mask is not None:  # a CPU's bf16 kernel is slower on these, most of which are short
            q, k, v = q.float(), k.float(), v.float()
        output = scaled_dot_product_attention(
            q, k, v, attn_mask=mask, is_causal=mask is None, scale=scale, enable_gqa=True
        )
        return output[0].transpose(0, 1).to(query.dtype)

    keys, values = runs(key, layout.key_lengths), runs(value, layout.key_lengths)
    return torch.cat([*map(attend, runs(query, layout.query_lengths), keys, values, layout.masks)])


AttentionInterface.register(PACKED_ATTENTION, packed_attention)
