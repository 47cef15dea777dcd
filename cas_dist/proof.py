"""The proof of a weight sync. It holds no tensor, so the driver can pass it on."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

PROBE_TEXT = "A careful reader looks for the evidence first, and only then gives an answer."


@dataclass(frozen=True)
class Proof:
    """What an engine must reproduce after a sync, whichever way the weights came."""

    version: int
    checksum: int
    probe: NDArray[np.int32]
    probe_logprobs: NDArray[np.float32]  # the learner's, of each probe token but the first
