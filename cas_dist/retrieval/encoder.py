"""Texts to unit vectors."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cas_dist.data.records import Passage
from cas_dist.starting import permanent_objects

Vectors = NDArray[np.float32]  # [texts, dimension]

TEXTS_PER_PASS = {"cpu": 32, "cuda": 256}


def encoder_input(passage: Passage) -> str:
    return f'"{passage.title}"\n{passage.text}' if passage.title else passage.text


class Encoder:
    def __init__(self, name: str, device: str | None = None) -> None:
        """Without a `device`, on a GPU if there is one."""
        with permanent_objects():
            from sentence_transformers import SentenceTransformer
            from transformers.utils.logging import disable_progress_bar

        disable_progress_bar()
        # APS divides similarities by 0.01, which would magnify bf16's rounding into the sets.
        self._model = SentenceTransformer(name, device=device, model_kwargs={"dtype": "float32"})
        self._pass = TEXTS_PER_PASS[self._model.device.type]

    def encode(self, texts: Sequence[str], prefix: str) -> Vectors:
        if len(texts) <= self._pass:
            return self._one_pass(list(texts), prefix)
        # The library sorts by characters, which leaves a sixth of a pass to padding.
        tokens = self._model.tokenizer(list(texts), truncation=True)["input_ids"]
        order = np.argsort([-len(each) for each in tokens], kind="stable")
        passes = np.split(order, range(self._pass, len(order), self._pass))
        vectors = [self._one_pass([texts[number] for number in each], prefix) for each in passes]
        return np.concatenate(vectors)[np.argsort(order)]

    def _one_pass(self, texts: list[str], prefix: str) -> Vectors:
        vectors = self._model.encode(
            texts,
            prompt=prefix,
            batch_size=self._pass,
            normalize_embeddings=True,
            show_progress_bar=False,
        )
        return np.asarray(vectors, dtype=np.float32)
