"""`cas ask`"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cas_dist.calibration.answering import conditions, confidence, is_answered, summarize_answers
from cas_dist.calibration.promises import answer_promise, evidence_promise
from cas_dist.calibration.threshold import threshold_of
from cas_dist.config import Config
from cas_dist.config.loading import is_override
from cas_dist.data.records import Passage, Question
from cas_dist.data.sets import load_questions
from cas_dist.data.tables import write_rows
from cas_dist.display import answers_line, progress_on_stderr, say
from cas_dist.episode import Call, Episode
from cas_dist.errors import InputError
from cas_dist.evaluation.metrics import Row, episode_row
from cas_dist.inputs import check_agent, with_index_folder
from cas_dist.runs.export import exported_answering, exported_calibration, exported_config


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


def run(arguments: Sequence[str]) -> None:
    config = exported_config([each for each in arguments if is_override(each)])
    questions = _questions(config, [each for each in arguments if not is_override(each)])
    if config.out and Path(config.out).exists():
        raise InputError(f"out={config.out} exists already; name a new file")
    config = with_index_folder(config)
    if passages := check_agent(config, questions):
        raise InputError(f"corpus={config.corpus} is new to this agent; run `cas calibrate` on it")
    calibration, answering = exported_calibration(config), exported_answering(config.model)
    temperature, threshold = config.evaluation.temperatures[0], None
    if answering:
        now = conditions(config, threshold_of(calibration), temperature)
        if name := answering.difference(now):
            raise InputError(
                f"the promise on answers was fitted with another {name}; "
                "fit it again with `cas calibrate run=DIR`"
            )
        threshold = answering.threshold(config.abstention)

    from cas_dist import stages

    with progress_on_stderr(), stages.inference(config, passages) as rollouts:
        episodes = stages.answer(config, rollouts, questions, temperature, calibration)
    rows = [episode_row(episode) for episode in episodes]
    replies = [_reply(*pair, threshold) for pair in zip(episodes, rows, strict=True)]

    if config.out:
        write_rows(Path(config.out), replies)
        say(f"Replies: {config.out}")
    else:
        sys.stdout.writelines(_as_text(reply) + "\n\n" for reply in replies)
    if config.questions:
        say(answers_line(summarize_answers(rows, threshold)).strip())
    say(answer_promise(answering, config.abstention))
    if config.searches:
        say(evidence_promise(calibration))


def _questions(config: Config, typed: list[str]) -> list[Question]:
    if config.questions and not typed:
        return load_questions(config, need_answers=False)
    if config.questions or len(typed) != 1 or not typed[0].strip():
        raise InputError("ask one question, in quotes, or a file of them as questions=FILE")
    if config.protocol.prompt_from_data:
        raise InputError("this agent takes each prompt from the data, so it needs questions=FILE")
    return [Question("0", typed[0].strip(), answers=())]


def _reply(episode: Episode, row: Row, threshold: float | None) -> Reply:
    shown = (passage for search in episode.searches for passage in search.passages)
    return Reply(
        id=episode.question.id,
        question=episode.question.question,
        answer=episode.answer if is_answered(row, threshold) else None,
        confidence=confidence(row),
        promised=threshold is not None,
        ending=episode.ending.value,
        passages=list(dict.fromkeys(shown)),
        calls=episode.calls,
    )


def _as_text(reply: Reply) -> str:
    if reply.answer is not None:
        outcome = [f"Answer: {reply.answer}", f"Confidence: {reply.confidence:.3f}"]
    elif reply.ending == "answered":
        outcome = [f"Abstains: confidence {reply.confidence:.3f} is too low for its promise"]
    else:
        outcome = [f"Abstains: it reached no answer ({reply.ending.replace('_', ' ')})"]
    passages = [f"[{each.id}] {each.title}: {each.text}" for each in reply.passages]
    lines = [f"Question: {reply.question}", *outcome, *passages]
    for call in reply.calls:
        lines += [f"> {line}" for line in call.request.splitlines()] + [f"= {call.result}"]
    # A passage must not move the cursor, or start a line that looks like an answer.
    return "\n".join("".join(c if c.isprintable() else " " for c in line) for line in lines)
