"""From command-line overrides, through Hydra, to a validated `Config`."""

import difflib
import json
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

from cas_dist.config.schema import Config
from cas_dist.errors import InputError

CONF = Path(__file__).parent.parent / "conf"
ADAPTER = TypeAdapter(Config)


def load_config(overrides: Sequence[str], saved: Mapping[str, Any] | None = None) -> Config:
    """Apply overrides to the defaults, or to `saved` settings where there are some."""
    # Saved text is final: a `${` in a prompt must not be read as an interpolation.
    literal = json.loads(json.dumps(saved or {}).replace("${", r"\\${"))
    base = OmegaConf.merge(as_plain(Config()), literal)
    ConfigStore.instance().store("defaults", base)
    arguments = [_for_hydra(override) for override in overrides]
    try:
        with initialize_config_dir(str(CONF), version_base="1.3"):
            settings = OmegaConf.to_container(compose("config", arguments), resolve=True)
        return _with_files_resolved(ADAPTER.validate_python(settings))
    except (HydraException, OmegaConfBaseException) as error:
        cause = str(error).strip().splitlines()[0]
        raise InputError(f"cannot read the overrides `{' '.join(overrides)}`: {cause}") from error
    except ValidationError as error:
        raise InputError(_describe(error)) from error


def as_plain(config: Config) -> dict[str, Any]:
    return dict(ADAPTER.dump_python(config, mode="json"))


def required(config: Config, setting: str) -> Path:
    """The path that a command cannot do without."""
    value = getattr(config, setting)
    if value is None:
        raise InputError(f"{setting}= is missing")
    return Path(value)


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


def _for_hydra(override: str) -> str:
    """Check an override's name, and quote text that Hydra's grammar would reject."""
    key, equals, value = override.partition("=")
    if not equals:
        raise InputError(f"`{override}` is not an override; write it as name=value")
    name = key.lstrip("+")
    types = dict(_settings())
    groups = [folder.name for folder in CONF.iterdir() if folder.is_dir()]
    if name in groups:
        options = sorted(file.stem for file in (CONF / name).glob("*.yaml"))
        if value not in options:
            raise InputError(f"{name}={value} does not exist; choose from {', '.join(options)}")
        return f"{name}={value}"
    if name not in types:
        nested = [known for known in types if known.endswith(f".{name}")]
        close = nested or difflib.get_close_matches(name, [*types, *groups], n=1)
        hint = f"; did you mean {' or '.join(close)}?" if close else ""
        raise InputError(f"there is no setting `{name}`{hint}")
    if types[name] in (str, str | None) and value != "null" and not value.startswith(("'", '"')):
        value = QuotedString(value, Quote.single).with_quotes()
    return f"{name}={value}"


def _describe(error: ValidationError) -> str:
    first = error.errors()[0]
    name = ".".join(str(part) for part in first["loc"][:2])
    if first["type"] == "value_error":
        return f"{name}: {first['ctx']['error']}".removeprefix(": ")
    return f"{name}={first['input']}: {first['msg'].lower()}"


def _with_files_resolved(config: Config) -> Config:
    """Make paths absolute, since actors have their own working folders, and read the prompt."""
    changes: dict[str, Any] = {}
    for name in ("questions", "corpus", "index", "calibration", "run", "out", "cache"):
        if (value := getattr(config, name)) is not None:
            if not value:
                raise InputError(f"{name}= is empty")
            changes[name] = str(Path(value).expanduser().absolute())
    for name in ("model", "encoder"):
        if (value := getattr(config, name)) and (folder := Path(value).expanduser()).is_dir():
            changes[name] = str(folder.resolve())
    for name in ("questions", "corpus", "calibration"):
        if name in changes and not Path(changes[name]).is_file():
            raise InputError(f"{name}={changes[name]}: there is no such file")
    if config.protocol.prompt_file:
        prompt = Path(config.protocol.prompt_file).expanduser().read_text("utf-8-sig")
        changes["protocol"] = replace(config.protocol, prompt=prompt, prompt_file=None)
    return replace(config, **changes)
