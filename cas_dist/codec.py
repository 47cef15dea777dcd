"""Between an episode's text and its token ids."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Tokens = NDArray[np.int32]


class Codec:
    """Encodes what the policy reads, so that outside text never becomes a control token."""

    def __init__(self, tokenizer: Any, result_as_turn: bool, thinking: bool | None = None) -> None:
        self._tokenizer = tokenizer
        self._switches: dict[str, Any] = {} if thinking is None else {"enable_thinking": thinking}
        added = [re.escape(token) for token in tokenizer.get_added_vocab() if token.strip()]
        self._control_token = re.compile("|".join(added) or "(?!)")
        self._around_reply = self._chat_frame() if result_as_turn else ("\n\n", "\n\n")

    def encode(self, text: str, outside: str = "") -> Tokens:
        """Encode `text`, in which the last occurrence of `outside` is plain characters."""
        before, found, _ = text.rpartition(outside) if outside else ("", "", "")
        matches = self._control_token.finditer(text, len(before), len(before) + len(found))
        # A control token that is cut in two is no longer recognised.
        cuts = [0, *(match.start() + 1 for match in matches), len(text)]
        pieces = [text[begin:end] for begin, end in pairwise(cuts)]
        ids = self._tokenizer(pieces, add_special_tokens=False, verbose=False)["input_ids"]
        return np.array([token for piece in ids for token in piece], dtype=np.int32)

    def decode(self, tokens: Tokens) -> str:
        return str(self._tokenizer.decode(tokens.tolist(), clean_up_tokenization_spaces=False))

    def prompt(self, messages: Sequence[dict[str, str]], question: str) -> Tokens:
        return self.encode(self._render(messages), outside=question)

    def reply(self, text: str, after: Tokens, outside: str = "") -> Tokens:
        """A result or a reminder, to follow the tokens `after`."""
        before, behind = self._around_reply
        if after[-1] == self._tokenizer.eos_token_id:
            before = before.removeprefix(self._tokenizer.eos_token)
        return self.encode(before + text + behind, outside)

    def ended(self, tokens: Tokens) -> Tokens:
        """With the token by which a policy ends its turn."""
        return np.append(tokens, np.int32(self._tokenizer.eos_token_id))

    def token_span(self, tokens: Tokens, span: tuple[int, int]) -> slice:
        """The tokens that overlap a span of their text. One may hold part of a tag as well."""
        text, counts = self.decode(tokens), range(len(tokens) + 1)
        begun = bisect_left(counts, True, key=lambda n: len(self.decode(tokens[:n])) > span[0])
        # Not by length: half of a character's bytes already decode to a placeholder.
        whole = text[: span[1]]
        ended = bisect_left(counts, True, key=lambda n: self.decode(tokens[:n]).startswith(whole))
        return slice(begun - 1, ended)

    def _chat_frame(self) -> tuple[str, str]:
        """What the chat template puts around a user's message that follows the assistant's."""
        roles = {"FIRST": "user", "WRITTEN": "assistant", "REPLY": "user"}
        chat = self._render([{"role": role, "content": text} for text, role in roles.items()])
        before, behind = chat.split("WRITTEN")[1].split("REPLY")
        return before, behind

    def _render(self, messages: Sequence[dict[str, str]]) -> str:
        if self._tokenizer.chat_template is None:  # a base model
            return "".join(message["content"] + "\n" for message in messages)
        return str(
            self._tokenizer.apply_chat_template(
                list(messages), tokenize=False, add_generation_prompt=True, **self._switches
            )
        )
