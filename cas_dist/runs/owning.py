"""Taking up a run folder, new or begun: one live job at a time, and only for the same run."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from filelock import SoftFileLease, Timeout

from cas_dist.config.loading import output_root
from cas_dist.errors import InputError
from cas_dist.inputs import Inputs, new_folder
from cas_dist.runs.folder import RunFolder
from cas_dist.runs.identity import differences, identity_of

LEASE_S = 20  # without a heartbeat for so long, a job on another machine counts as dead


@contextmanager
def owned(inputs: Inputs) -> Iterator[tuple[Inputs, RunFolder]]:
    """Without `run=`, the newest unfinished run of these settings, or else a new one."""
    if inputs.config.run:
        run = _lock(Path(inputs.config.run))
    else:
        run = _lock_unfinished(inputs) or _lock(Path(new_folder("train")))
    try:
        inputs = replace(inputs, config=replace(inputs.config, run=str(run.path)))
        require_same_run(inputs, run)
        yield inputs, run
    finally:
        assert run.lease is not None
        run.lease.release()


def require_same_run(inputs: Inputs, run: RunFolder) -> None:
    if (stored := run.identity()) and (changes := differences(stored, identity_of(inputs))):
        raise InputError(
            f"run={run.path} was begun with other settings; name a new folder, or restore "
            + ", ".join(changes)
        )
    if (saved := max(run.checkpoints.steps(), default=0)) > inputs.steps:
        raise InputError(f"run={run.path} has already made {saved} steps, and steps={inputs.steps}")
    if not saved and 0 < run.finished_steps() < inputs.steps:
        raise InputError(f"run={run.path} has finished, and has no checkpoint to go on from")


def _lock(path: Path) -> RunFolder:
    if not RunFolder(path).is_ours():
        raise InputError(f"run={path} already holds files; name a new folder")
    lease = SoftFileLease(path / ".lock", lease_duration=LEASE_S, heartbeat_interval=LEASE_S / 8)
    path.mkdir(parents=True, exist_ok=True)
    try:
        lease.acquire(timeout=1.2 * LEASE_S)
    except Timeout as error:
        raise InputError(f"run={path} is in use by a job that is still alive") from error
    return RunFolder(path, lease)


def _lock_unfinished(inputs: Inputs) -> RunFolder | None:
    asked = identity_of(inputs)
    for path in sorted(output_root().glob("runs/train-*"), reverse=True):
        run = RunFolder(path)
        with suppress(InputError):  # it is alive, or damaged
            fits = (stored := run.identity()) and not differences(stored, asked)
            if (
                fits
                and not run.finished_steps()
                and max(run.checkpoints.steps(), default=0) <= inputs.steps
            ):
                return _lock(path)
    return None
