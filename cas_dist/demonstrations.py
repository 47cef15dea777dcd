"""Episodes for the warm start: the agent loop, played by a script that knows the answer."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from cas_dist.agent import Agent
from cas_dist.codec import Tokens
from cas_dist.config import Config
from cas_dist.conformal import KEEP_POOL
from cas_dist.data.records import Passage, Question, title_key
from cas_dist.episode import Episode, Sampling, Turn
from cas_dist.retrieval.service import Pool
from cas_dist.tools.base import Tool

# Drawn blindly, so that the warm start teaches how to state a confidence and nothing of which.
CONFIDENCES = [f"{tens}5" for tens in range(10)]


@dataclass
class Script:
    answer: str
    calls: list[tuple[str, Pool | str]] = field(default_factory=list)  # requests and results


async def demonstrate(
    agent: Agent, question: Question, gold: Sequence[Passage], tool: Tool, config: Config
) -> Episode | None:
    """A correct episode, or None where no way to the answer is known or it does not fit."""
    rng = random.Random(question.id)
    script: Script | None = Script(question.answers[0])
    if config.searches:
        script = await _searches(question, gold, tool, rng, config.warm_start.max_passages)
    elif config.tool.name != "none":
        request = question.request
        calls = [(request, await tool(request, KEEP_POOL))] if request else []
        script = Script(question.answers[0], calls) if calls else None
    return await _play(agent, question, script, rng.choice(CONFIDENCES)) if script else None


async def _play(agent: Agent, question: Question, script: Script, sure: str) -> Episode | None:
    protocol, results = agent.protocol, [result for _, result in script.calls]
    turns = [
        protocol.write("query", "I need more." if number else "I should search.", request)
        for number, (request, _) in enumerate(script.calls)
    ]
    last = protocol.write("answer", "I found it." if results else "I know this.", script.answer)
    if results and isinstance(results[-1], str) and protocol.answer_in(results[-1]) is not None:
        last = ""
    turns.append(last + protocol.block("confidence", sure) * protocol.asks_confidence)

    async def policy(context: Tokens, limit: int, temperature: float, seed: int) -> Turn:
        text = turns.pop(0) if turns else ""
        tokens = agent.codec.encode(text, outside=question.question)
        if not text.endswith(tuple(protocol.stops)):
            tokens = agent.codec.ended(tokens)
        return Turn(tokens, np.zeros(len(tokens), np.float32), version=0)

    async def replay(request: str, threshold: float) -> Pool | str:
        return results.pop(0)

    episode = await agent.run(question, policy, replay, Sampling(0, 0.0, KEEP_POOL), sample=0)
    whole = episode.valid and not any(search.dropped for search in episode.searches)
    return episode if whole and episode.correct else None


async def _searches(
    question: Question, gold: Sequence[Passage], tool: Tool, rng: random.Random, max_passages: int
) -> Script | None:
    pool = await _search(tool, question.question)
    gold = gold or await _find_titles(question, tool)
    if not gold and question.answer_marks_evidence:
        gold = [passage for passage in pool.passages if question.is_answered_by(passage)][:1]
    if not gold:
        return None

    # The passage with the answer comes last: the others lead to it.
    unseen, script = sorted(gold, key=question.is_answered_by), Script(_as_written(question, gold))
    while unseen:
        query = question.question
        if script.calls:
            pool = await _search(tool, query := unseen[0].title or query)
        shown = list(pool.passages[: rng.randint(1, max_passages)]) or [unseen[0]]
        if unseen[0] not in shown:
            shown[rng.randrange(len(shown))] = unseen[0]
        unseen = [passage for passage in unseen if passage not in shown]
        script.calls.append((query, Pool(tuple(shown), pool.similarities, len(shown))))
    return script


async def _find_titles(question: Question, tool: Tool) -> list[Passage]:
    """A passage for each gold title, or none at all."""
    found = []
    for title in question.gold_titles:
        pool = await _search(tool, title)
        if not (titled := [p for p in pool.passages if title_key(p.title) == title_key(title)]):
            return []
        found.append(max(titled, key=question.is_answered_by))
    return found


async def _search(tool: Tool, query: str) -> Pool:
    pool = await tool(query, KEEP_POOL)
    assert isinstance(pool, Pool)
    return pool


def _as_written(question: Question, evidence: Sequence[Passage]) -> str:
    """Prefer a gold answer that can be copied from the evidence."""
    return max(question.answers, key=lambda answer: any(answer in each.text for each in evidence))
