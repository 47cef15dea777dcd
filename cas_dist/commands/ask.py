"""`cas ask`"""

import sys
from collections.abc import Sequence
from pathlib import Path

from cas_dist.calibration.answering import summarize_answers
from cas_dist.config import Config
from cas_dist.config.loading import is_override
from cas_dist.data.records import Question
from cas_dist.data.sets import load_questions
from cas_dist.data.tables import write_rows
from cas_dist.display import answers_line, progress_on_stderr, say
from cas_dist.errors import InputError
from cas_dist.evaluation.metrics import episode_row
from cas_dist.inputs import with_index_folder
from cas_dist.replies import Promises, Reply, typed_question
from cas_dist.runs.export import exported_config


def run(arguments: Sequence[str]) -> None:
    config = exported_config([each for each in arguments if is_override(each)])
    questions = _questions(config, [each for each in arguments if not is_override(each)])
    if config.out and Path(config.out).exists():
        raise InputError(f"out={config.out} exists already; name a new file")
    promises = Promises(config := with_index_folder(config), questions)

    from cas_dist import stages

    with progress_on_stderr(), stages.inference(config) as rollouts:
        episodes = stages.answer(
            config, rollouts, questions, promises.temperature, promises.calibration
        )
    replies = list(map(promises.reply, episodes))

    if config.out:
        write_rows(Path(config.out), replies)
        say(f"Replies: {config.out}")
    else:
        sys.stdout.writelines(_as_text(reply) + "\n\n" for reply in replies)
    if config.questions:
        rows = [episode_row(episode) for episode in episodes]
        say(answers_line(summarize_answers(rows, promises.threshold)).strip())
    say("\n".join(promises.words))


def _questions(config: Config, typed: list[str]) -> list[Question]:
    if config.questions and not typed:
        return load_questions(config, need="nothing")
    if config.questions or len(typed) != 1:
        raise InputError("ask one question, in quotes, or a file of them as questions=FILE")
    return [typed_question(config, typed[0])]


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
