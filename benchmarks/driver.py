"""The driver's share of a step at the paper's size, and at ten times that.

The driver, the calibration actor, Ray and the run folder are real. The engines and the learner
are actors that answer at once, with 3,000-token episodes of three searches each.
"""

import argparse
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np

from benchmarks.measuring import peak_gb, spread
from cas_dist.cluster import actors, rollouts
from cas_dist.cluster.connection import ray_session
from cas_dist.cluster.crew import start_crew
from cas_dist.cluster.placement import reserve
from cas_dist.config import Config
from cas_dist.data.records import Passage, Question
from cas_dist.driver import Driver
from cas_dist.episode import Ending, Episode, Group, Search, Turn
from cas_dist.runs.checkpoints import RunState
from cas_dist.runs.folder import RunFolder
from cas_dist.stopping import StopRequest

STEPS = 3  # after a warm-up


def made_up_episode(rng):
    def words(count):
        return " ".join(f"w{number}" for number in rng.integers(999, size=count))

    made = Episode(Question("q", words(12), (words(2),)), np.zeros(200, np.int32), valid=True)
    for turn in range(4):
        if turn:
            passages = tuple(Passage(words(1), words(2), words(180)) for _ in range(3))
            similarities = np.sort(rng.uniform(0.7, 0.9, 10).astype(np.float32))[::-1].copy()
            made.searches.append(Search(words(8), passages, similarities, 3, 0, True, turn - 1))
            made.append_context(rng.integers(50_000, size=800))
        tokens = rng.integers(50_000, size=100, dtype=np.int32)
        made.append_turn(Turn(tokens, -rng.random(100, np.float32), 0))
    made.text, made.answer, made.ending = words(2300), words(2), Ending.ANSWERED
    made.reward, made.score = float(rng.integers(2)), rng.random()
    return made


class Instant:
    """Stands in for a rollout worker, and for a learner rank."""

    def __init__(self, config, rank=0):
        self.rng = np.random.default_rng(0)
        self.episodes = [made_up_episode(self.rng) for _ in range(200)]

    async def roll_out(self, question, sampling):
        picked = self.rng.choice(len(self.episodes), sampling.group_size, replace=False)
        return Group([replace(self.episodes[n], question=question) for n in picked], 1.0)

    def reinforce(self, batches):
        return [dict.fromkeys(("loss", "kl", "grad_norm", "logprob_gap", "skipped"), 0.0)]

    def nothing(self, *_):
        return 0.0

    start = connect = pause = resume = nothing
    free_address = join = load = release = publish = nothing


def step_times(count, folder):
    config = Config(model="HuggingFaceTB/SmolLM2-135M-Instruct")  # only its config.json is read
    questions = [Question(f"q{n}", f"Question {n}?", ("an answer",)) for n in range(count)]
    inputs = SimpleNamespace(config=config, splits=SimpleNamespace(validation=[]), steps=100)
    with (
        patch.multiple(actors, RolloutWorker=Instant, LearnerRank=Instant),
        patch.object(rollouts, "start_retrieval", return_value=[]),
        reserve(config, trains=True) as placement,
        closing(start_crew(config, placement)) as crew,
    ):
        crew.load("nothing")
        crew.calibrator.start(np.linspace(0, 1, 500).tolist(), np.linspace(0, 1, 500).tolist())
        driver = Driver(inputs, RunFolder(folder), crew, RunState(0, {}, None))
        for step in range(1, STEPS + 2):
            began = time.perf_counter()
            metrics = driver.step(step, driver.submit(step, questions), StopRequest())
            phases = {name: value for name, value in metrics.items() if name.startswith("time_")}
            yield {"step": time.perf_counter() - began, **phases, "peak_gb": peak_gb()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", nargs="*", type=int, default=[512, 5120])
    with ray_session(Config().cluster):
        for count in parser.parse_args().questions:
            with tempfile.TemporaryDirectory() as folder:
                _, *rows = step_times(count, Path(folder))
            print(f"{count * Config().grpo.group_size:,} episodes")
            print(
                *(f"  {name:18}{spread([row[name] for row in rows])}" for name in rows[0]), sep="\n"
            )


if __name__ == "__main__":
    main()
