"""A question, a passage, and when the one is evidence for the other."""

import html
from dataclasses import dataclass

from cas_dist.rewards import mentions, normalize


@dataclass(frozen=True)
class Passage:
    id: str
    title: str
    text: str


@dataclass(frozen=True)
class Question:
    id: str
    question: str
    answers: tuple[str, ...]
    gold_passage_ids: tuple[str, ...] = ()
    prompt: tuple[dict[str, str], ...] = ()  # ready-made chat messages, as in verl's files
    gold_titles: tuple[str, ...] = ()
    data_source: str = ""
    request: str = ""  # what a demonstration sends to a tool that is not a search

    @property
    def answer_marks_evidence(self) -> bool:
        """A yes or a no does not."""
        return bool(set(map(normalize, self.answers)) - {"yes", "no", ""})

    def is_answered_by(self, passage: Passage) -> bool:
        return mentions(f"{passage.title} {passage.text}", self.answers)


def title_key(title: str) -> str:
    """Wikipedia's titles come with and without underscores, HTML entities and doubled quotes."""
    return " ".join(html.unescape(title).replace("_", " ").replace('"', "").casefold().split())
