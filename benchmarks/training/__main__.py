"""Training beside TRL's GRPOTrainer with colocated vLLM, in turns on the same cores.

Arguments of the form NAME=VALUE are overrides, as for `cas train`. Without `questions=`, the
workload is the demo world.
"""

import argparse
import json
import os
import pickle
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

from benchmarks.measuring import in_own_process, spread
from benchmarks.training import bare, ours, peer
from cas_dist.cluster.environment import process_environment
from cas_dist.config.loading import load_config

WORKLOAD = (
    *("experiment=small", "agent.max_tokens=1536", "grpo.questions_per_step=4"),
    *("grpo.group_size=5", "retrieval.rule=top_k", "aci.enabled=false"),
    # The paper's rate, under which both sides go on sampling from nearly the same policy.
    *("grpo.learning_rate=1e-6", "grpo.warmup_steps=0", "learner.max_grad_norm=1e9"),
    # TRL weights a token by its ratio to the sampler, where we would clip it.
    "grpo.clip=0.9",
)
SWEEP = [*(peer.Setting(size, False) for size in (1, 2, 4)), peer.Setting(5, True)]
RATIOS = {"learner_exact": "learner", "learner_default": "learner", "step": "step"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--rounds", type=int, default=2, help="turns for each side")
    parser.add_argument("--steps", type=int, default=2, help="whole steps in each turn")
    parser.add_argument("--micro-batch", type=int, help="TRL's, in place of the sweep")
    parser.add_argument("--out", type=Path, help="a JSON file for the three ratios")
    options = parser.parse_intermixed_args()
    overrides = [*WORKLOAD, *options.overrides]
    if not any(each.startswith("questions=") for each in overrides):
        overrides.insert(1, "demo_world=300")
    config = load_config(overrides)
    # The peer gets the threads and the allocator's settings that our actors have.
    os.environ.update(process_environment(config.cluster, len(os.sched_getaffinity(0))))

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        in_own_process(ours.record, config, folder)
        setting = peer.Setting(options.micro_batch, False)
        if not options.micro_batch:
            setting = sweep(folder, config.grpo.questions_per_step * config.grpo.group_size)
        seen = defaultdict(lambda: defaultdict(list))
        for number in range(options.rounds):
            steps = range(1 + number * options.steps, 1 + (number + 1) * options.steps)
            for side, *more in ((ours, steps), (peer, steps, setting), (bare,)):
                figures = in_own_process(side.measure, folder, *more)
                print(side.__name__, json.dumps(figures), flush=True)
                for figure, values in figures.items():
                    seen[side][figure] += values
        agreement = in_own_process(ours.compare_gradients, folder)
        print(ours.describe(pickle.loads((folder / "workload").read_bytes()).groups))

    ratios = report(seen[ours], seen[peer], seen[bare])
    print(f"TRL's setting: {setting}\nGradients: {agreement}")
    if options.out:
        options.out.write_text(json.dumps(ratios, indent=2) + "\n")


def sweep(folder, episodes):
    fitting = [each for each in SWEEP if episodes % each.micro_batch == 0]
    seconds = {each: in_own_process(peer.try_setting, folder, each) for each in fitting}
    print(*(f"TRL with {each}: {taken:.1f} s" for each, taken in seconds.items()), sep="\n")
    return min(seconds, key=seconds.get)


def report(mine, theirs, engine):
    print("\nMedians and ranges. Times are in seconds.")
    for side, figures in (("cas_dist", mine), ("TRL", theirs), ("bare vLLM", engine)):
        for name, values in figures.items():
            print(f"  {side:10}{name:18}{spread(values)}")
    median = statistics.median
    ratios = {name: median(theirs[other]) / median(mine[name]) for name, other in RATIOS.items()}
    print(*(f"{name}: {ratio:.2f}× TRL" for name, ratio in ratios.items()), sep="\n")
    print(f"All steps together: {sum(theirs['step']) / sum(mine['step']):.2f}× TRL")
    print(f"Rollout: {sum(engine['rollout']) / sum(mine['rollout']):.0%} of bare vLLM's speed")
    print(f"Overhead: {sum(mine['overhead']) / sum(mine['step']):.1%} of a step")
    print(f"Start: a bare engine's plus {median(mine['start']) - median(engine['start']):.1f} s")
    return ratios


if __name__ == "__main__":
    main()
