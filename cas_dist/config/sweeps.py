"""Hydra's multirun syntax: from overrides such as `seed=0,1` to one list for each arm."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, product

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from cas_dist.config.loading import group_options
from cas_dist.errors import InputError
from cas_dist.hashing import fingerprint

MAX_ARMS, MAX_NAME_CHARS = 1000, 120
COMMON = ("run", "cache", "dry_run")


@dataclass(frozen=True)
class Arm:
    name: str  # the overrides that set it apart, fit for a folder
    overrides: list[str]


def arms_of(overrides: Sequence[str]) -> list[Arm]:
    """Every combination. The first swept setting changes slowest."""
    choices = list(map(_choices, overrides))
    swept = [number for number, each in enumerate(choices) if each != [overrides[number]]]
    combinations = list(islice(product(*choices), MAX_ARMS + 1))
    if not swept or not 0 < len(combinations) <= MAX_ARMS:
        raise InputError(f"a multirun has 1 to {MAX_ARMS:,} arms, from a list such as seed=0,1")
    arms = [Arm(_name([each[n] for n in swept]), list(each)) for each in combinations]
    [(name, count)] = Counter(arm.name for arm in arms).most_common(1)
    if count > 1:
        raise InputError(f"the multirun has {name} twice")
    return arms


def _choices(override: str) -> list[str]:
    key = override.partition("=")[0].lstrip("+")
    try:
        parsed = OverridesParser.create().parse_override(override)
    except HydraException:  # plain text, such as a path with an accent
        return [override]
    if not parsed.is_sweep_override():
        return [override]
    if key in COMMON or not parsed.is_discrete_sweep():
        raise InputError(f"cannot sweep `{override}`; put text with a comma in quotes")
    if parsed.value_type and parsed.value_type.name == "GLOB_CHOICE_SWEEP":
        values = parsed.value().filter(group_options(key))  # type: ignore[union-attr]
    elif parsed.value_type and parsed.value_type.name == "RANGE_SWEEP":
        values = islice(parsed.sweep_iterator(), MAX_ARMS + 1)
    else:
        values = parsed.sweep_string_iterator()
    return [f"{key}={value}" for value in values]


def _name(overrides: list[str]) -> str:
    whole = ",".join(overrides)
    plain = re.sub(r"[^\w.,=+-]+", "_", whole)[:MAX_NAME_CHARS]
    return plain if plain == whole else f"{plain}-{fingerprint(whole)[:6]}"
