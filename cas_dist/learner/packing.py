"""Samples laid out in forward passes, with no padding and each shared prefix only once.

A group's episodes share their prompt, and often their first search and its passages. In sorted
order, each sample adds only the tokens by which it differs from the one before. Those new tokens
attend to the rows of the whole sample, wherever they lie in the pack.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cas_dist.learner.batches import Sample

Indices = NDArray[np.int64]

# A shared token still has its keys and values gathered, which takes this share of a token's memory.
SHARED_TOKEN_COST = 1 / 16

# It has no advantage and no KL. Ranks with less work run it, so that all make the same passes.
FILLER = Sample(np.zeros(2, np.int32), np.ones(1, np.int64), np.zeros(1, np.float32))


@dataclass(frozen=True)
class Pack:
    samples: list[Sample]
    tokens: Indices  # [rows]
    positions: Indices  # [rows], each within its own sample
    query_lengths: list[int]  # the rows, as runs that each belong to one sample
    key_lengths: list[int]  # for each run, the length of that whole sample
    key_rows: Indices  # [sum of key_lengths]
    source_rows: Indices  # [policy tokens], the row that predicts each
    targets: Indices  # [policy tokens]

    @property
    def is_filler(self) -> bool:
        return self.samples[0] is FILLER


def plan_passes(samples: Sequence[Sample], ranks: int, budget: int) -> list[list[list[Sample]]]:
    """For each rank, the samples of each of its passes. All ranks get as many passes."""
    ordered = sorted(samples, key=lambda sample: sample.tokens.tobytes())
    costs = [_cost(sample, ordered[n - 1] if n else None) for n, sample in enumerate(ordered)]
    owners = (np.cumsum(costs) - np.divide(costs, 2)) * ranks // sum(costs)
    shares: list[list[list[Sample]]] = [[] for _ in range(ranks)]
    used = 0.0
    for sample, cost, owner in zip(ordered, costs, owners, strict=True):
        passes = shares[int(owner)]
        if passes and used + cost <= budget:
            passes[-1].append(sample)
            used += cost
        else:
            passes.append([sample])
            used = len(sample.tokens)
    longest = max(map(len, shares))
    return [passes + [[FILLER]] * (longest - len(passes)) for passes in shares]


def pack(samples: list[Sample]) -> Pack:
    tokens, positions, paths, sources = [], [], [], []
    path, rows, previous = np.empty(0, np.int64), 0, None
    for sample in samples:
        shared = _shared_length(sample, previous)
        new = np.arange(shared, len(sample.tokens))
        path = np.concatenate((path[:shared], rows + np.arange(len(new))))
        if len(new):
            tokens.append(sample.tokens[new])
            positions.append(new)
            paths.append(path)
        sources.append(path[sample.positions - 1])
        rows, previous = rows + len(new), sample
    return Pack(
        samples=samples,
        tokens=np.concatenate(tokens, dtype=np.int64),
        positions=np.concatenate(positions),
        query_lengths=[len(run) for run in tokens],
        key_lengths=[len(path) for path in paths],
        key_rows=np.concatenate(paths),
        source_rows=np.concatenate(sources),
        targets=np.concatenate([each.tokens[each.positions] for each in samples], dtype=np.int64),
    )


def _cost(sample: Sample, previous: Sample | None) -> float:
    return len(sample.tokens) - _shared_length(sample, previous) * (1 - SHARED_TOKEN_COST)


def _shared_length(sample: Sample, previous: Sample | None) -> int:
    if previous is None:
        return 0
    length = min(len(sample.tokens), len(previous.tokens))
    differences = np.flatnonzero(sample.tokens[:length] != previous.tokens[:length])
    return int(differences[0]) if len(differences) else length
