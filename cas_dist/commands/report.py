"""`cas report`"""

from collections.abc import Sequence
from pathlib import Path

from cas_dist.config.loading import output_root
from cas_dist.display import say
from cas_dist.errors import InputError
from cas_dist.inputs import new_folder
from cas_dist.report.reading import read_runs
from cas_dist.report.writing import as_markdown, write_report


def run(arguments: Sequence[str]) -> None:
    """A multirun's folders have `=` in their names, so only `out=` and `run=` are overrides."""
    outs = [each.removeprefix("out=") for each in arguments if each.startswith("out=")]
    folders = [
        _path(each.removeprefix("run=")) for each in arguments if not each.startswith("out=")
    ]
    if not folders:
        raise InputError("name one run folder or more")
    runs, by_default = read_runs(folders), folders[0] if len(folders) == 1 else new_folder("report")
    out = output_root() / Path(outs[-1] if outs else by_default).expanduser()
    page = out if out.suffix == ".html" else out / "report.html"
    if results := write_report(runs, page):
        say(as_markdown(results))
    say(f"Report: {page}")


def _path(name: str) -> Path:
    path = Path(name).expanduser()
    return path.absolute() if path.exists() else output_root() / path
