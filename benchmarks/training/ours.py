"""Our side: the real driver and actors, as `cas train` starts them."""

import pickle
import statistics
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from tempfile import mkdtemp

import ray

from benchmarks.measuring import peak_gb, process_age, seconds
from cas_dist import stages
from cas_dist.cluster.crew import start_crew
from cas_dist.config import Config
from cas_dist.data.splits import training_batches
from cas_dist.driver import Driver
from cas_dist.episode import Group, episodes_of
from cas_dist.inputs import training_inputs
from cas_dist.learner.batches import Batch, grpo_batches
from cas_dist.learner.packing import FILLER, pack, plan_passes
from cas_dist.runs.owning import owned
from cas_dist.stopping import StopRequest
from cas_dist.training import Attempt

DRAWS = 4  # the default keeps tied groups at random, so one timing is the mean of these
MAX_STEPS = 100


@dataclass(frozen=True)
class Workload:
    config: Config
    policy: str  # the warm start
    batches: list  # of questions, by step; the recorded one is step 0
    groups: list[Group]  # its episodes


@contextmanager
def driving(config, folder):
    config = replace(config, run=mkdtemp(dir=folder))
    with (
        owned(training_inputs(config)) as (inputs, run),
        stages.placed(inputs.config, trains=True, outputs=[run.path]) as placement,
        closing(start_crew(inputs.config, placement)) as crew,
    ):
        yield Driver(inputs, run, crew, Attempt(inputs, run, crew).begin())


def record(config, folder):
    """Make the index and the warm start, and sample one batch."""
    with driving(config, folder) as driver:
        order = training_batches(driver.inputs.splits.train, config.grpo.questions_per_step, 0)
        batches = list(islice(order, MAX_STEPS))
        groups = driver.crew.rollouts.collect(driver.submit(0, batches[0]))
        workload = Workload(driver.config, driver.run.initial_policy(), batches, groups)
    (folder / "workload").write_bytes(pickle.dumps(workload))


def measure(folder, steps):
    workload = pickle.loads((folder / "workload").read_bytes())
    config, sampled = workload.config, []
    with driving(config, folder) as driver:
        start, learners, rollouts = process_age(), driver.crew.learners, driver.crew.rollouts

        def update(grpo, seed):
            learners.reinforce(grpo_batches(workload.groups, grpo, 1, seed, config.reward))

        learners.imitate(Batch([FILLER], policy_tokens=10**12, learning_rate=0.0))  # a warm-up
        exact = seconds(update, replace(config.grpo, tied_keep_rate=1.0), 0)
        ray.get(learners._ranks[0].__ray_call__.remote(save_gradient, folder))
        draws = range(DRAWS * steps[0], DRAWS * (steps[0] + 1))
        default = statistics.fmean(seconds(update, config.grpo, seed) for seed in draws)
        driver.crew.sync(version=0)

        rows = []
        for step in steps:
            began = time.perf_counter()
            pending = driver.submit(step, workload.batches[step])
            rows.append(driver.step(step, pending, StopRequest()))
            rows[-1]["step"] = time.perf_counter() - began
            sampled.append((pending[0].sampling, rollouts.collect(pending)))
        peak = peak_gb()

    (folder / "sampled").write_bytes(pickle.dumps(sampled))
    return {
        "learner_exact": [exact],
        "learner_default": [default],
        "step": [row["step"] for row in rows],
        **{name: [row[f"time_{name}"] for row in rows] for name in ("rollout", "update", "sync")},
        "overhead": [row["step"] - row["time_rollout"] - row["time_update"] for row in rows],
        "episode_tokens": [row["tokens_per_episode"] for row in rows],
        "start": [start],
        "peak_gb": [peak],
    }


def save_gradient(rank, folder):
    """After one real update, Adam's first moment is a tenth of its gradient."""
    import torch
    from deepspeed.utils import safe_get_full_optimizer_state

    trained = rank._learner._trained.items()
    moments = {name: safe_get_full_optimizer_state(each, "exp_avg") for name, each in trained}
    torch.save(moments, folder / "gradient-ours")


def describe(groups):
    episodes, exact = episodes_of(groups), replace(Config().grpo, tied_keep_rate=1.0)
    [batch] = grpo_batches(groups, exact, 1, 0, Config().reward)
    [[samples]] = plan_passes(batch.samples, ranks=1, budget=10**9)
    tied = sum(len({each.reward for each in group.episodes}) == 1 for group in groups)
    return (
        f"\nThe recorded batch: {len(episodes)} episodes with "
        f"{sum(len(each.searches) for each in episodes)} searches and "
        f"{sum(len(each.tokens) for each in episodes):,} tokens, of which "
        f"{len(pack(samples).tokens):,} are left when shared prefixes count once; "
        f"{tied} of {len(groups)} groups are tied"
    )


def compare_gradients(folder):
    """Of the first update on the recorded batch. Both are in bf16 where the hardware has it."""
    import torch

    mine, theirs = (torch.load(folder / f"gradient-{side}") for side in ("ours", "peer"))
    mine, theirs = (
        torch.cat([side[name].flatten() for name in sorted(mine)]).double()
        for side in (mine, theirs)
    )
    cosine, ratio = torch.cosine_similarity(mine, theirs, 0), mine.norm() / theirs.norm()
    if not (cosine > 0.98 and 0.95 < ratio < 1.05):
        raise SystemExit(f"the gradients disagree: cosine {cosine:.4f}, norms {ratio:.3f} to 1")
    return f"cosine {cosine:.4f}, and ours has {ratio:.3f} of TRL's norm"
