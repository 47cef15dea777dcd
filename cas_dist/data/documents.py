"""Text and Markdown, cut into passages."""

import re
from collections.abc import Iterator
from itertools import count, pairwise

from markdown_it import MarkdownIt

from cas_dist.data.files import File
from cas_dist.data.records import Passage
from cas_dist.data.tables import read_whole

DOCUMENT_KINDS = (".txt", ".md", ".markdown")
# Where to cut, from the best place to the worst: a paragraph, a sentence, a line, a word.
BREAKS = [re.compile(each) for each in (r"\n\s*\n", r"[.!?]\s|[。！？]", r"\n", r"\s")]
FRONT_MATTER = re.compile(r"---\n.*?\n---\n", re.DOTALL)
MAX_HEADING_CHARS = 200

MARKDOWN = MarkdownIt().disable("inline")


def document_passages(file: File, max_chars: int) -> Iterator[Passage]:
    text, numbers = re.sub(r"\r\n?", "\n", read_whole(file)), count(1)
    for headings, body in [([], text)] if file.kind == ".txt" else _sections(text):
        title = " > ".join(dict.fromkeys([file.path.stem, *headings]))
        for part in cut(body, max_chars):
            yield Passage(f"{file.path}#{next(numbers)}", title, part)


def cut(text: str, max_chars: int) -> Iterator[str]:
    """Parts that end at the best break in the second half of their room."""
    start, text = 0, text.strip()
    while start < len(text):
        end = start + max_chars
        if end < len(text):
            found = (list(each.finditer(text, start + max_chars // 2, end)) for each in BREAKS)
            end = next((matches[-1].end() for matches in found if matches), end)
        if part := text[start:end].strip():
            yield part
        start = end


def _sections(text: str) -> Iterator[tuple[list[str], str]]:
    """Each section's text, with the headings above it."""
    lines = text.split("\n")
    # Front matter stays as text. Parsed, its closing rule would make it a heading.
    skipped = front[0].count("\n") if (front := FRONT_MATTER.match(text)) else 0
    tokens = MARKDOWN.parse("\n".join(lines[skipped:]))
    above: dict[str, str] = {}  # by tag, from h1 to h6
    start = 0
    for token, content in pairwise(tokens):
        if token.type == "heading_open" and token.map and len(content.content) <= MAX_HEADING_CHARS:
            body = "\n".join(lines[start : skipped + token.map[0]]).strip()
            kept = {tag: name for tag, name in above.items() if tag < token.tag}
            yield list(above.values()), body or (_last(above) if kept != above else "")
            above = kept | {token.tag: " ".join(content.content.split())}
            start = skipped + token.map[1]
    yield list(above.values()), "\n".join(lines[start:]).strip() or _last(above)


def _last(headings: dict[str, str]) -> str:
    """A heading with nothing under it is its own text, or it would be lost."""
    return next(reversed(headings.values()), "")
