"""The text of an episode: its prompt, its tags and their grammar."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from cas_dist.config import ProtocolConfig
from cas_dist.data.records import Passage, Question


@dataclass(frozen=True)
class Action:
    kind: Literal["query", "answer"]
    content: str
    span: tuple[int, int]  # where the content lies in the turn's text
    well_formed: bool  # the turn was one reasoning block, then this, and nothing else


class Protocol:
    """(reasoning query result)* reasoning answer"""

    def __init__(self, config: ProtocolConfig) -> None:
        self._config = config
        self._tags = dict(zip(("reasoning", "query", "result", "answer"), config.tags, strict=True))
        self._any_tag = re.compile(f"</?(?:{'|'.join(config.tags)})>")
        self.stops = [f"</{self._tags['query']}>", f"</{self._tags['answer']}>"]
        self.reminder = self._fill(
            "That turn had no action. Write <{query}>a query</{query}> "
            "or <{answer}>your answer</{answer}>."
        )

    def messages(self, question: Question) -> list[dict[str, str]]:
        if self._config.prompt_from_data:
            return list(question.prompt)
        content = self._fill(self._config.prompt).replace("{question}", question.question)
        return [{"role": "user", "content": content}]

    def block(self, role: str, content: str) -> str:
        return f"<{self._tags[role]}>{content}</{self._tags[role]}>"

    def parse(self, turn: str) -> Action | None:
        """The action that ends a turn, or None if the turn is void."""
        closing = next((tag for tag in self._any_tag.finditer(turn) if tag[0] in self.stops), None)
        if closing is None:
            return None
        kind: Literal["query", "answer"] = "query" if closing[0] == self.stops[0] else "answer"
        # What follows the closing tag is only the rest of the token that completed it.
        before, opening, inside = turn[: closing.start()].rpartition(f"<{self._tags[kind]}>")
        content = inside.strip()
        if not opening or (kind == "query" and not content):
            return None
        start = closing.start() - len(inside.lstrip())
        well_formed = self._is_reasoning(before.strip()) and not self._any_tag.search(content)
        return Action(kind, content, (start, start + len(content)), well_formed)

    def _is_reasoning(self, text: str) -> bool:
        parts = self._any_tag.split(text)
        return len(parts) == 3 and text == self.block("reasoning", parts[1])

    def _fill(self, template: str) -> str:
        for role, tag in self._tags.items():
            template = template.replace(f"{{{role}}}", tag)
        return template


def format_passages(passages: Sequence[Passage]) -> str:
    return "\n".join(
        " ".join(f'Doc {number}(Title: "{passage.title}") {passage.text}'.split())
        for number, passage in enumerate(passages, 1)
    )
