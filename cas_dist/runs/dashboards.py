"""TensorBoard and Weights & Biases, which mirror `metrics.jsonl`."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, Protocol

from cas_dist.config import Config
from cas_dist.config.loading import as_plain
from cas_dist.errors import InputError
from cas_dist.hashing import fingerprint

Logged = Mapping[str, Any]  # a row of metrics.jsonl

# By the beginning of a figure's name. The rest describe the episodes.
SECTIONS = {
    "time": ("time_",),
    "aci": ("aci_",),
    "validation": ("validation_",),
    "retrieval": ("retrieval_", "first_search_", "coverage", "marginal_", "pool_", "labelled_"),
    "update": ("loss", "kl", "grad_", "learning_", "skipped_", "logprob_", "sync_", "staleness"),
}


class Dashboard(Protocol):
    def rewind(self, history: Sequence[Logged]) -> None:
        """Training goes on from these rows, and any later ones are void."""

    def log(self, row: Logged) -> None: ...


class TensorBoard:
    def __init__(self, folder: Path) -> None:
        self._folder, self._writer = folder, None

    def rewind(self, history: Sequence[Logged]) -> None:
        from tensorboard.summary import Writer

        self.close()
        shutil.rmtree(self._folder, ignore_errors=True)
        self._writer = Writer(str(self._folder))
        for row in history:
            self.log(row)

    def log(self, row: Logged) -> None:
        assert self._writer is not None
        for name, value in _scalars(row).items():
            self._writer.add_scalar(name, value, row["step"])
        self._writer.flush()

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()


class WeightsAndBiases:
    def __init__(self, config: Config, run: Path) -> None:
        try:
            import wandb
        except ImportError as error:
            raise InputError("logging.wandb needs `pip install wandb`") from error
        entity, _, project = str(config.logging.wandb).rpartition("/")
        try:
            self._run = wandb.init(
                entity=entity or None,
                project=project,
                name=run.name,
                id=fingerprint(str(run), run.stat().st_ino),  # the same after a restart
                resume="allow",
                dir=run,
                config=as_plain(config),
                allow_val_change=True,
            )
        except wandb.Error as error:
            raise InputError(f"logging.wandb={config.logging.wandb}: {error}") from error
        self._run.define_metric("*", step_metric="step")

    def rewind(self, history: Sequence[Logged]) -> None:
        """Its history cannot be cut, so a step that is made again has two points."""

    def log(self, row: Logged) -> None:
        self._run.log({"step": row["step"], **_scalars(row)})

    def close(self) -> None:
        self._run.finish()


@contextmanager
def dashboards(config: Config, run: Path) -> Iterator[list[Dashboard]]:
    with ExitStack() as stack:
        opened: list[Dashboard] = []
        if config.logging.tensorboard:
            opened.append(stack.enter_context(closing(TensorBoard(run / "tensorboard"))))
        if config.logging.wandb:
            opened.append(stack.enter_context(closing(WeightsAndBiases(config, run))))
        yield opened


def _scalars(row: Logged) -> dict[str, float]:
    def section(name: str) -> str:
        return next(
            (key for key, starts in SECTIONS.items() if name.startswith(starts)), "episodes"
        )

    figures = {name: value for name, value in row.items() if value is not None and name != "step"}
    return {f"{section(name)}/{name}": float(value) for name, value in figures.items()}
