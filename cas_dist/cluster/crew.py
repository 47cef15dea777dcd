"""All the actors of a training job, and the weight sync between them."""

from dataclasses import dataclass
from functools import partial

from cas_dist.cluster.calibrations import Calibrations
from cas_dist.cluster.learners import Learners
from cas_dist.cluster.placement import Placement
from cas_dist.cluster.rollouts import Rollouts
from cas_dist.config import Config


@dataclass
class Crew:
    rollouts: Rollouts
    learners: Learners
    calibrator: Calibrations

    def load(self, policy: str) -> None:
        self.rollouts.sleep()
        self.learners.load(policy, for_grpo=True)

    def sync(self, version: int) -> float:
        """Return the worst engine's gap to the learner."""
        self.learners.release()
        return self.rollouts.sync(partial(self.learners.publish, version))

    def close(self) -> None:
        for part in (self.rollouts, self.learners, self.calibrator):
            part.close()


def start_crew(config: Config, placement: Placement) -> Crew:
    """They all begin to load at once."""
    return Crew(Rollouts(config, placement), Learners(config, placement), Calibrations(config))
