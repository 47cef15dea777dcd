"""The record that flows from the rollout workers, through calibration, to the learner."""

from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cas_dist.config import Config
from cas_dist.data.records import Passage, Question
from cas_dist.errors import RunError


class Ending(StrEnum):
    ANSWERED = "answered"
    OUT_OF_TURNS = "out_of_turns"
    OUT_OF_TOKENS = "out_of_tokens"
    PROMPT_TOO_LONG = "prompt_too_long"
    TOOL_FAILED = "tool_failed"
    FIRST_SEARCH = "first_search"  # stopped on purpose, since calibration needs no more


@dataclass(frozen=True)
class Turn:
    """What the policy wrote in one go."""

    tokens: NDArray[np.int32]
    logprobs: NDArray[np.float32]  # the sampler's, at the sampling temperature
    version: int  # of the weights that began it; a sync may bring newer ones midway

    @classmethod
    def joined(cls, parts: list["Turn"]) -> "Turn":
        tokens, logprobs = [part.tokens for part in parts], [part.logprobs for part in parts]
        return cls(np.concatenate(tokens), np.concatenate(logprobs), parts[0].version)


@dataclass(frozen=True)
class Call:
    """Of a tool that gives text."""

    request: str
    result: str  # as the policy saw it


@dataclass(frozen=True)
class Search:
    query: str
    passages: tuple[Passage, ...]  # the pool, best first; after labelling, only those shown
    similarities: NDArray[np.float32]  # of the whole pool
    shown: int  # how many of the pool the policy saw
    dropped: int  # how many more it would have seen, had the token budget allowed
    labelled: bool = False  # whether there was evidence left to find, and a way to recognise it
    evidence_rank: int | None = None  # of the first evidence that is new to the episode, from 0

    @property
    def covered(self) -> bool:
        return self.evidence_rank is not None and self.evidence_rank < self.shown


@dataclass
class Episode:
    """An append-only list of token ids, who wrote each, and how it all turned out."""

    question: Question
    tokens: NDArray[np.int32]
    turns: dict[int, Turn] = field(default_factory=dict)  # by position of their first token
    searches: list[Search] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    void_turns: int = 0
    ending: Ending = Ending.OUT_OF_TURNS
    failure: str | None = None  # why the tool failed

    text: str = ""  # all after the prompt; only a view, never encoded again
    # Places in that text: of the policy's turn, of the reply to it, and so on.
    turn_starts: list[int] = field(default_factory=list)
    answer: str | None = None
    confidence_asked: bool = False
    confidence: float | None = None  # as stated, from 0 to 1
    confidence_tokens: int = 0  # how many the policy wrote after its answer
    correct: bool = False
    valid: bool = False
    reward: float = 0.0
    score: float = 0.0  # the answer's mean negative log-likelihood
    weight: float = 1.0

    label_source: str | None = None
    teacher_failure: str | None = None
    saw_all_evidence: bool | None = None  # None unless its evidence has several pieces

    def append_context(self, tokens: ArrayLike) -> None:
        self.tokens = np.concatenate((self.tokens, tokens), dtype=np.int32)

    def append_turn(self, turn: Turn) -> None:
        self.turns[len(self.tokens)] = turn
        self.append_context(turn.tokens)

    @property
    def policy_positions(self) -> NDArray[np.int64]:
        spans = [np.arange(start, start + len(turn.tokens)) for start, turn in self.turns.items()]
        return np.concatenate([np.empty(0, np.int64), *spans])

    @property
    def policy_logprobs(self) -> NDArray[np.float32]:
        return np.concatenate([np.empty(0, np.float32), *(t.logprobs for t in self.turns.values())])

    @property
    def policy_version(self) -> int | None:
        return min((turn.version for turn in self.turns.values()), default=None)

    @property
    def usable(self) -> bool:
        """Whether it says anything about the policy."""
        return self.ending not in (Ending.TOOL_FAILED, Ending.PROMPT_TOO_LONG)


@dataclass(frozen=True)
class Sampling:
    """How to run a batch of questions."""

    seed: int
    temperature: float
    threshold: float  # q̂, which every search is served with
    group_size: int = 1
    first_search_only: bool = False


@dataclass(frozen=True)
class Group:
    """The episodes of one question."""

    episodes: list[Episode]
    threshold: float  # the q̂ that it was served


def episodes_of(groups: list[Group]) -> list[Episode]:
    return [episode for group in groups for episode in group.episodes]


def require_few_failures(episodes: list[Episode], config: Config) -> None:
    for name, limit, outcomes in (
        ("tool", config.tool.max_failure_rate, [each.failure for each in episodes]),
        ("teacher", config.teacher.max_failure_rate, [each.teacher_failure for each in episodes]),
    ):
        if len(failures := list(filter(None, outcomes))) > limit * len(episodes):
            raise RunError(
                f"the {name} failed in {len(failures)} of {len(episodes)} episodes: {failures[0]}"
            )
