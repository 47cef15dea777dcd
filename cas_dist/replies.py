"""A trained agent's answer or abstention, and the promises behind it."""

from dataclasses import dataclass

from cas_dist.calibration.answering import conditions, confidence, is_answered
from cas_dist.calibration.promises import answer_promise, evidence_promise
from cas_dist.calibration.threshold import threshold_of
from cas_dist.config import Config
from cas_dist.data.records import Passage, Question
from cas_dist.episode import Call, Episode
from cas_dist.errors import InputError
from cas_dist.evaluation.metrics import episode_row
from cas_dist.inputs import check_agent
from cas_dist.runs.export import exported_answering, exported_calibration


@dataclass(frozen=True)
class Reply:
    id: str
    question: str
    answer: str | None  # None when it abstains
    confidence: float
    promised: bool  # whether the promise on answers is in force
    ending: str
    passages: list[Passage]
    calls: list[Call]


class Promises:
    """An exported model's thresholds. It refuses settings that they were not fitted with."""

    def __init__(self, config: Config, questions: list[Question]) -> None:
        if check_agent(config, questions):
            raise InputError(f"corpus={config.corpus} is new to this agent; run `cas calibrate`")
        self.calibration, answering = exported_calibration(config), exported_answering(config.model)
        self.temperature, self.threshold = config.evaluation.temperatures[0], None
        if answering:
            now = conditions(config, threshold_of(self.calibration), self.temperature)
            if name := answering.difference(now):
                raise InputError(
                    f"the promise on answers was fitted with another {name}; "
                    "fit it again with `cas calibrate run=DIR`"
                )
            self.threshold = answering.threshold(config.abstention)
        self.words = [answer_promise(answering, config.abstention)]
        self.words += [evidence_promise(self.calibration)] * config.searches

    def reply(self, episode: Episode) -> Reply:
        row = episode_row(episode)
        shown = (passage for search in episode.searches for passage in search.passages)
        return Reply(
            id=episode.question.id,
            question=episode.question.question,
            answer=episode.answer if is_answered(row, self.threshold) else None,
            confidence=confidence(row),
            promised=self.threshold is not None,
            ending=episode.ending.value,
            passages=list(dict.fromkeys(shown)),
            calls=episode.calls,
        )


def typed_question(config: Config, text: str, number: int = 0) -> Question:
    if config.protocol.prompt_from_data:
        raise InputError("this agent takes each prompt from the data, so it needs questions=FILE")
    if not text.strip():
        raise InputError("the question is empty")
    return Question(str(number), text.strip(), answers=())
