"""A question, a passage, and when the one is evidence for the other."""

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

    @property
    def has_evidence_labels(self) -> bool:
        """Without gold ids the answer marks the evidence, which a yes or a no cannot."""
        telling = set(map(normalize, self.answers)) - {"yes", "no", ""}
        return bool(self.gold_passage_ids or telling)

    def is_evidence(self, passage: Passage) -> bool:
        if self.gold_passage_ids:
            return passage.id in self.gold_passage_ids
        return self.has_evidence_labels and self.is_answered_by(passage)

    def is_answered_by(self, passage: Passage) -> bool:
        return mentions(f"{passage.title} {passage.text}", self.answers)
