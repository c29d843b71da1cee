"""Checks of a minion: the master that it dials, its firewall and the logs that it reads."""

import glob
import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import closing

from sentinel.beacons import definitions, health, journal
from sentinel.beacons.library._auth_log import USUAL_FILES, AuthLog
from sentinel.beacons.log_settings import LogSettings
from sentinel.bus.enrolment import read_offer
from sentinel.bus.keys import fingerprint, previous_identities
from sentinel.bus.trust import is_local_master
from sentinel.cli.commands.doctor.findings import Finding, fail, failure, health_problems, ok
from sentinel.cli.commands.doctor.host import is_running
from sentinel.core import problems
from sentinel.core.config.change_detection import ChangeDetector
from sentinel.core.config.settings import MinionConfig
from sentinel.core.store.schema import store_file
from sentinel.core.store.sqlite import SqliteConnection
from sentinel.host.containment.enforcers import firewall_obstacle, uses_iptables
from sentinel.minion.identity import enrolment_port, trust
from sentinel.model.errors import SentinelError, explain

_PIN_HINT = "set master_finger to what `sentinel key -F` shows on the master"
_ACCESS_HINT = "run as root, or join the group that may read it (adm, or systemd-journal)"


def masters(config: MinionConfig) -> Iterator[Finding]:
    """Check each master's key. This only reads its greeting, so it neither enrols nor pins."""
    settings, trusted = config.settings, trust(config).trusted()
    port = enrolment_port(config)
    for host in settings.master:
        try:
            offer = read_offer((host, port))
        except (OSError, SentinelError) as error:
            fix = f"start it, set its `interface`, and open ports {port} and {settings.master_port}"
            yield fail(f"no master answers at {host}, port {port}: {explain(error)}", fix)
            continue
        seen = fingerprint(offer.identity)
        earlier = previous_identities(offer.identity, offer.handovers)
        addresses = (str(found[4][0]) for found in socket.getaddrinfo(host, port))
        if not trusted and any(is_local_master(address, port) for address in addresses):
            yield ok(f"{host} is a master on this host, and will be pinned")
        elif not trusted:
            fix = f"run `sentinel key trust-master`, or {_PIN_HINT}"
            yield fail(f"nobody has confirmed that {host}, with the key {seen}, is the master", fix)
        elif trusted not in (seen, *map(fingerprint, earlier)):
            fix = f"find out why; if the master was replaced on purpose, {_PIN_HINT}"
            yield fail(f"{host} is {seen}, and this minion trusts {trusted}", fix)
        else:
            yield ok(f"{host} is the pinned master")


def firewall(config: MinionConfig) -> Iterator[Finding]:
    if obstacle := firewall_obstacle(config.settings):
        yield failure(obstacle.within("cannot block addresses"), "install nftables; run as root")
    else:
        yield ok(f"{'iptables' if uses_iptables(config.settings) else 'nftables'} can be used")


def _check_file(name: str, candidates: Sequence[str]) -> Finding:
    if not (path := next(filter(os.path.lexists, candidates), None)):
        fix = "start the logger that writes it, or set the beacon's `file`"
        return fail(f"{name} finds no {' or '.join(candidates)}", fix)
    if os.access(path, os.R_OK) and not os.path.isdir(path):
        return ok(f"{name} can read {path}")
    return fail(f"{name} cannot read {path}", _ACCESS_HINT)


def _check_log(name: str, definition: definitions.Definition) -> Iterator[Finding]:
    options, settings = definition.options, definition.settings
    kind = str(options.get("beacon_module", name)).lower()
    files = settings.log_patterns() if isinstance(settings, LogSettings) else []
    wants_journal = options.get("journal") or kind == "journald"
    auto_source = isinstance(settings, AuthLog) and not (settings.file or settings.container)
    if wants_journal or (auto_source and "journal" not in options and journal.is_readable()):
        if journal.is_readable():
            yield ok(f"{name} can read the journal")
        else:
            fix = f"start systemd-journald, and {_ACCESS_HINT}"
            yield fail(f"{name} cannot read the journal", fix)
    elif auto_source:
        yield _check_file(name, USUAL_FILES)
    for file in files:
        yield _check_file(name, (*sorted(glob.glob(file)), file))


def logs(config: MinionConfig) -> Iterator[Finding]:
    loaded = definitions.load(config.paths.config, ChangeDetector(), config.paths.state)
    for name, definition in loaded.good.items():
        yield from _check_log(name, definition)


def open_problems(config: MinionConfig) -> Iterator[Finding]:
    if is_running(config.paths):
        with closing(SqliteConnection(store_file(config.paths))) as db:
            found = problems.open_problems(db)
        yield from health_problems([each._replace(origin=config.id).view() for each in found])


def beacons(config: MinionConfig) -> Iterator[Finding]:
    """Show the beacons' health as the daemon stored it. This command may have other rights."""
    if not is_running(config.paths):
        return
    with closing(SqliteConnection(store_file(config.paths))) as db:
        report = health.report(db)
    for name, state in report.items():
        if not state["healthy"]:
            fix = "fix that, or switch the beacon off with `enabled: false`"
            reason, _, hint = state["problem"].partition("\n  hint: ")
            yield fail(f"{name}: {reason}", hint or fix)
    if working := sum(state["healthy"] for state in report.values()):
        yield ok(f"{working} beacon(s) are working")
