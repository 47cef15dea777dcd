"""`cas train --multirun`"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cas_dist.commands import report, train
from cas_dist.config.loading import load_config, output_root
from cas_dist.config.sweeps import arms_of
from cas_dist.display import note, say
from cas_dist.errors import CasError, InputError, RunError, Stopped
from cas_dist.hashing import fingerprint
from cas_dist.inputs import training_inputs
from cas_dist.runs.folder import RunFolder


def run(overrides: Sequence[str]) -> None:
    """One arm after another, through one cache. A failed arm does not hold up the rest."""
    configs = {arm.name: load_config(arm.overrides) for arm in arms_of(overrides)}
    # Named by the command, so that the same command resumes it.
    by_default = output_root() / "runs" / f"multirun-{fingerprint(overrides)[:8]}"
    root = Path(next(iter(configs.values())).run or by_default)
    if RunFolder(root).identity():
        raise InputError(f"run={root} is a single run's folder; name a new one")
    configs = {name: replace(each, run=str(root / name)) for name, each in configs.items()}
    for config in configs.values():
        if not config.dry_run:
            training_inputs(config)  # a mistake in the last arm should not wait for the first

    failures = []
    for number, (name, config) in enumerate(configs.items(), 1):
        say(f"\nArm {number} of {len(configs)}: {name}")
        try:
            train.run_config(config)
        except Stopped:
            raise
        except CasError as error:
            failures.append(f"{name}: {error}")
            note(failures[-1])
    if any(root.glob("*/config.yaml")):
        report.run([str(root)])
    if failures:
        raise RunError(f"{len(failures)} of {len(configs)} arms failed, first {failures[0]}")
