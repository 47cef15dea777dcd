"""SimpleTIR's grammar: free text, in which a fenced block is a call and a box is the answer."""

import re
from typing import Literal

from cas_dist.protocol.base import Action, Protocol

FENCED = re.compile(r"```([\w+-]*)[ \t]*\r?\n(.*?)^[ \t]*```", re.DOTALL | re.MULTILINE)
RUNNABLE = ("", "py", "python", "python3")
BOX_PART = re.compile(r"\\boxed\s*\{|\\[\\{}]|[{}]")


class BoxedProtocol(Protocol):
    call_form = "a program between ```python and ```"
    answer_form = r"\boxed{your answer}"
    call_stop = "\n```\n"
    answer_stop = None

    def parse(self, turn: str) -> Action | None:
        block = self._first_block(turn)
        if box := _last_box(turn[: block.start()] if block else turn):
            return self.answered(turn, turn[slice(*box)].strip(), box, box[1] + 1, True)
        return Action("query", block[2], block.span(2), True) if block else None

    def result(self, text: str) -> str:
        return f"Code execution result: {text}"

    def write(self, kind: Literal["query", "answer"], thought: str, content: str) -> str:
        return (
            f"```python\n{content}{self.call_stop}" if kind == "query" else rf"\boxed{{{content}}}"
        )

    def answer_in(self, result: str) -> str | None:
        return result[slice(*box)].strip() if (box := _last_box(result)) else None

    def stopped_early(self, turn: str) -> bool:
        """A block with no language opens with the very text that closes one."""
        return self._has_tool and turn.endswith(self.call_stop) and not self._first_block(turn)

    def _first_block(self, turn: str) -> re.Match[str] | None:
        blocks = FENCED.finditer(turn) if self._has_tool else ()
        return next((block for block in blocks if block[1].lower() in RUNNABLE), None)


def _last_box(text: str) -> tuple[int, int] | None:
    """Where the content lies of the box that closes last."""
    opened: list[re.Match[str]] = []
    last = None
    for part in BOX_PART.finditer(text):
        if part[0] == "{" or part[0].startswith(r"\boxed"):
            opened.append(part)
        elif part[0] == "}" and opened and (opening := opened.pop())[0] != "{":
            last = opening.end(), part.start()
    return last
