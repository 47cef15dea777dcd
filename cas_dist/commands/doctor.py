"""`cas doctor`"""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from cas_dist.config.loading import load_config, required
from cas_dist.display import say
from cas_dist.errors import CasError, RunError


def run(overrides: Sequence[str]) -> None:
    config, failed = load_config(overrides), []
    (cache := required(config, "cache")).mkdir(parents=True, exist_ok=True)

    from cas_dist.doctor.checks import Doctor

    with tempfile.TemporaryDirectory(prefix="doctor-", dir=cache) as folder, ExitStack() as cleanup:
        blocked = False
        for check in Doctor(config, Path(folder), cleanup).checks():
            try:
                say(
                    f"not tried  {check.name}"
                    if blocked
                    else f"ok         {check.name}: {check.run()}"
                )
            except CasError as error:
                say(f"{'FAILED    ' if check.needed else 'not in use'} {check.name}: {error}")
                failed += [check.name] * check.needed
                blocked = check.blocks
    if failed:
        raise RunError(f"these checks failed: {', '.join(failed)}")
