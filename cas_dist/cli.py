"""The `cas` program. A command's module is imported only when that command runs."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from cas_dist import __version__
from cas_dist.errors import CasError, Stopped

COMMANDS = {
    "train": ("train an agent", "experiment=small questions=FILE corpus=FILE run=DIR"),
    "index": ("build or import a search index", "corpus=FILE index=DIR"),
    "calibrate": ("fit the thresholds of an index or a run", "run=DIR corpus=FILE"),
    "ask": ("answer with evidence, or abstain", 'run=DIR "Who wrote Emma?"'),
    "eval": ("score a model on questions", "run=DIR questions=FILE out=DIR"),
    "report": ("chart a run, or compare several, in one HTML page", "RUN1 RUN2 out=report.html"),
    "serve": ("serve an index, or a trained agent too, over HTTP", "index=DIR port=8000"),
    "pilot": ("compare confidence without a tool, with it, and after training", "run=DIR"),
    "doctor": ("try each dependency for real, on a cluster too", "cluster=node"),
    "inspect": ("print questions or passages as they are read", "questions=FILE"),
}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options, later = parser.parse_known_args(arguments)  # `-m` may stand among the overrides
    if unknown := [each for each in later if each.startswith("-")]:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    module = "multirun" if vars(options).get("multirun") else options.command
    if isinstance(sys.stdout, io.TextIOWrapper):  # a narrow locale must not lose an answer
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        import_module(f"cas_dist.commands.{module}").run([*options.overrides, *later])
    except BrokenPipeError:  # as under `| head`; Python would complain again when it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (CasError, OSError) as error:
        print(f"cas {options.command}: {error}", file=sys.stderr)
        return error.status if isinstance(error, Stopped) else 1
    except KeyboardInterrupt:
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="cas", description="Train search agents whose reliability is measured."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (purpose, example) in COMMANDS.items():
        command = commands.add_parser(
            name, help=purpose, description=purpose, epilog=f"example: cas {name} {example}"
        )
        command.add_argument("overrides", nargs="*", metavar="NAME=VALUE", help="Hydra overrides")
    commands.choices["train"].add_argument(
        "-m", "--multirun", action="store_true", help="a run for each value in lists like seed=0,1"
    )
    return parser
