"""One rank of the learner. Every rank makes the same calls, with the same batches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import deepspeed
import numpy as np
import psutil
import torch
import torch.distributed as dist
from numpy.typing import NDArray
from torch import Tensor

from cas_dist.config import GrpoConfig, LearnerConfig
from cas_dist.errors import RunError
from cas_dist.learner.batches import Batch, Sample
from cas_dist.learner.model import PackedModel
from cas_dist.learner.objective import kl_term, policy_term
from cas_dist.learner.packing import FILLER, Pack, pack, plan_passes
from cas_dist.learner.state import load_tensors, save_tensors

Metrics = dict[str, float]
Loss = Callable[[Pack], dict[str, Tensor]]  # per-token figures, of which "loss" is minimised

# Of the spare memory. On a CPU, the holes in the heap take as much again as the activations.
ACTIVATION_SHARE = {"cuda": 0.7, "cpu": 0.35}


def join_ranks(address: str, rank: int, ranks: int, device: str) -> None:
    # This op serves inference only, and would need a compiler and half a minute to build.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    backend = "nccl" if device == "cuda" else "gloo"
    dist.init_process_group(backend, init_method=address, rank=rank, world_size=ranks)


class Learner:
    def __init__(
        self,
        model: str,
        dtype: torch.dtype,
        config: LearnerConfig,
        max_tokens: int,
        with_reference: bool = False,
    ) -> None:
        self._config = config
        self._model = PackedModel(model, dtype, config.output_chunk_tokens).train()
        if config.lora_rank:
            self._model.add_adapter(config.lora_rank, config.lora_alpha)
        self.shapes = {name: tuple(parts[0].shape) for name, parts, _ in self._model.weight_parts()}
        named = self._model.language_model.named_parameters()
        self._trained = {name: parameter for name, parameter in named if parameter.requires_grad}
        self.optimizer = torch.optim.AdamW(
            self._trained.values(), weight_decay=config.weight_decay, fused=True
        )
        self._engine = deepspeed.initialize(
            model=self._model, optimizer=self.optimizer, config=_deepspeed_config(config, dtype)
        )[0]
        self._device = self._engine.device
        self._reference: Callable[[Pack, float], Tensor] | None = None
        if with_reference and config.lora_rank:
            self._reference = self._without_adapter
        elif with_reference:
            reference = PackedModel(model, dtype, config.output_chunk_tokens)
            self._reference = reference.requires_grad_(False).to(self._device)
        self.recomputed_layers = self._count_recomputed_layers(max_tokens)
        self._model.recompute_layers(self.recomputed_layers)
        self._skips_in_a_row = 0

    def reinforce(self, batches: Sequence[Batch], grpo: GrpoConfig) -> list[Metrics]:
        """One GRPO update for each batch that has samples."""
        plans = [(batch, self._my_packs(batch)) for batch in batches if batch.samples]
        recomputed = {}
        if grpo.recompute_logprobs:
            with torch.no_grad():
                for each in (each for _, packs in plans for each in packs):
                    recomputed[id(each)] = self._engine(each, grpo.temperature)

        def loss(pack: Pack) -> dict[str, Tensor]:
            sampled = self._per_token(pack, lambda sample: sample.logprobs)
            advantage = self._per_token(pack, lambda sample: sample.advantage)
            initial = self._reference(pack, grpo.temperature) if self._reference else None
            logprobs = self._engine(pack, grpo.temperature)
            kl = torch.zeros_like(logprobs) if initial is None else kl_term(logprobs, initial)
            old = recomputed.get(id(pack), sampled)
            penalty = grpo.kl_weight * self._per_token(pack, lambda sample: sample.kl_scale) * kl
            return {
                "loss": policy_term(logprobs, old, advantage, grpo.clip, grpo.dual_clip) + penalty,
                "kl": kl,
                "logprob_gap": (logprobs - sampled).abs(),
            }

        return [self._update(batch, packs, loss) for batch, packs in plans]

    def imitate(self, batch: Batch) -> Metrics:
        """One supervised update on the policy's tokens."""
        return self._update(batch, self._my_packs(batch), lambda p: {"loss": -self._engine(p, 1.0)})

    @torch.no_grad()
    def logprobs(self, samples: list[Sample], temperature: float = 1.0) -> NDArray[np.float32]:
        return np.asarray(self._engine(pack(samples), temperature).cpu())

    def named_weights(self) -> Iterator[tuple[str, Tensor]]:
        """Whole tensors, gathered one at a time, with any adapter merged. A tied one comes once."""
        for name, parts, scale in self._model.weight_parts():
            with deepspeed.zero.GatheredParameters(parts):
                weight, *pair = (part.detach() for part in parts)
                if pair:
                    whole = weight.float().addmm(*(x.float() for x in pair), alpha=scale).to(weight)
                else:
                    whole = weight.clone()
            yield name, whole

    def save(self, folder: Path) -> None:
        """Rank 0 writes a Hugging Face model."""
        weights = {name: x.cpu() for name, x in self.named_weights() if dist.get_rank() == 0}
        if weights:
            self._model.language_model.save_pretrained(folder, state_dict=weights)

    def save_state(self, folder: Path) -> None:
        steps = max((int(state["step"]) for state in self.optimizer.state.values()), default=0)
        counts = {"steps": steps, "skips_in_a_row": self._skips_in_a_row}
        save_tensors(folder, self._trained, steps > 0, counts)

    def restore_state(self, folder: Path) -> None:
        # Adam allocates its moments in its first step.
        self.imitate(Batch([replace(FILLER)], policy_tokens=1, learning_rate=0.0))
        counts = load_tensors(folder, self._trained)
        for state in self.optimizer.state.values():
            state["step"].fill_(counts["steps"])
        self._skips_in_a_row = counts["skips_in_a_row"]

    def close(self) -> None:
        self._engine.destroy()

    @torch.no_grad()
    def _without_adapter(self, pack: Pack, temperature: float) -> Tensor:
        with self._model.without_adapter():
            logprobs: Tensor = self._engine(pack, temperature)
        return logprobs

    def _my_packs(self, batch: Batch) -> list[Pack]:
        plan = plan_passes(batch.samples, dist.get_world_size(), self._config.micro_batch_tokens)
        return [pack(samples) for samples in plan[dist.get_rank()]]

    def _per_token(self, pack: Pack, value: Callable[[Sample], Any]) -> Tensor:
        parts = [np.broadcast_to(value(each), each.positions.shape) for each in pack.samples]
        return torch.tensor(np.concatenate(parts), dtype=torch.float32, device=self._device)

    def _update(self, batch: Batch, packs: list[Pack], loss: Loss) -> Metrics:
        for group in self.optimizer.param_groups:
            group["lr"] = batch.learning_rate
        sums = []
        for number, each in enumerate(packs, 1):
            self._engine.set_gradient_accumulation_boundary(number == len(packs))
            figures = loss(each)
            totals = torch.stack([x.sum() for x in figures.values()]) * (not each.is_filler)
            # DeepSpeed averages gradients over the ranks, and the objective is their sum.
            self._engine.backward(totals[0] * dist.get_world_size() / batch.policy_tokens)
            sums.append(totals.detach())
        self._engine.step()

        total = torch.stack(sums).sum(0)
        dist.all_reduce(total)
        trained_tokens = sum(len(sample.positions) for sample in batch.samples)
        means = dict(zip(figures, (total / trained_tokens).tolist(), strict=True))
        return means | {
            "loss": float(total[0]) / batch.policy_tokens,
            "grad_norm": float(self._engine.get_global_grad_norm() or 0),
            "skipped": self._note_skip(not self._engine.was_step_applied()),
        }

    def _note_skip(self, skipped: bool) -> bool:
        self._skips_in_a_row = self._skips_in_a_row + 1 if skipped else 0
        if self._skips_in_a_row >= self._config.max_skipped_updates:
            raise RunError(
                f"the gradient was not finite in {self._skips_in_a_row} updates in a row; "
                "try a lower learning rate"
            )
        return skipped

    def _count_recomputed_layers(self, max_tokens: int) -> int:
        if self._config.gradient_checkpointing != "auto":
            layers = self._model.language_model.config.num_hidden_layers
            return int(layers * self._config.gradient_checkpointing)
        if self._device.type == "cuda":
            torch.cuda.empty_cache()
            free = torch.cuda.mem_get_info()[0]
        else:
            free = psutil.virtual_memory().available // dist.get_world_size()
        # Still to come for each master weight: Adam's two moments and two copies of the gradient.
        masters = sum(p.numel() for g in self.optimizer.param_groups for p in g["params"])
        free -= 16 * masters * (not self._config.offload or self._device.type == "cpu")
        tokens = max(max_tokens, self._config.micro_batch_tokens)
        count = self._model.layers_to_recompute(tokens, ACTIVATION_SHARE[self._device.type] * free)
        agreed = torch.tensor(count, device=self._device)
        dist.all_reduce(agreed, dist.ReduceOp.MAX)
        return int(agreed)


def _deepspeed_config(config: LearnerConfig, dtype: torch.dtype) -> dict[str, Any]:
    shared = dist.get_world_size() > 1  # a lone rank is spared several copies of each gradient
    return {
        "train_micro_batch_size_per_gpu": 1,
        "gradient_clipping": config.max_grad_norm,
        "bf16": {"enabled": dtype == torch.bfloat16, "check_grad_overflow": True},
        # Both default to bf16, in which 256 + 1 is 256.
        "data_types": {"grad_accum_dtype": "fp32"},
        "communication_data_type": "fp32" if shared else None,
        "zero_optimization": {
            "stage": config.zero_stage,
            "reduce_bucket_size": 50_000_000,
            "reduce_scatter": shared,
            **({"offload_optimizer": {"device": "cpu"}} if config.offload else {}),
        },
        "zero_force_ds_cpu_optimizer": False,  # DeepSpeed's own would have to be compiled
    }
