"""Keeps a beacon set up for each server that runs, and lists what listens unwatched."""

import contextlib
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import psutil

from sentinel.beacons import sshd
from sentinel.beacons.containers import all_containers
from sentinel.beacons.kept_beacons import DISCOVERED
from sentinel.beacons.processes_by_name import ProcessNames
from sentinel.beacons.services.listeners import SocketOwners, exposed_sockets, links_of
from sentinel.beacons.services.parser_files import ParserFile
from sentinel.beacons.services.running_servers import Server, find_servers
from sentinel.beacons.services.settings import SOURCES
from sentinel.core.config.change_detection import ChangeDetector
from sentinel.core.targeting import is_glob
from sentinel.model.values import Data, normalise
from sentinel.plugin.beacons import Sampler

#: Between these, it looks again only if a server starts or stops, or its settings change.
_FULL_SCAN_SECONDS = 30.0
#: A stopped server's beacon stays this long, so that a restart or a reboot loses no line.
_KEPT_SECONDS = 86400
_SWITCHED_OFF = "its beacon is switched off"
#: ssh_auth watches sshd, and Docker's proxy stands for a container.
_OTHERWISE_COVERED = (*sshd.PROGRAMS, "docker-proxy", "sentinel")
_MAX_LISTED = 50


def _joined(options: list[Data], before: Data) -> Data:
    """One beacon's options for several servers of a kind."""
    joined: Data = {}
    for key in ("file", "container"):
        joined[key] = sorted({log for each in options for log in each.get(key, ())})
    joined["journal"] = any(each.get("journal") for each in options)
    joined["log_formats"] = formats = Data()
    for path, texts in (item for each in options for item in each["log_formats"].items()):
        formats[path] = list(dict.fromkeys([*formats.get(path, ()), *texts]))
    # A server writes in the former format until it is reloaded.
    for path in formats.keys() & before.get("log_formats", {}).keys():
        former = [text for text in before["log_formats"][path] if text not in formats[path]]
        formats[path] += former[:1]
    joined["unconfirmed"] = next(filter(None, (each["unconfirmed"] for each in options)), None)
    return {key: value for key, value in normalise(joined).items() if value}


def _logs_of(options: Data) -> list[str]:
    containers = (f"container {name}" for name in options.get("container", ()))
    return [*options.get("file", ()), *containers, *["the journal"] * bool(options.get("journal"))]


def _still_there(options: Data) -> Data:
    """A stopped server's options, without the logs that have been removed."""
    names = {each.name for each in all_containers()} if options.get("container") else set()
    left = options | {
        "file": [path for path in options.get("file", ()) if is_glob(path) or os.path.exists(path)],
        "container": [name for name in options.get("container", ()) if name in names],
    }
    return {key: value for key, value in left.items() if value}


class Discoverer(Sampler):
    """Its memory has `beacons` (options by name), `seen`, `services` and the time `scanned`."""

    description = "the running servers"

    def __init__(
        self, parsers: Mapping[str, ParserFile], set_up: Mapping[str, bool], state: Path
    ) -> None:
        """`set_up` has the kinds that the user has given logs (true) or has switched off."""
        self._parsers, self._set_up, self._state = parsers, set_up, state
        self._known_names = {name for each in parsers.values() for name in each.discovery.processes}
        self._names, self._owners = ProcessNames(10 * _FULL_SCAN_SECONDS), SocketOwners()
        self._oldest: set[tuple[str, int]] = set()
        self._settings_files = ChangeDetector()
        self._scan_due, self._scanned = 0.0, 0.0

    def poll(self, memory: Data) -> list[Data]:
        names = self._names.current()
        # Servers start and end helpers all the time, but each one's first process stays.
        by_age = sorted(names.items(), reverse=True)
        oldest = set({name: pid for pid, name in by_age if name in self._known_names}.items())
        is_same = oldest == self._oldest and not self._settings_files.has_changed()
        if is_same and time.monotonic() < self._scan_due:
            return []
        # A server that has just started may not have opened its logs yet.
        is_new, began = bool(oldest - self._oldest), time.time()
        self._scan_due = time.monotonic() + (0 if is_new else _FULL_SCAN_SECONDS)
        events = list(self._scan(memory, names))
        DISCOVERED.keep(self._state, memory["beacons"])
        self._oldest, self._scanned = oldest, began
        return events

    def _scan(self, memory: Data, names: Mapping[int, str]) -> Iterator[Data]:
        found, exposed = find_servers(self._parsers, names), exposed_sockets()
        before, is_first = memory.get("beacons", {}), "beacons" not in memory
        options, gaps, blind = dict[str, list[Data]](), dict(found.distrusted), []
        self._settings_files.forget()
        for server in found.servers:
            with contextlib.suppress(psutil.Error):  # It has just ended.
                self._settings_files.watch_all(server.files_with_formats())
                own = server.options(before.get(server.name, {}).get("file", []))
                options.setdefault(server.name, []).append(own)
                if server.name not in self._set_up and (gap := server.gap(own)):
                    gaps[server.name] = gap
                    blind += [f"{server.name}: {gap}"] * _is_exposed(server, exposed)
        self.problem = "; ".join(dict.fromkeys(blind)) or None
        memory["beacons"] = self._beacons(memory, options, is_first=is_first)
        services = {name: self._gap_of(name, gaps) for name in sorted({*options, *gaps})}
        services |= self._other_listeners(exposed, names, found.servers)
        memory.setdefault("services", {})
        for name, gap in services.items():
            logs = _logs_of(memory["beacons"].get(name, {})) if name not in self._set_up else []
            is_same = before.get(name) == memory["beacons"].get(name)
            if name in self._parsers and (memory["services"].get(name) != gap or not is_same):
                tag = "unwatched" if gap else "watched"
                yield {"tag": tag, "service": name, "logs": logs, "reason": gap or None}
        memory["services"] = services

    def _gap_of(self, name: str, gaps: dict[str, str]) -> str:
        if name in self._set_up:
            return "" if self._set_up[name] else _SWITCHED_OFF
        return gaps.get(name, "")

    def _beacons(self, memory: Data, found: dict[str, list[Data]], *, is_first: bool) -> Data:
        before, seen, now = memory.get("beacons", {}), memory.setdefault("seen", {}), time.time()
        # It is stored by the hour, so that an idle minion does not write.
        seen |= dict.fromkeys(found, now // 3600 * 3600)
        beacons = {}
        for name in sorted({*found, *before} & self._parsers.keys()):
            old = {k: value for k, value in before.get(name, {}).items() if k != "read_since"}
            is_recent = now - seen.get(name, 0) < _KEPT_SECONDS
            new = _joined(found[name], old) if name in found else _still_there(old)
            if new == old and is_recent:
                beacons[name] = before[name]
            elif is_recent and any(map(new.get, SOURCES)):
                # What was logged before the first start is left to the look-back, and not acted on.
                since = (self._scanned or now - _FULL_SCAN_SECONDS) - 1
                beacons[name] = new if is_first else new | {"read_since": int(since)}
        memory["seen"] = {name: hour for name, hour in seen.items() if name in beacons}
        return beacons

    def _other_listeners(
        self, exposed: dict[str, tuple[str, int]], names: Mapping[int, str], servers: list[Server]
    ) -> dict[str, str]:
        """UDP is left out, since every client has such sockets too."""
        ports = {link: port for link, (protocol, port) in exposed.items() if protocol == "tcp"}
        covered = {os.getpid(), *(pid for server in servers for pid in server.pids)}
        by_name: dict[str, set[int]] = {}
        for link, pid in self._owners.of(ports, names).items():
            name = names.get(pid or 0, "the kernel")
            if pid not in covered and name not in (*_OTHERWISE_COVERED, *self._known_names):
                by_name.setdefault(name, set()).add(ports[link])
        return {
            name: f"no parser reads its log; it listens on {', '.join(map(str, sorted(ports)[:8]))}"
            for name, ports in sorted(by_name.items())[:_MAX_LISTED]
        }


def _is_exposed(server: Server, exposed: Mapping[str, object]) -> bool:
    """Whether others can reach it. A container's ports are not known, so they are taken to be."""
    return bool(server.container) or any(links_of(pid) & exposed.keys() for pid in server.pids[:3])
