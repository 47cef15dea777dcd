"""Texts to unit vectors."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]  # [texts, dimension]


class Encoder:
    def __init__(self, name: str, device: str | None = None) -> None:
        """Without a `device`, on a GPU if there is one."""
        from sentence_transformers import SentenceTransformer
        from transformers.utils.logging import disable_progress_bar

        disable_progress_bar()
        # APS divides similarities by 0.01, which would magnify bf16's rounding into the sets.
        self._model = SentenceTransformer(name, device=device, model_kwargs={"dtype": "float32"})

    def __call__(self, texts: Sequence[str], prefix: str) -> Vectors:
        vectors = self._model.encode(
            list(texts), prompt=prefix, normalize_embeddings=True, show_progress_bar=False
        )
        return np.asarray(vectors, dtype=np.float32)
