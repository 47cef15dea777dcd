"""A real training job whose own processes are killed, each at a chosen phase of a step."""

import random
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil

ROLES = ("RolloutWorker", "LearnerRank", "driver", "Shard", "Calibrator", "DenseService")
# Ray names each process after the method that it is running.
PHASES = {"rollout": "", "update": ".reinforce", "sync": ".publish", "save": ".save_state"}


def title(process):
    with suppress(psutil.Error):
        return "".join(process.cmdline()).strip()
    return ""


class Job:
    def __init__(self, settings, log):
        self._command, self.log = [sys.executable, "-m", "cas_dist", "train", *settings], log
        self.seen = set()
        self.start()

    def start(self):
        with self.log.open("a") as file:
            self.driver = psutil.Popen(self._command, stdout=file, stderr=subprocess.STDOUT)

    def actors(self, role):
        self.seen |= {*(children := self.driver.children(recursive=True))}
        return [each for each in children if title(each).startswith(f"ray::{role}")]

    def steps_printed(self):
        return len(re.findall(r"^step \d+/", self.log.read_text(), re.MULTILINE))

    def until(self, condition, pause=0.1):
        deadline = time.monotonic() + 600
        while not condition():
            assert self.driver.poll() is None and time.monotonic() < deadline, self.log.read_text()
            time.sleep(pause)

    def make_progress(self, steps=2):
        target = self.steps_printed() + steps
        self.until(lambda: self.steps_printed() >= target)

    def kill(self, chance, role, phase, number=signal.SIGKILL):
        """At a random moment of the phase, or of its next turn if that one ends first."""
        rank = self.actors("LearnerRank")[0]
        victim = self.driver if role == "driver" else chance.choice(self.actors(role))

        def in_phase():
            return title(rank) == f"ray::LearnerRank{PHASES[phase]}"

        def still_in_phase():
            return in_phase() and not time.sleep(chance.uniform(0.005, 0.05)) and in_phase()

        self.until(still_in_phase, pause=0.003)
        victim.send_signal(number)
        if victim is self.driver:
            assert self.finish() == (-number if number == signal.SIGKILL else 128 + number)
            self.start()

    def finish(self):
        """The exit status, once every actor of the job is gone."""
        status = self.driver.wait(900)
        self.require_gone(15, but="Agent")
        return status

    def require_gone(self, seconds, but=None):
        """When their cluster is killed, Ray's two agents spend a minute trying to tell it so."""
        deadline = time.monotonic() + seconds
        while True:
            names = [title(each) for each in self.seen if each.is_running()]
            if not (left := [name for name in names if name and not (but and name.endswith(but))]):
                return
            assert time.monotonic() < deadline, f"left over: {left}"
            time.sleep(0.2)

    def close(self):
        for process in (self.driver, *self.seen):
            with suppress(psutil.NoSuchProcess):
                process.kill()


def schedule(seed):
    """Every role in every phase, in a random order."""
    pairs = [(role, phase) for role in ROLES for phase in PHASES]
    return random.Random(seed).sample(pairs, len(pairs))
