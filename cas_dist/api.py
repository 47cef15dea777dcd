"""A trained agent, for use from Python."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from cas_dist.config import Config
from cas_dist.display import progress_on_stderr
from cas_dist.inputs import with_index_folder
from cas_dist.replies import Promises, Reply, typed_question
from cas_dist.runs.export import AGENT, exported_config

if TYPE_CHECKING:
    from cas_dist.cluster.rollouts import Rollouts


@dataclass(frozen=True)
class TrainedAgent:
    _config: Config
    _promises: Promises
    _rollouts: "Rollouts"

    @property
    def promises(self) -> list[str]:
        """What its thresholds guarantee, in words."""
        return self._promises.words

    def ask(self, question: str) -> Reply:
        return self.ask_many([question])[0]

    def ask_many(self, questions: Sequence[str]) -> list[Reply]:
        """They run at once, and the replies keep their order."""
        from cas_dist.stages import answer_sampling

        if isinstance(questions, str):
            raise TypeError("ask_many takes a list of questions")
        asked = [typed_question(self._config, text, n) for n, text in enumerate(questions)]
        promises = self._promises
        sampling = answer_sampling(self._config, promises.temperature, promises.calibration)
        groups = self._rollouts.collect(self._rollouts.submit(asked, sampling))
        return [promises.reply(group.episodes[0]) for group in groups]


@contextmanager
def load_agent(folder: str | PathLike[str], *overrides: str) -> Iterator[TrainedAgent]:
    """Start the agent of a run folder or an exported model. Overrides are as for `cas ask`."""
    setting = "model" if Path(folder, AGENT).expanduser().is_file() else "run"
    path = Path(folder).expanduser().absolute()
    config = with_index_folder(exported_config([f"{setting}={path}", *overrides]))
    promises = Promises(config, [])

    from cas_dist.stages import inference

    with progress_on_stderr(), inference(config) as rollouts:
        yield TrainedAgent(config, promises, rollouts)
