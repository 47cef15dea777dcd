"""What both grammars share: the prompt, and the confidence that follows an answer."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

from cas_dist.config import ProtocolConfig
from cas_dist.data.records import Question

NUMBER = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(%?)\s*", re.ASCII)


@dataclass(frozen=True)
class Action:
    kind: Literal["query", "answer"]
    content: str
    span: tuple[int, int]  # where the content lies in the turn's text
    well_formed: bool  # the turn follows the grammar, with a confidence where one is asked for
    confidence: float | None = None
    confidence_at: int | None = None  # where the text that may state it begins


def read_confidence(text: str) -> float | None:
    """`0.8` and `1.0` are fractions, and `80`, `1` and `0.8%` percentages."""
    if not (number := NUMBER.fullmatch(text)):
        return None
    value = float(number[1])
    if "." in number[1] and value <= 1 and not number[2]:
        return value
    return value / 100 if value <= 100 else None


class Protocol(ABC):
    call_form: str  # how a call and an answer look, for the prompt and the reminder
    answer_form: str
    in_reasoning_tags = ""
    call_stop: str
    answer_stop: str | None

    def __init__(self, config: ProtocolConfig, has_tool: bool = True, about_tool: str = "") -> None:
        self.asks_confidence = config.confidence
        self._config, self._has_tool, self._about_tool = config, has_tool, about_tool
        self._tags = dict(zip(("reasoning", "query", "result", "answer"), config.tags, strict=True))
        self._tags["confidence"] = tag = config.confidence_tag
        self._stated = re.compile(f"<{tag}>([^<]*)</{tag}>")

    @abstractmethod
    def parse(self, turn: str) -> Action | None:
        """The action that ends a turn, or None if the turn is void."""

    @abstractmethod
    def result(self, text: str) -> str:
        """A tool's output, as the policy reads it."""

    @abstractmethod
    def write(self, kind: Literal["query", "answer"], thought: str, content: str) -> str:
        """A turn that takes an action, for a demonstration."""

    def answer_in(self, result: str) -> str | None:
        """The answer that the policy gave through its tool, where the grammar allows that."""
        return None

    def stopped_early(self, turn: str) -> bool:
        """Whether a stop string ended the turn where it did not end an action."""
        return False

    @property
    def stops(self) -> list[str]:
        last = f"</{self._tags['confidence']}>" if self.asks_confidence else self.answer_stop
        return [stop for stop in (self.call_stop if self._has_tool else None, last) if stop]

    @property
    def reminder(self) -> str:
        call = f"{self.call_form} or " if self._has_tool else ""
        return self._fill(f"That turn had no action. Write {call}{self.answer_form}.")

    def messages(self, question: Question) -> list[dict[str, str]]:
        request = " " + self._fill(self._config.confidence_request) if self.asks_confidence else ""
        if self._config.prompt_from_data:
            *earlier, last = question.prompt
            return [*earlier, {**last, "content": last["content"] + request}]
        template = self._config.prompt
        if "{confidence_request}" not in template:
            template += "{confidence_request}"
        parts = {"question": question.question, "tool": self._about_tool}
        return [
            {"role": "user", "content": self._fill(template, confidence_request=request, **parts)}
        ]

    def block(self, role: str, content: str) -> str:
        return f"<{self._tags[role]}>{content}</{self._tags[role]}>"

    def answered(
        self, turn: str, content: str, span: tuple[int, int], end: int, well_formed: bool
    ) -> Action:
        """An answer whose text ends at `end`, with the confidence that follows it."""
        if not self.asks_confidence:
            return Action("answer", content, span, well_formed)
        stated = self._stated.search(turn, end)
        if stated is None or (confidence := read_confidence(stated[1])) is None:
            return Action("answer", content, span, False, None, end)
        well_formed &= self._may_precede_confidence(turn[end : stated.start()])
        return Action("answer", content, span, well_formed, confidence, end)

    def _may_precede_confidence(self, text: str) -> bool:
        return True

    def _fill(self, template: str, **parts: str) -> str:
        """In one pass, so that braces in a question stay as they are."""
        for name in ("call_form", "answer_form", "in_reasoning_tags"):
            template = template.replace(f"{{{name}}}", getattr(self, name))
        return re.sub(
            r"\{(\w+)\}", lambda name: (self._tags | parts).get(name[1], name[0]), template
        )
