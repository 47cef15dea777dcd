"""The text of an episode: its prompt, and the grammar of its turns."""

import inspect

from cas_dist.config import Config
from cas_dist.plugins import is_plugin, load_plugin
from cas_dist.protocol.base import Action, Protocol, read_confidence
from cas_dist.protocol.boxed import BoxedProtocol
from cas_dist.protocol.tags import TagProtocol, format_passages

__all__ = [
    "Action",
    "BoxedProtocol",
    "Protocol",
    "TagProtocol",
    "format_passages",
    "make_protocol",
    "read_confidence",
]


def make_protocol(config: Config) -> Protocol:
    name = config.tool.name
    about = (inspect.getdoc(load_plugin(name, "tool")) or "") if is_plugin(name) else ""
    kind = TagProtocol if config.protocol.style == "tags" else BoxedProtocol
    return kind(config.protocol, has_tool=name != "none", about_tool=about)
