"""Episodes for the warm start: the agent loop, played by a script that knows the evidence."""

import random
from collections.abc import Sequence

import numpy as np

from cas_dist.agent import Agent
from cas_dist.codec import Tokens
from cas_dist.conformal import KEEP_POOL
from cas_dist.data.records import Passage, Question, title_key
from cas_dist.episode import Episode, Sampling, Turn
from cas_dist.retrieval.service import Pool
from cas_dist.tools.search import Retrieve


async def demonstrate(
    agent: Agent, question: Question, gold: Sequence[Passage], tool: Retrieve, max_passages: int
) -> Episode | None:
    """A correct episode, or None where no evidence is known or it does not fit the limits."""
    rng = random.Random(question.id)
    pool = await tool(question.question, KEEP_POOL)
    gold = gold or await _find_titles(question, tool)
    if not gold and question.answer_marks_evidence:
        gold = [passage for passage in pool.passages if question.is_answered_by(passage)][:1]
    if not gold:
        return None

    # The passage with the answer comes last: the others lead to it.
    unseen = sorted(gold, key=question.is_answered_by)
    script: list[str] = []
    results: list[Pool] = []
    while unseen:
        thought, query = "I should search.", question.question
        if results:
            thought, query = "I need more.", unseen[0].title or query
            pool = await tool(query, KEEP_POOL)
        shown = list(pool.passages[: rng.randint(1, max_passages)])
        if unseen[0] not in shown:
            shown[rng.randrange(len(shown))] = unseen[0]
        unseen = [passage for passage in unseen if passage not in shown]
        script.append(_turn(agent, thought, "query", query))
        results.append(Pool(tuple(shown), pool.similarities[: len(shown)], len(shown)))
    script.append(_turn(agent, "I found it.", "answer", _as_written(question, gold)))

    async def policy(context: Tokens, limit: int, temperature: float, seed: int) -> Turn:
        tokens = agent.codec.encode(script.pop(0), outside=question.question)
        return Turn(tokens, np.zeros(len(tokens), np.float32), version=0)

    async def replay(query: str, threshold: float) -> Pool:
        return results.pop(0)

    episode = await agent.run(question, policy, replay, Sampling(0, 0.0, KEEP_POOL), sample=0)
    complete = episode.valid and not any(search.dropped for search in episode.searches)
    return episode if complete else None


async def _find_titles(question: Question, tool: Retrieve) -> list[Passage]:
    """A passage for each gold title, or none at all."""
    found = []
    for title in question.gold_titles:
        pool = await tool(title, KEEP_POOL)
        if not (titled := [p for p in pool.passages if title_key(p.title) == title_key(title)]):
            return []
        found.append(max(titled, key=question.is_answered_by))
    return found


def _turn(agent: Agent, thought: str, role: str, content: str) -> str:
    return agent.protocol.block("reasoning", thought) + agent.protocol.block(role, content)


def _as_written(question: Question, evidence: Sequence[Passage]) -> str:
    """Prefer a gold answer that can be copied from the evidence."""
    return max(question.answers, key=lambda answer: any(answer in each.text for each in evidence))
