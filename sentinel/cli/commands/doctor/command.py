"""`doctor`: runs every check that fits this host."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import get_args

from sentinel.cli.command import Command
from sentinel.cli.commands.check import ConfigCheck
from sentinel.cli.commands.doctor import host, master, minion
from sentinel.cli.commands.doctor.findings import Finding, fail, failure, ok
from sentinel.core.config.loader import load_master, load_minion, settings_files
from sentinel.core.config.setting_kinds import SQLITE
from sentinel.core.config.settings import Role
from sentinel.core.config.yamlfile import read_mapping
from sentinel.model.errors import Invalid, SentinelError, explain
from sentinel.model.values import normalise

Check = tuple[str, Callable[[], Iterable[Finding]]]


def _is_used(folder: Path, role: Role) -> bool:
    paths = (load_master if role == "master" else load_minion)(folder).paths
    return paths.state.is_dir() or any(map(read_mapping, settings_files(folder, role)))


def _check_files(folder: Path) -> Iterator[Finding]:
    found = [*map(failure, ConfigCheck(folder).errors), *host.configuration_files(folder)]
    yield from dict.fromkeys(found) or [ok("settings, rules and keys' permissions are in order")]


def _master_checks(folder: Path) -> Iterator[Check]:
    config = load_master(folder)
    paths, settings = config.paths, config.settings
    allowance = settings.keep_events_size if settings.store == SQLITE else 0
    yield "daemon", lambda: host.daemon(paths, "master")
    yield "health", lambda: master.health(config)
    yield "sockets", lambda: master.sockets(config)
    yield "fingerprint", lambda: master.identity(config)
    yield "masters", lambda: master.peers(config)
    yield "syndic", lambda: master.syndics(config)
    yield "clock", lambda: master.clocks(config)
    yield "store", lambda: host.store_access(paths)
    yield "disk", lambda: host.disk(paths, allowance, "keep_events_size")


def _minion_checks(folder: Path) -> Iterator[Check]:
    config = load_minion(folder)
    yield "daemon", lambda: host.daemon(config.paths, "minion")
    yield "health", lambda: minion.open_problems(config)
    yield "fingerprint", lambda: minion.masters(config)
    yield "store", lambda: host.store_access(config.paths)
    yield "disk", lambda: host.disk(config.paths, config.settings.spool_size, "spool_size")
    yield "inotify", host.inotify
    yield "firewall", lambda: minion.firewall(config)
    yield "logs", lambda: minion.logs(config)
    yield "beacons", lambda: minion.beacons(config)


def _checks(folder: Path, role: Role | None) -> Iterator[Check]:
    yield "files", lambda: _check_files(folder)
    yield "clock", host.clock
    try:
        used = [role] if role else [each for each in get_args(Role) if _is_used(folder, each)]
        for each in used or get_args(Role):
            yield from (_master_checks if each == "master" else _minion_checks)(folder)
    except Invalid:
        pass  # The first check has said why the settings cannot be read.


def _run_check(check: Callable[[], Iterable[Finding]]) -> Iterator[Finding]:
    """Run one check. If it raises, that is a finding, and the other checks still run."""
    try:
        yield from check()
    except SentinelError as error:
        yield failure(error)
    except OSError as error:
        yield fail(explain(error), "run this as the daemon's user")


def doctor(command: Command) -> int:
    command.option(
        "role", nargs="?", choices=get_args(Role), help="by default, whichever this host runs"
    )
    args = command.parse()
    if not (folder := command.folder).is_dir():
        raise Invalid(f"there is no folder {folder}", hint="run `sentinel init`, or pass -c DIR")
    checks = _checks(folder, args.role)
    found = [(name, each) for name, check in checks for each in _run_check(check)]
    # A master and a minion on one host both know that minion's problems.
    found = [pair for n, pair in enumerate(found) if pair[0] != "health" or pair not in found[:n]]
    statuses = [each.status for _, each in found]
    lines = []
    for name, each in found:
        lines.append(f"{each.status:6}{name:13}{each.message}")
        if each.fix:
            lines.append(f"{'':19}fix: {each.fix}")
    lines.append(f"{statuses.count('fail')} failure(s), {statuses.count('warn')} warning(s)")
    command.show(normalise([{"check": name, **each._asdict()} for name, each in found]), lines)
    return int("fail" in statuses)
