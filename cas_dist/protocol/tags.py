"""(reasoning query result)* reasoning answer [confidence]"""

import re
from collections.abc import Sequence
from typing import Literal

from cas_dist.config import ProtocolConfig
from cas_dist.data.records import Passage
from cas_dist.protocol.base import Action, Protocol


class TagProtocol(Protocol):
    call_form = "<{query}>a query</{query}>"
    answer_form = "<{answer}>your answer</{answer}>"
    in_reasoning_tags = " in <{reasoning}></{reasoning}>"

    def __init__(self, config: ProtocolConfig, has_tool: bool = True, about_tool: str = "") -> None:
        super().__init__(config, has_tool, about_tool)
        self._any_tag = re.compile(f"</?(?:{'|'.join(config.tags)})>")
        self.call_stop, self.answer_stop = (
            f"</{self._tags[role]}>" for role in ("query", "answer")
        )

    def parse(self, turn: str) -> Action | None:
        endings = (self.call_stop, self.answer_stop) if self._has_tool else (self.answer_stop,)
        closing = next((tag for tag in self._any_tag.finditer(turn) if tag[0] in endings), None)
        if closing is None:
            return None
        role = "query" if closing[0] == self.call_stop else "answer"
        before, opening, inside = turn[: closing.start()].rpartition(f"<{self._tags[role]}>")
        content = inside.strip()
        if not opening or (role == "query" and not content):
            return None
        start = closing.start() - len(inside.lstrip())
        span = start, start + len(content)
        well_formed = self._is_reasoning(before.strip()) and not self._any_tag.search(content)
        # What follows a turn's last tag is only the rest of the token that completed it.
        if role == "query":
            return Action("query", content, span, well_formed)
        return self.answered(turn, content, span, closing.end(), well_formed)

    def result(self, text: str) -> str:
        return self.block("result", text)

    def write(self, kind: Literal["query", "answer"], thought: str, content: str) -> str:
        return self.block("reasoning", thought) + self.block(kind, content)

    def _may_precede_confidence(self, text: str) -> bool:
        return not text.strip()

    def _is_reasoning(self, text: str) -> bool:
        parts = self._any_tag.split(text)
        return len(parts) == 3 and text == self.block("reasoning", parts[1])


def format_passages(passages: Sequence[Passage]) -> str:
    return "\n".join(
        " ".join(f'Doc {number}(Title: "{passage.title}") {passage.text}'.split())
        for number, passage in enumerate(passages, 1)
    )
