"""Someone's flat FAISS index as a stream of vectors, and the probe that it fits a corpus."""

import struct
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from cas_dist.data.records import Passage
from cas_dist.errors import InputError
from cas_dist.retrieval.encoder import Vectors

# Kind, dimension, rows, two unused numbers, a flag, the metric, and the count of values.
HEADER = struct.Struct("<4siq16x?iQ")
FLAT_KINDS = (b"IxFI", b"IxF2")  # on unit vectors, inner product and distance rank alike
LENGTH_TOLERANCE = 0.02  # vectors made in half precision are not quite of unit length

PROBES, OPENING_PROBES = 24, 5
# Another maximum length or another layout of the title moves a vector a little.
MIN_MEDIAN_AGREEMENT = 0.97
NEAR_TIE = 0.005


class FlatFile:
    """FAISS's own reader would need the parts joined first, in another 65 GB of disk."""

    def __init__(self, parts: Sequence[Path]) -> None:
        self._parts = {part: part.stat().st_size for part in parts}
        self.name, size = f"faiss_index={parts[0]}", sum(self._parts.values())
        header = self._bytes(0, HEADER.size).ljust(HEADER.size)
        kind, dimension, rows, _, _, values = HEADER.unpack(header)
        if kind not in FLAT_KINDS:
            raise InputError(f"{self.name} does not begin as an IndexFlatIP or IndexFlatL2 does")
        if values != rows * dimension or size != HEADER.size + 4 * values:
            raise InputError(
                f"{self.name} should have {HEADER.size + 4 * rows * dimension:,} bytes and has "
                f"{size:,}; name all of its parts, in order"
            )
        self.rows: int = rows
        self.dimension: int = dimension

    def read(self, first: int, end: int) -> Vectors:
        start, stop = (HEADER.size + 4 * self.dimension * min(n, self.rows) for n in (first, end))
        vectors = np.frombuffer(self._bytes(start, stop), np.float32).reshape(-1, self.dimension)
        lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
        if len(odd := np.flatnonzero(~(abs(lengths - 1) < LENGTH_TOLERANCE))):
            raise InputError(
                f"{self.name}: row {first + odd[0]:,} has length {lengths[odd[0]]:.3g}, "
                "and only unit vectors can be imported"
            )
        return vectors

    def _bytes(self, start: int, stop: int) -> bytes:
        pieces = []
        for part, size in self._parts.items():
            if start < size and stop > 0:
                with part.open("rb") as file:
                    file.seek(max(start, 0))
                    pieces.append(file.read(min(stop, size) - max(start, 0)))
            start, stop = start - size, stop - size
        return b"".join(pieces)


def probed_rows(rows: int) -> list[int]:
    return sorted({round(place) for place in np.linspace(0, rows - 1, PROBES)})


def probe(
    flat: FlatFile,
    passage_at: Callable[[int], Passage],
    rows: int,
    encode: Callable[[list[Passage]], Vectors],
) -> list[float]:
    """Encode some of the first `rows` passages again. Return how alike the stored vectors are."""
    chosen = probed_rows(rows)
    fresh = encode([passage_at(row) for row in chosen])
    if fresh.shape[1] != flat.dimension:
        raise InputError(
            f"{flat.name} has {flat.dimension} dimensions and the encoder {fresh.shape[1]}; "
            "name the one that made it with encoder="
        )
    stored = np.concatenate([flat.read(row, row + 1) for row in chosen])
    agreements = (fresh * stored).sum(1)
    if (median := np.median(agreements)) < MIN_MEDIAN_AGREEMENT:
        raise InputError(
            f"{flat.name} does not hold this encoder's vectors of this corpus, in this order: "
            f"their similarity is {median:.2f}; check encoder= and retrieval.passage_prefix="
        )
    for row, vector, own in zip(chosen, fresh, agreements, strict=True):
        # Neighbouring passages of one article are alike, so no fixed level would catch a shift.
        others = np.concatenate((stored, flat.read(max(row - 8, 0), row + 9)))
        if (others @ vector).max() > own + NEAR_TIE:
            raise InputError(
                f"{flat.name}: row {row:,} is not the vector of passage {passage_at(row).id}; "
                "the corpus must have the lines that were indexed, in their order"
            )
    return [float(each) for each in agreements]
