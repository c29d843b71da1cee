"""Reads the destinations in the master's settings."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, cast

from sentinel.core.config.schema import lower_keys
from sentinel.core.config.settings import MasterConfig, MasterSettings
from sentinel.core.config.typed_entries import NoSettings, each_entry, read_typed_entry
from sentinel.core.config.yamlfile import Map, place_of
from sentinel.core.render.sandbox import Sandbox
from sentinel.core.render.templates import Condition
from sentinel.core.secrets.backends import secret_backends
from sentinel.master.delivery.redaction import Redactor
from sentinel.model.errors import Invalid, brief, suggest
from sentinel.model.values import Data
from sentinel.plugin.forwarders import Selection, Sink

_SINKS = {name: name for name in ("splunk", "elasticsearch", "syslog", "webhook", "file", "kafka")}
_SINKS["opensearch"] = "elasticsearch"
_DESKS = ("webhook", "jira", "servicenow", "pagerduty", "thehive", "slack", "email")
_SECRET_SETTINGS = ("token", "password", "secret", "routing_key")


class Forwarder(NamedTuple):
    name: str
    type: str
    selection: Selection
    where: Condition | None
    settings: Any
    open: Callable[[Any], Sink]


class Receiver(NamedTuple):
    """Of tickets or notices. Its name starts with the setting that it is under."""

    name: str
    type: str
    settings: Any
    open: Callable[[Any], Any]


class Destinations(NamedTuple):
    forwarders: dict[str, Forwarder]
    receivers: dict[str, Receiver]

    def chosen(self, name: str | None) -> list[Forwarder]:
        """The forwarder of that name, or all."""
        if found := [each for each in self.forwarders.values() if name in (None, each.name)]:
            return found
        hint = suggest(name or "", self.forwarders) or "add it under `forwarders` in `master`"
        raise Invalid(f"there is no forwarder {brief(name) if name else ''}".strip(), hint=hint)

    def redactor(self, fields: list[str]) -> Redactor:
        return Redactor(self._secrets(), fields)

    def _secrets(self) -> Iterator[str]:
        everything: list[Forwarder | Receiver] = [
            *self.forwarders.values(),
            *self.receivers.values(),
        ]
        for each in everything:
            for name in (*_SECRET_SETTINGS, *["url"] * (each.type == "slack")):
                value = getattr(each.settings, name, None) or []
                yield from [value] if isinstance(value, str) else value


def _forwarder(name: str, node: Map) -> Forwarder:
    modules = {kind: f"{__package__}.sinks.{each}" for kind, each in _SINKS.items()}
    (kind, module, selection, settings), where = read_typed_entry(node, modules, Selection), None
    if selection.where:
        variables = ("tag", "data", "origin", "event")
        where = Condition(Sandbox(), selection.where, lower_keys(node).places["where"], variables)
    settings.check()
    return Forwarder(name, kind, selection, where, settings, module.Sink)


def _receivers(section: str, entries: Data) -> Iterator[Receiver]:
    def receiver(name: str, node: Map) -> Receiver:
        modules = {kind: f"sentinel.master.tickets.backends.{kind}" for kind in _DESKS}
        kind, module, _, settings = read_typed_entry(node, modules, NoSettings, "webhook")
        settings.check()
        return Receiver(f"{section}.{name}", kind, settings, module.Backend)

    # Those that go to one place need no name for it.
    if not {"type", "url"} & set(map(str.lower, entries)):
        return each_entry(section, entries, receiver)
    try:
        return iter([receiver("default", cast(Map, entries))])
    except Invalid as error:
        raise error.within(section, place_of(entries)) from None


def destinations(config: MasterConfig) -> Destinations:
    with secret_backends(config.paths, config.settings).resolving_secrets():
        return _destinations(config.settings)


def _destinations(settings: MasterSettings) -> Destinations:
    forwarders = each_entry("forwarders", settings.forwarders, _forwarder)
    receivers = (
        *_receivers("tickets", settings.tickets),
        *_receivers("notify", settings.notify),
    )
    return Destinations(
        {each.name: each for each in forwarders}, {each.name: each for each in receivers}
    )
