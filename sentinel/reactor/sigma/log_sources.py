"""Which events stand for each of Sigma's log sources, and where their fields are."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from sentinel.core.config.yamlfile import Map
from sentinel.model.errors import Invalid, Place, brief, suggest
from sentinel.model.values import Data

#: Reads a field of an event's data as text; None if the beacon could not learn it.
Field = Callable[[Data], str | None]


def _field(*path: str) -> Field:
    def read(data: Any) -> str | None:
        for key in path:
            data = data.get(key) if isinstance(data, dict) else None
        return None if data is None else str(data)

    return read


@lru_cache(maxsize=16)
def _unquote(cmdline: str) -> str:
    """Undo shell quoting: words are in single quotes, and a single quote is in double ones."""
    return re.sub("""'([^']*)'|"(')\"""", r"\1\2", cmdline)


def _command(key: str) -> Field:
    """Beacons quote the words for a shell. Sigma's rules expect them bare, joined by spaces."""

    def read(data: Data) -> str | None:
        text = data.get(key)
        if not isinstance(text, str):
            return None
        return _unquote(text) if "'" in text else text

    return read


class LogSource(NamedTuple):
    """One of Sigma's log sources: the events that stand for it, and how to read its fields."""

    name: str
    pattern: str
    #: Whether an event with a matching tag is of this kind.
    covers: Callable[[Data], bool]
    #: None for a field that no event has, but that a rule may mention if it can fire without.
    fields: Mapping[str, Field | None]
    #: What a keyword with no field is looked for in.
    text: Field

    def field(self, name: str, at: Place) -> Field | None:
        if name not in self.fields:
            hint = suggest(name, self.fields)
            raise Invalid(f"{self.name} events have no field {brief(name)}", hint=hint, at=at)
        return self.fields[name]


_HOST = {"Computer": _field("id")}
_PROCESS = LogSource(
    "process_creation",
    "sentinel/beacon/*/process/started",
    lambda data: "exe" in data,
    {
        "Image": _field("exe"),
        "CommandLine": _command("cmdline"),
        "CurrentDirectory": _field("cwd"),
        "User": _field("as_user"),
        "ProcessId": _field("pid"),
        "ParentImage": _field("parent", "exe"),
        "ParentCommandLine": _command("parent_cmdline"),
        "ParentProcessId": _field("parent", "pid"),
        **_HOST,
    },
    _command("cmdline"),
)
_FILE = LogSource(
    "file_event",
    "sentinel/beacon/*/integrity/*",
    lambda data: data.get("change") in ("created", "modified"),
    {"TargetFilename": _field("path"), "Image": None, **_HOST},
    _field("path"),
)
_SSHD = LogSource(
    "sshd",
    "sentinel/beacon/*/sshd_log/message",
    lambda data: "message" in data,
    {"Message": _field("message"), "SourceIp": _field("address"), "User": _field("user"), **_HOST},
    _field("message"),
)
_SOURCES = {
    ("linux", "process_creation", None): _PROCESS,
    ("linux", "file_event", None): _FILE,
    ("linux", None, "sshd"): _SSHD,
}


def source_of(rule: Map) -> LogSource:
    at, written = rule.places.get("logsource", rule.at), rule.get("logsource")
    if not isinstance(written, Map):
        raise Invalid("logsource: give a product, and a category or a service", at=at)
    product, category, service = (
        str(written[key]).lower() if written.get(key) else None
        for key in ("product", "category", "service")
    )
    if source := _SOURCES.get((product or "", category, service)):
        return source
    raise Invalid(
        f"the log source {'/'.join(filter(None, (product, category, service)))} is not supported",
        hint="these are: linux/process_creation, linux/file_event and linux/sshd; remove the rule",
        at=at,
    )
