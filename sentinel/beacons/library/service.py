"""The `service` beacon: a service stops or comes back or, given `services`, Salt's beacon."""

import os
import time
from collections.abc import Collection
from functools import partial
from typing import Annotated, Any

import msgspec

from sentinel.beacons.library._options import SALT_INTERVAL, Delay, by_name, matcher
from sentinel.core.config.schema import build, lower_keys
from sentinel.core.config.yamlfile import Map
from sentinel.host.local import LocalHost
from sentinel.host.system import services
from sentinel.host.system.names import ServiceName
from sentinel.host.system.services import Script, find_service, systemctl, systemd_runs
from sentinel.model.errors import SentinelError
from sentinel.model.kinds import AbsolutePath, Duration, coerce
from sentinel.model.values import Data
from sentinel.plugin.beacons import EventType, Poll, Sampler, beacon

_DISCOVERY_INTERVAL = 1800.0


def _are_running(names: Collection[str]) -> dict[str, bool]:
    host = LocalHost()
    if not (names and systemd_runs(host)):
        return {name: find_service(host, name).active() for name in names}
    answer = systemctl(host, "is-active", "--", *names, check=False)
    if len(states := answer.stdout.split()) != len(names):
        raise SentinelError(f"systemctl is-active failed: {answer.stderr.strip()[:200]}")
    pairs = zip(names, states, strict=True)
    return {name: state in ("active", "reloading", "refreshing") for name, state in pairs}


def _enabled_daemons() -> set[str]:
    """The services that start at boot and run now. One that starts on demand may stop at will."""
    host = LocalHost()
    if systemd_runs(host):
        return _units("list-units", "running") & _units("list-unit-files", "enabled")
    scripts = (find_service(host, name) for name in services.service_names(host))
    return {s.name for s in scripts if isinstance(s, Script) and s.enabled() and s.active()}


def _units(verb: str, state: str) -> set[str]:
    flags = ("--type=service", f"--state={state}", "--no-legend", "--plain", "--full")
    rows = systemctl(LocalHost(), verb, *flags, check=False).stdout.splitlines()
    return {row.split()[0].removesuffix(".service") for row in rows if row}


class _Settings(msgspec.Struct, kw_only=True):
    names: list[ServiceName] = []
    ignore: list[str] = []
    duration: Delay = 20.0
    interval: Duration = 30.0


class _Service(Sampler):
    description = "services"

    def __init__(self, settings: _Settings) -> None:
        self._settings = settings
        self._ignored = matcher(settings.ignore)
        self._changed_at: dict[str, float] = {}
        self._discovery_due = 0.0

    def poll(self, memory: Data) -> list[Data]:
        # `known` holds the states last reported. A service counts as running until seen stopped.
        known, now, events = memory.get("running", {}), time.monotonic(), []
        names = set(self._settings.names or known)
        if not self._settings.names and now >= self._discovery_due:
            names |= _enabled_daemons()
            self._discovery_due = now + _DISCOVERY_INTERVAL
        known = {name: known.get(name, True) for name in sorted(names) if not self._ignored(name)}
        changed = [name for name, is_up in _are_running(known).items() if is_up != known[name]]
        self._changed_at = {name: self._changed_at.get(name, now) for name in changed}
        for name in changed:
            if now - self._changed_at[name] >= self._settings.duration:
                del self._changed_at[name]
                is_up = known[name] = not known[name]
                tag = "started" if is_up else "stopped"
                events.append({"tag": tag, "name": name, "running": is_up})
        memory["running"] = known
        return events


class _Watch(msgspec.Struct, kw_only=True):
    onchangeonly: bool = False
    emitatstartup: bool = True
    delay: Delay = 0
    is_running_state: bool | None = None
    uncleanshutdown: AbsolutePath | None = None


def _parse_watch(name: str, node: object) -> _Watch:
    coerce(name, ServiceName)
    return build(_Watch, node or {})


class _SaltSettings(msgspec.Struct):
    services: Annotated[dict[str, Any], by_name(_parse_watch)]
    interval: Duration = SALT_INTERVAL


class _SaltService(Sampler):
    description = "services"

    def __init__(self, settings: _SaltSettings) -> None:
        self._watches: dict[str, _Watch] = settings.services
        self._last: dict[str, bool] = {}
        self._due: dict[str, float] = {}

    def poll(self, memory: Data) -> list[Data]:
        events = []
        for name, is_up in _are_running(self._watches).items():
            watch, state = self._watches[name], {"running": is_up}
            if watch.uncleanshutdown and not is_up:
                state["uncleanshutdown"] = os.path.exists(watch.uncleanshutdown)
            is_due = not watch.onchangeonly or self._change_is_due(name, watch, is_up)
            if is_due and watch.is_running_state in (None, is_up):
                events.append({name: state, "service_name": name, "tag": name})
        return events

    def _change_is_due(self, name: str, watch: _Watch, is_up: bool) -> bool:
        last, self._last[name], now = self._last.get(name), is_up, time.monotonic()
        if is_up != last and (last is not None or watch.emitatstartup):
            self._due[name] = now + watch.delay
        if name not in self._due or now < self._due[name]:
            return False
        del self._due[name]
        return True


@beacon(
    None,
    EventType("stopped", "A service has stopped.", "name running"),
    EventType("started", "It runs again.", "name running"),
    EventType(
        "*",
        "With `services`: the state of the service of this name.",
        "service_name",
        complete=False,
    ),
)
def configure(options: Map) -> Poll:
    if "services" in lower_keys(options):
        salt = build(_SaltSettings, options)
        return Poll(partial(_SaltService, salt), salt.interval)
    settings = build(_Settings, options)
    return Poll(partial(_Service, settings), settings.interval)
