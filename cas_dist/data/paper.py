"""The CAS paper's data, as FlashRAG and Search-R1 publish it on the Hugging Face hub."""

from dataclasses import replace
from pathlib import Path

from cas_dist.config import Config

FLASHRAG = "hf://datasets/RUC-NLPIR/FlashRAG_datasets"
TRAINING = tuple(f"{FLASHRAG}/{name}/train.jsonl" for name in ("nq", "hotpotqa"))
SEVEN_SETS = tuple(
    f"{FLASHRAG}/{name}.jsonl"
    for name in (
        *("nq/test", "triviaqa/test", "popqa/test", "hotpotqa/dev"),
        *("2wikimultihopqa/dev", "musique/dev", "bamboogle/test"),
    )
)
WIKIPEDIA = "hf://datasets/PeterJinGo/wiki-18-corpus/wiki-18.jsonl.gz"
VECTORS = tuple(f"hf://datasets/PeterJinGo/wiki-18-e5-index/part_a{part}" for part in "ab")
VECTORS_SHAPE = 21_015_324, 768
ENCODER = "intfloat/e5-base-v2"


def with_paper_questions(config: Config) -> Config:
    if not config.paper_data or config.questions or config.demo_world:
        return config
    return replace(config, questions=TRAINING, benchmarks=config.benchmarks or SEVEN_SETS)


def with_paper_passages(config: Config) -> Config:
    """Unless there is a corpus, or an index that has been built."""
    is_built = config.index and any(Path(config.index).glob("*"))
    if not (config.paper_data and config.searches_index) or config.corpus or is_built:
        return config
    published = VECTORS if config.encoder == ENCODER else None
    return replace(config, corpus=WIKIPEDIA, faiss_index=config.faiss_index or published)
