"""The episode loop, shared by training, calibration, evaluation and demonstrations."""

from collections.abc import Awaitable, Callable, Sequence

from cas_dist.codec import Codec, Tokens
from cas_dist.config import AgentConfig, RewardConfig
from cas_dist.data.records import Passage, Question
from cas_dist.episode import Ending, Episode, Sampling, Search, Turn
from cas_dist.hashing import derive_seed
from cas_dist.protocol import Action, Protocol, format_passages
from cas_dist.rewards import exact_match, format_reward
from cas_dist.tools.search import Retrieve, ToolError

Policy = Callable[[Tokens, int, float, int], Awaitable[Turn]]  # context, limit, temperature, seed


class Agent:
    def __init__(
        self, protocol: Protocol, codec: Codec, limits: AgentConfig, reward: RewardConfig
    ) -> None:
        self.protocol = protocol
        self.codec = codec
        self._limits = limits
        self._reward = reward

    async def run(
        self, question: Question, policy: Policy, tool: Retrieve, sampling: Sampling, sample: int
    ) -> Episode:
        prompt = self.codec.prompt(self.protocol.messages(question), question.question)
        episode = Episode(question, prompt)
        actions: list[Action | None] = []
        if self._room(episode) < 0:
            episode.ending = Ending.PROMPT_TOO_LONG
            return episode

        ending = None
        while ending is None:
            limit = min(self._limits.turn_tokens, self._limits.max_tokens - len(episode.tokens))
            seed = derive_seed(sampling.seed, question.id, sample, len(actions))
            turn = await policy(episode.tokens, limit, sampling.temperature, seed)
            episode.append_turn(turn)
            actions.append(action := self.protocol.parse(self.codec.decode(turn.tokens)))

            if action and action.kind == "answer":
                ending = Ending.ANSWERED
            elif len(actions) == self._limits.max_turns:
                ending = Ending.OUT_OF_TURNS
            elif action:
                ending = await self._search(episode, action.content, tool, sampling)
            else:
                ending = self._remind(episode)

        episode.ending = ending
        episode.text = self.codec.decode(episode.tokens[len(prompt) :])
        self._grade(episode, actions, turn)
        return episode

    async def _search(
        self, episode: Episode, query: str, tool: Retrieve, sampling: Sampling
    ) -> Ending | None:
        try:
            pool = await tool(query, sampling.threshold)
        except ToolError as error:
            episode.failure = str(error)
            return Ending.TOOL_FAILED
        shown, result = self._fit_result(episode, pool.passages[: pool.shown])
        search = Search(query, pool.passages, pool.similarities, shown, pool.shown - shown)
        episode.searches.append(search)
        if sampling.first_search_only:
            return Ending.FIRST_SEARCH
        return self._append(episode, result)

    def _fit_result(self, episode: Episode, passages: Sequence[Passage]) -> tuple[int, Tokens]:
        """Drop whole passages from the end until the result leaves room for an answer."""
        for shown in range(len(passages), -1, -1):
            text = format_passages(passages[:shown])
            result = self.codec.reply(self.protocol.block("result", text), episode.tokens, text)
            if len(result) <= self._room(episode):
                break
        return shown, result

    def _remind(self, episode: Episode) -> Ending | None:
        return self._append(episode, self.codec.reply(self.protocol.reminder, episode.tokens))

    def _append(self, episode: Episode, tokens: Tokens) -> Ending | None:
        if len(tokens) > self._room(episode):
            return Ending.OUT_OF_TOKENS
        episode.append_context(tokens)
        return None

    def _room(self, episode: Episode) -> int:
        return self._limits.max_tokens - self._limits.answer_tokens - len(episode.tokens)

    def _grade(self, episode: Episode, actions: list[Action | None], last_turn: Turn) -> None:
        """Judge the policy's own turns, never the prompt or a result."""
        final, scored = actions[-1], episode.policy_logprobs
        if final and final.kind == "answer":
            episode.answer = final.content
            episode.correct = exact_match(final.content, episode.question.answers)
            episode.valid = all(action and action.well_formed for action in actions)
            if final.content:
                scored = last_turn.logprobs[self.codec.token_span(last_turn.tokens, final.span)]
        episode.void_turns = actions.count(None)
        episode.score = -float(scored.mean())
        episode.reward = format_reward(
            correct=episode.correct,
            valid=episode.valid,
            answered=episode.answer is not None,
            weight=self._reward.format_weight,
        )
