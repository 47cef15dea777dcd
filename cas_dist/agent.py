"""The episode loop, shared by training, calibration, evaluation and demonstrations."""

from collections.abc import Awaitable, Callable, Iterator
from itertools import accumulate, count

import numpy as np

from cas_dist.codec import Codec, Tokens
from cas_dist.config import AgentConfig
from cas_dist.data.records import Question
from cas_dist.episode import Call, Ending, Episode, Sampling, Search, Turn
from cas_dist.grading import Grader
from cas_dist.hashing import derive_seed
from cas_dist.protocol import Action, Protocol, format_passages
from cas_dist.retrieval.service import Pool
from cas_dist.tools.base import Tool, ToolError, shorten

Policy = Callable[[Tokens, int, float, int], Awaitable[Turn]]  # context, limit, temperature, seed


class Agent:
    def __init__(
        self, protocol: Protocol, codec: Codec, limits: AgentConfig, grader: Grader
    ) -> None:
        self.protocol = protocol
        self.codec = codec
        self._limits = limits
        self._grader = grader

    async def run(
        self, question: Question, policy: Policy, tool: Tool, sampling: Sampling, sample: int
    ) -> Episode:
        prompt = self.codec.prompt(self.protocol.messages(question), question.question)
        episode = Episode(question, prompt, confidence_asked=self.protocol.asks_confidence)
        actions: list[Action | None] = []
        seeds = (derive_seed(sampling.seed, question.id, sample, number) for number in count())
        if self._room(episode) < 0:
            episode.ending = Ending.PROMPT_TOO_LONG
            return episode

        ending = None
        while ending is None:
            turn, text = await self._write(episode, policy, sampling.temperature, seeds)
            actions.append(action := self._parse(text, episode.answer))

            if action and action.kind == "answer":
                ending = Ending.ANSWERED
            elif len(actions) == self._limits.max_turns:
                ending = Ending.OUT_OF_TURNS
            elif action:
                ending = await self._call(episode, action.content, tool, sampling)
            else:
                ending = self._remind(episode)

        episode.ending = ending
        self._spell_out(episode)
        self._read_outcome(episode, actions, turn)
        await self._grader.grade(episode)
        return episode

    async def _write(
        self, episode: Episode, policy: Policy, temperature: float, seeds: Iterator[int]
    ) -> tuple[Turn, str]:
        start, parts = len(episode.tokens), []
        end = min(start + self._limits.turn_tokens, self._limits.max_tokens)
        while True:
            limit = end - len(episode.tokens)
            parts.append(await policy(episode.tokens, limit, temperature, next(seeds)))
            episode.append_turn(parts[-1])
            text = self.codec.decode(episode.tokens[start:])
            if len(episode.tokens) == end or not self.protocol.stopped_early(text):
                return Turn.joined(parts), text

    def _parse(self, text: str, given: str | None) -> Action | None:
        """After an answer that was `given` through the tool, a turn need only add a confidence."""
        action = self.protocol.parse(text)
        if given is None or (action and action.kind == "answer"):
            return action
        return self.protocol.answered(text, given, span=(0, 0), end=0, well_formed=True)

    async def _call(
        self, episode: Episode, request: str, tool: Tool, sampling: Sampling
    ) -> Ending | None:
        try:
            output = await tool(request, sampling.threshold)
        except ToolError as error:
            episode.failure = str(error)
            return Ending.TOOL_FAILED
        if isinstance(output, Pool):
            result = self._show_passages(episode, request, output)
        else:
            result = self._show_text(episode, request, output)
            episode.answer = self.protocol.answer_in(output)
        if sampling.first_search_only:
            return Ending.FIRST_SEARCH
        ending = self._append(episode, result)
        done = episode.answer is not None and not self.protocol.asks_confidence
        return Ending.ANSWERED if done else ending

    def _show_passages(self, episode: Episode, query: str, pool: Pool) -> Tokens:
        """Drop whole passages from the end until the result leaves room for an answer."""
        for shown in range(pool.shown, -1, -1):
            result = self._result(episode, format_passages(pool.passages[:shown]))
            if len(result) <= self._room(episode):
                break
        dropped = pool.shown - shown
        episode.searches.append(Search(query, pool.passages, pool.similarities, shown, dropped))
        return result

    def _show_text(self, episode: Episode, request: str, output: str) -> Tokens:
        """Halve the text, keeping both ends, until the result leaves room for an answer."""
        shown = output
        while len(result := self._result(episode, shown)) > self._room(episode) and shown:
            shown = shorten(output, len(shown) // 2)
        episode.calls.append(Call(request, shown))
        return result

    def _result(self, episode: Episode, text: str) -> Tokens:
        return self.codec.reply(self.protocol.result(text), episode.tokens, outside=text)

    def _remind(self, episode: Episode) -> Ending | None:
        return self._append(episode, self.codec.reply(self.protocol.reminder, episode.tokens))

    def _append(self, episode: Episode, tokens: Tokens) -> Ending | None:
        if len(tokens) > self._room(episode):
            return Ending.OUT_OF_TOKENS
        episode.append_context(tokens)
        return None

    def _room(self, episode: Episode) -> int:
        return self._limits.max_tokens - self._limits.answer_tokens - len(episode.tokens)

    def _spell_out(self, episode: Episode) -> None:
        written = np.zeros(len(episode.tokens), bool)
        written[episode.policy_positions] = True
        _, *parts = np.split(episode.tokens, np.flatnonzero(np.diff(written)) + 1)
        texts = list(map(self.codec.decode, parts))
        episode.text, episode.turn_starts = "".join(texts), [0, *accumulate(map(len, texts[:-1]))]

    def _read_outcome(self, episode: Episode, actions: list[Action | None], last: Turn) -> None:
        """From the policy's own turns, never from the prompt or a passage."""
        final, scored = actions[-1], episode.policy_logprobs
        if final and final.kind == "answer":
            episode.answer, episode.confidence = final.content, final.confidence
            if final.confidence_at is not None:
                before = self.codec.token_span(last.tokens, (0, final.confidence_at)).stop
                episode.confidence_tokens = len(last.tokens) - before
                scored = scored[: len(scored) - episode.confidence_tokens]
            if final.span[0] < final.span[1]:
                scored = last.logprobs[self.codec.token_span(last.tokens, final.span)]
        well_formed = all(action and action.well_formed for action in actions)
        episode.valid = well_formed and episode.ending == Ending.ANSWERED
        episode.void_turns = actions.count(None)
        episode.score = -float(scored.mean())
