"""Comparing a short answer with the gold ones, as open-domain QA benchmarks do."""

import re
import string
from collections import Counter
from collections.abc import Iterable

PUNCTUATION = str.maketrans("", "", string.punctuation)
ARTICLE = re.compile(r"\b(?:a|an|the)\b")


def normalize(text: str) -> str:
    """Lower-case, without punctuation, articles or extra spaces."""
    return " ".join(ARTICLE.sub(" ", text.lower().translate(PUNCTUATION)).split())


def exact_match(answer: str, golds: Iterable[str]) -> bool:
    return any(_words(answer) == _words(gold) for gold in golds)


def token_f1(answer: str, golds: Iterable[str]) -> float:
    """The best word overlap with any gold answer."""
    given = Counter(_words(answer))
    overlaps = (
        2 * (given & wanted).total() / (given.total() + wanted.total())
        for wanted in (Counter(_words(gold)) for gold in golds)
    )
    return max(overlaps, default=0.0)


def mentions(text: str, golds: Iterable[str]) -> bool:
    """Whether a gold answer appears in the text as whole words."""
    padded = f" {normalize(text)} "
    return any(f" {gold} " in padded for gold in map(normalize, golds) if gold)


def _words(text: str) -> list[str]:
    # "The The" and "*" normalise to nothing, and must not match each other or a blank answer.
    return normalize(text).split() or [text.strip()]
