"""Learner ranks as plain processes, so that the learner's tests need no Ray."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import torch

from cas_dist.config import LearnerConfig

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
gpu_count = torch.cuda.device_count

_learner = None  # of the process that this module runs in


class Ranks:
    def __init__(self, count, rendezvous):
        spawn = multiprocessing.get_context("spawn")
        self._pools = [
            ProcessPoolExecutor(1, spawn, _join, (f"file://{rendezvous}", rank, count))
            for rank in range(count)
        ]

    def each(self, function, *arguments):
        """Every rank's result of `function(learner, *arguments)`."""
        futures = [pool.submit(_apply, function, arguments) for pool in self._pools]
        return [future.result(timeout=300) for future in futures]

    def first(self, function, *arguments):
        return self.each(function, *arguments)[0]

    def load(self, model, dtype=torch.float32, reference=False, **settings):
        config = LearnerConfig(**{"max_grad_norm": 1e9, **settings})
        self.each(_load, model, dtype, config, reference)
        return self

    def close(self):
        for pool in self._pools:
            pool.shutdown(cancel_futures=True)


def _join(address, rank, count):
    import os

    from cas_dist.learner.engine import join_ranks

    os.environ["LOCAL_RANK"] = str(rank if DEVICE == "cuda" else 0)
    join_ranks(address, rank, count, DEVICE)


def _apply(function, arguments):
    return function(_learner, *arguments)


def _load(previous, model, dtype, config, reference):
    from cas_dist.learner.engine import Learner

    global _learner
    if previous:
        previous.close()
    _learner = Learner(model, dtype, config, max_tokens=256, with_reference=reference)


def reinforce(learner, batches, grpo):
    return learner.reinforce(batches, grpo)


def imitate(learner, batch):
    return learner.imitate(batch)


def logprobs(learner, samples, temperature=1.0):
    return learner.logprobs(samples, temperature)


def save(learner, folder):
    learner.save(folder)


def save_state(learner, folder):
    learner.save_state(folder)


def restore_state(learner, folder):
    learner.restore_state(folder)


def weights(learner):
    return {name: tensor.float().cpu().numpy() for name, tensor in learner.named_weights()}


def recomputed_layers(learner):
    return learner.recomputed_layers


def use_reference(learner, model):
    """A reference that differs from the policy, so that the KL term has a gradient."""
    from cas_dist.learner.model import PackedModel

    current = learner._reference.language_model
    learner._reference = PackedModel(model, current.dtype, 64).requires_grad_(False).to(DEVICE)


def first_gradient(learner):
    """What Adam was really given: after one step, its first moment is a tenth of the gradient."""
    from deepspeed.utils import safe_get_full_optimizer_state

    return {
        name: 10 * safe_get_full_optimizer_state(parameter, "exp_avg").cpu().numpy()
        for name, parameter in learner._model.language_model.named_parameters()
    }
