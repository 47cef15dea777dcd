"""A model and an index that are made on the spot, so that no download can get in the way."""

import os
from pathlib import Path

import numpy as np

from cas_dist.data.records import Passage
from cas_dist.retrieval.index import MANIFEST, PASSAGES, VECTORS, Index, Manifest
from cas_dist.retrieval.passages import write_passages
from cas_dist.storage import write_record

ROWS, DIMENSION = 1000, 64


def save_model(folder: Path) -> None:
    """Random, shaped like Qwen2, with heads for up to eight GPUs and a token for each byte."""
    os.environ.setdefault("DS_ACCELERATOR", "cpu")  # saving imports DeepSpeed, which would warn
    import transformers
    from tokenizers.pre_tokenizers import ByteLevel

    transformers.utils.logging.disable_progress_bar()
    transformers.set_seed(0)
    vocabulary = {token: n for n, token in enumerate(sorted(ByteLevel.alphabet()))}
    transformers.Qwen2Tokenizer(vocabulary, merges=[]).save_pretrained(folder)
    settings = transformers.Qwen2Config(
        vocab_size=512,
        hidden_size=512,
        intermediate_size=512,
        num_hidden_layers=2,
        num_attention_heads=8,
        num_key_value_heads=8,
        tie_word_embeddings=True,
    )
    transformers.Qwen2ForCausalLM(settings).save_pretrained(folder)


def save_index(folder: Path) -> Index:
    folder.mkdir()
    vectors = np.random.default_rng(0).standard_normal((ROWS, DIMENSION), np.float32)
    (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).tofile(folder / VECTORS)
    passages = (Passage(str(row), "", "") for row in range(ROWS))
    write_passages(folder / PASSAGES, passages, advance=lambda count: None)
    write_record(folder / MANIFEST, Manifest("random", "none", "", "", ROWS, DIMENSION))
    return Index(folder)
