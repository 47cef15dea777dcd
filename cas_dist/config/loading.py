"""From command-line overrides, through Hydra, to a validated `Config`."""

import difflib
import glob
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import TypeAdapter, ValidationError

from cas_dist.config.schema import Config, Files, PilotConfig
from cas_dist.errors import InputError
from cas_dist.plugins import is_plugin

CONF = Path(__file__).parent.parent / "conf"
HUB_DATA = "hf://datasets/"
ADAPTER = TypeAdapter(Config)


def load_config(overrides: Sequence[str], saved: Mapping[str, Any] | None = None) -> Config:
    """Apply overrides to the defaults, or to `saved` settings where there are some."""
    # Saved text is final: a `${` in a prompt must not be read as an interpolation.
    literal = json.loads(json.dumps(saved or {}).replace("${", r"\\${"))
    base = OmegaConf.merge(as_plain(Config()), literal)
    ConfigStore.instance().store("defaults", base)
    arguments = [part for override in overrides for part in _for_hydra(override)]
    try:
        with initialize_config_dir(str(CONF), version_base="1.3"):
            settings = OmegaConf.to_container(compose("config", arguments), resolve=True)
        return _resolved(ADAPTER.validate_python(settings))
    except (HydraException, OmegaConfBaseException) as error:
        cause = str(error).strip().splitlines()[0]
        cause += "; for a run with each value, add --multirun" * cause.startswith("Ambiguous")
        raise InputError(f"cannot read the overrides `{' '.join(overrides)}`: {cause}") from error
    except ValidationError as error:
        raise InputError(_describe(error)) from error


def as_plain(config: Config) -> dict[str, Any]:
    return dict(ADAPTER.dump_python(config, mode="json"))


def as_dotted(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Plain settings, by the names that overrides use."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        is_section = isinstance(value, dict)
        flat |= {f"{name}.{k}": v for k, v in value.items()} if is_section else {name: value}
    return flat


def group_options(group: str) -> list[str]:
    return sorted(file.stem for file in (CONF / group).glob("[a-z]*.yaml"))


def required(config: Config, setting: str) -> Path:
    """The path that a command cannot do without."""
    value = getattr(config, setting)
    if value is None:
        raise InputError(f"{setting}= is missing")
    return Path(value)


def output_root() -> Path:
    """Where relative outputs go. A Ray job works in a copy that is deleted when it ends."""
    is_copy = "working_dir_files" in Path.cwd().parts
    durable = os.environ.get("CAS_OUTPUTS") or ("~/cas_outputs" if is_copy else ".")
    return Path(durable).expanduser().absolute()


def is_override(argument: str) -> bool:
    """A sentence with `=` in it is not one, while a misspelt setting is."""
    name, equals, _ = argument.lstrip("+").partition("=")
    return bool(equals) and (name in dict(_settings()) or len(argument.split()) == 1)


def _settings(section: Any = Config, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for each in fields(section):
        if is_dataclass(each.type):
            yield from _settings(each.type, f"{prefix}{each.name}.")
        else:
            yield prefix + each.name, each.type


def _for_hydra(override: str) -> list[str]:
    """Check an override's name, and quote text that Hydra's grammar would reject."""
    key, equals, value = override.partition("=")
    if not equals:
        raise InputError(f"`{override}` is not an override; write it as name=value")
    name = key.lstrip("+")
    types = dict(_settings())
    groups = [folder.name for folder in CONF.iterdir() if folder.is_dir()]
    if name in ("tool", "reward") and is_plugin(value):
        return [*["tool=_plugin"] * (name == "tool"), f"{name}.name={_quoted(value)}"]
    if name in groups:
        if value not in (options := group_options(name)):
            hint = "add --multirun" if "," in value else f"choose from {', '.join(options)}"
            raise InputError(f"{name}={value} does not exist; {hint}")
        return [f"{name}={value}"]
    if name not in types:
        nested = [known for known in types if known.endswith(f".{name}")]
        close = nested or difflib.get_close_matches(name, [*types, *groups], n=1)
        hint = f"; did you mean {' or '.join(close)}?" if close else ""
        raise InputError(f"there is no setting `{name}`{hint}")
    if types[name] == Files and value.startswith("[") and value.endswith("]"):
        value = f"[{','.join(_quoted(each.strip()) for each in value[1:-1].split(','))}]"
    elif name in ("tool.name", "reward.name") or types[name] in (str, str | None, Files):
        value = _quoted(value)
    return [f"{name}={value}"]


def _quoted(text: str) -> str:
    if text == "null" or text.startswith(("'", '"')):
        return text
    return QuotedString(text, Quote.single).with_quotes()


def _describe(error: ValidationError) -> str:
    first = error.errors()[0]
    name = ".".join(str(part) for part in first["loc"][:2])
    if first["type"] == "value_error":
        return f"{name}: {first['ctx']['error']}".removeprefix(": ")
    return f"{name}={first['input']}: {first['msg'].lower()}"


def _resolved(config: Config) -> Config:
    """Make paths absolute, since actors have their own working folders, and read the prompt."""
    changes: dict[str, Any] = {}
    for name in ("index", "calibration", "run", "out", "cache"):
        if (value := getattr(config, name)) is not None:
            is_input = name in ("index", "calibration") and Path(value).exists()
            changes[name] = _absolute(name, value, None if is_input else output_root())
    for name in (name for name, kind in _settings() if kind == Files):
        changes[name] = _files(name, getattr(config, name))
    changes |= {name: _model(getattr(config, name)) for name in ("model", "encoder")}
    changes["pilot"] = PilotConfig(_model(config.pilot.prompted), _model(config.pilot.no_tool))
    if config.protocol.prompt_file:
        prompt = Path(config.protocol.prompt_file).expanduser().read_text("utf-8-sig")
        changes["protocol"] = replace(config.protocol, prompt=prompt, prompt_file=None)
    if config.grpo.divide_by_std is None:
        changes["grpo"] = replace(config.grpo, divide_by_std=not config.protocol.confidence)
    return replace(config, **changes)


def _files(setting: str, names: Files) -> Files:
    found = []
    for name in [names] if isinstance(names, str) else names or ():
        if name.startswith(HUB_DATA):
            found.append(name)
        elif Path(path := _absolute(setting, name)).exists():
            found.append(path)
        elif matches := sorted(glob.glob(path, recursive=True)):  # noqa: PTH207
            found += matches
        else:
            raise InputError(f"{setting}={path}: there is no such file")
    return found[0] if len(found) == 1 else tuple(found) or None


def _absolute(setting: str, value: str, root: Path | None = None) -> str:
    if not value:
        raise InputError(f"{setting}= is empty")
    path = (root or Path.cwd()) / Path(value).expanduser()
    if setting == "calibration" and not path.is_file():
        raise InputError(f"{setting}={path}: there is no such file")
    return str(path)


def _model(name: str | None) -> str | None:
    is_folder = name and (folder := Path(name).expanduser()).is_dir()
    return str(folder.resolve()) if is_folder else name
