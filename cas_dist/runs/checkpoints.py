"""Checkpoints: written aside, committed by a rename, and only then are older ones removed."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cas_dist.calibration.threshold import Calibration
from cas_dist.display import say
from cas_dist.errors import DamagedFile, InputError, RunError
from cas_dist.storage import flush_to_disk, read_record, remove, staged, write_record

STATE = "state.json"


@dataclass(frozen=True)
class Best:
    step: int
    reward: float  # on the validation questions


@dataclass(frozen=True)
class RunState:
    """With the learner's tensors, all that a run needs. Seeds and data follow from `step`."""

    step: int
    calibrator: dict[str, Any]
    first_calibration: Calibration | None
    best: Best | None = None


@dataclass(frozen=True)
class Checkpoint:
    state: RunState
    sizes: dict[str, int]  # of the learner's files


class Checkpoints:
    def __init__(self, root: Path) -> None:
        self._root = root

    def folder(self, step: int) -> Path:
        return self._root / f"step-{step:06d}"

    def save(self, state: RunState, save_learner: Callable[[Path], None], keep: int) -> None:
        try:
            with staged(self.folder(state.step)) as scratch:
                scratch.mkdir()
                save_learner(scratch)
                sizes = {file.name: file.stat().st_size for file in scratch.iterdir()}
                write_record(scratch / STATE, Checkpoint(state, sizes))
                flush_to_disk(*scratch.iterdir(), scratch)
        except OSError as error:
            steps = self.steps()
            left = f"the checkpoint of step {steps[-1]} is intact" if steps else "there is none yet"
            raise RunError(
                f"step {state.step} could not be saved in {self._root}: {error.strerror}. "
                f"{left.capitalize()}; mend that, and run the same command again"
            ) from error
        flush_to_disk(self._root)
        self._prune(keep)

    def latest(self) -> RunState | None:
        """The newest that is whole. Damaged ones that are newer are set aside."""
        damaged: dict[Path, DamagedFile] = {}
        for step in reversed(self.steps()):
            try:
                state = self.read(step)
            except DamagedFile as error:
                damaged[self.folder(step)] = error
                continue
            for folder, cause in damaged.items():
                shutil.rmtree(
                    aside := folder.with_name(f"damaged-{folder.name}"), ignore_errors=True
                )
                say(f"{cause}; going back to step {step}, and leaving it in {folder.rename(aside)}")
            return state
        for cause in damaged.values():
            raise InputError(f"{cause}, and no older checkpoint is whole; name a new run=")
        return None

    def read(self, step: int) -> RunState:
        if not (file := self.folder(step) / STATE).is_file():
            raise DamagedFile(f"{file} is missing")
        checkpoint = read_record(file, Checkpoint)
        for name, size in checkpoint.sizes.items():
            file = self.folder(step) / name
            if (found := file.stat().st_size if file.exists() else 0) != size:
                raise DamagedFile(f"{file} has {found:,} of its {size:,} bytes")
        return checkpoint.state

    def steps(self) -> list[int]:
        numbers = (each.name.removeprefix("step-") for each in self._root.glob("step-*"))
        return sorted(int(number) for number in numbers if number.isdecimal())

    def _prune(self, keep: int) -> None:
        kept = set(newest := self.steps()[-keep:])
        for step in newest:  # going back to any of them must find the best that it knew
            with suppress(DamagedFile):
                kept |= {best.step} if (best := self.read(step).best) else set()
        for step in set(self.steps()) - kept:
            remove(self.folder(step))
