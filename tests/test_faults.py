"""What a failure of a real actor is called, and how often a run is begun again."""

import os
import time
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import ray

from cas_dist import training
from cas_dist.cluster.connection import ray_session
from cas_dist.cluster.waiting import Waiter
from cas_dist.config import ClusterConfig, Config
from cas_dist.errors import ActorLost, InputError, RunError


def test_each_failure_names_the_role_the_phase_and_the_cause():
    @ray.remote(num_cpus=0)
    class Rank:
        def __init__(self, error=None):
            self.fail(error)

        def fail(self, error):
            if error:
                raise error

        def die(self):
            os._exit(1)

        def hang(self):
            time.sleep(600)

    def failure(replies, timeout_s=120):
        with pytest.raises((RunError, InputError)) as caught:
            Waiter("a rank", timeout_s)(replies, "updating")
        return type(caught.value), str(caught.value)

    with ray_session(ClusterConfig()):
        one, other = Rank.remote(), Rank.remote()
        ray.get([one.fail.remote(None), other.fail.remote(None)])
        assert failure(one.fail.remote(InputError("too big"))) == (InputError, "too big")
        unborn = Rank.remote(InputError("it is: too big"))
        assert failure(unborn.die.remote()) == (RunError, "a rank could not start: it is: too big")

        kind, text = failure(one.fail.remote(RuntimeError("CUDA out of memory")))
        assert (kind, text.split(";")[0]) == (RunError, "a rank ran out of memory while updating")

        kind, text = failure([one.fail.remote(RuntimeError("peer is gone")), other.die.remote()])
        assert (kind, text.split(";")[0]) == (ActorLost, "a rank died while updating")

        kind, text = failure(one.hang.remote(), timeout_s=0.2)
        assert (kind, text.split(";")[0]) == (ActorLost, "a rank gave no answer while updating")


def test_restarts_are_bounded_unless_they_reach_new_checkpoints(monkeypatch):
    monkeypatch.setattr(training, "ray_session", lambda cluster: nullcontext())
    monkeypatch.setattr(training.stages, "placed", placed := Mock(side_effect=ActorLost("it died")))
    run = Mock()
    run.checkpoints.steps.side_effect = [[], [], [], [5], *[[5]] * 9]
    with pytest.raises(RunError, match="it died. It was restarted cluster.max_restarts=3 times"):
        training.train(SimpleNamespace(config=Config()), run)
    assert placed.call_count == 7
