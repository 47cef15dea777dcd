"""`cas inspect`"""

import json
import sys
from collections.abc import Sequence

from cas_dist.config.loading import load_config
from cas_dist.data.corpus import Corpus
from cas_dist.data.sets import load_questions
from cas_dist.errors import InputError


def run(overrides: Sequence[str]) -> None:
    config = load_config(overrides)
    if config.questions and not config.corpus:
        for each in load_questions(config, need="evidence"):
            _print({"id": each.id, "question": each.question, "answers": each.answers})
    elif config.corpus and not config.questions:
        for passage in Corpus(config):
            _print(vars(passage))
    else:
        raise InputError("name one file, as questions=FILE or corpus=FILE")


def _print(row: dict[str, object]) -> None:
    # JSON lines are UTF-8, whatever the terminal's locale.
    sys.stdout.buffer.write(json.dumps(row, ensure_ascii=False).encode() + b"\n")
