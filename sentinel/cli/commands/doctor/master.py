"""Checks of a master: what it listens on, its store, and its minions' clocks."""

import contextlib
import ipaddress
import shlex
import socket
import time
from collections.abc import Iterator

import psutil

from sentinel.bus.control_socket import ask, socket_path
from sentinel.cli.commands.doctor.findings import Finding, fail, health_problems, ok, warn
from sentinel.cli.commands.doctor.host import SYNCHRONISE, is_running
from sentinel.cli.output import text_if
from sentinel.core.config.settings import MasterConfig
from sentinel.master.api.settings import api_settings

#: In seconds. Skew matters because rules' windows use the time that a minion gives its events.
_SKEW_WARNS, _SKEW_FAILS = 2, 30
_TIMEOUT = 5
_LAG_WARNS = 60


def _addresses(host: str) -> set[str]:
    return {str(found[4][0]) for found in socket.getaddrinfo(host, None)}


def _check_port(config: MasterConfig, setting: str, host: str, port: int) -> Iterator[Finding]:
    where, addresses = f"{setting} {port} on {host}", _addresses(host)
    if not is_running(config.paths):
        family = socket.AF_INET6 if ":" in (address := min(addresses)) else socket.AF_INET
        try:
            socket.create_server((address, port), family=family).close()
            yield ok(f"{where} is free")
        except OSError as error:
            fix = f"see `ss -ltnp sport = :{port}` and `ip address`, or change the setting"
            yield fail(f"{where}: {str(error.strerror).partition(' (')[0]}", fix)
        return
    listening = (each for each in psutil.net_connections("tcp") if each.status == "LISTEN")
    actual = {each.laddr.ip for each in listening if each.laddr and each.laddr.port == port}
    if actual & addresses:
        yield ok(f"{where} is open")
    else:
        fix = "restart the master with `sentinel master`, to apply its settings"
        yield fail(f"{where} is not open" + text_if(actual, f", but on {', '.join(actual)}"), fix)


def sockets(config: MasterConfig) -> Iterator[Finding]:
    settings = config.settings
    try:
        addresses = _addresses(settings.interface)
    except OSError as error:
        yield fail(f"interface {settings.interface}: {error.strerror}", "give an address")
        return
    if any(ipaddress.ip_address(each).is_unspecified for each in addresses):
        fix = "set `interface` to the address that minions use, or limit the ports by firewall"
        yield warn("the master listens on every interface", fix)
    yield from _check_port(config, "publish_port", settings.interface, settings.publish_port)
    yield from _check_port(config, "ret_port", settings.interface, settings.ret_port)
    if settings.api is not None:
        api = api_settings(config)
        yield from _check_port(config, "api", *api.listen)
        is_local = all(ipaddress.ip_address(each).is_loopback for each in _addresses(api.listen[0]))
        if not (is_local or api.metrics_token):
            fix = "set api.metrics_token, or listen on loopback"
            yield warn("other hosts can read the metrics", fix)
    yield from _local_socket(config)


def _local_socket(config: MasterConfig) -> Iterator[Finding]:
    path = socket_path(config.paths)
    with contextlib.suppress(FileNotFoundError):
        if path.parent.stat().st_mode & 0o022:
            fix = f"chmod go-w {shlex.quote(str(path.parent))}"
            yield fail(f"other users can replace {path}", fix)
        elif not path.stat().st_mode & 0o022:
            yield ok(f"only its owner can use {path}")
        elif config.settings.publisher_acl or config.settings.roles:
            yield ok(f"local users can reach {path}; publisher_acl and roles decide what they may")
        else:
            yield warn(f"other users can reach {path}, and none has rights", "restart the master")


def identity(config: MasterConfig) -> Iterator[Finding]:
    if is_running(config.paths):
        (listing,) = ask(config.paths, "key.list")
        yield ok(f"this master is {listing['master']}")


def health(config: MasterConfig) -> Iterator[Finding]:
    if is_running(config.paths):
        yield from health_problems(next(ask(config.paths, "status")).get("problems", []))


def syndics(config: MasterConfig) -> Iterator[Finding]:
    settings = config.settings
    if not ((settings.syndic_master or settings.syndics) and is_running(config.paths)):
        return
    (status,) = ask(config.paths, "status")
    if link := status["central"]:
        behind = f"{link['lag']:,} event(s) and {link['lag_seconds']:,.0f} s behind"
        if not link["connected"]:
            fix = "fix the cause; the region works on alone, and its events wait"
            yield fail(f"the link to the central master is down, {behind}: {link['trouble']}", fix)
        elif link["lag_seconds"] > _LAG_WARNS:
            fix = "narrow syndic_events, or raise this region's quota on the central master"
            yield warn(f"the link to the central master is {behind}", fix)
        else:
            yield ok(f"the central master {link['master']} is connected, {behind}")
    for each in status["regions"]:
        if each["connected"]:
            yield ok(f"the region {each['name']} is connected, with {each['minions']} minion(s)")
        else:
            yield warn(f"the region {each['name']} is away", "run `sentinel doctor` on its master")


def peers(config: MasterConfig) -> Iterator[Finding]:
    masters = next(ask(config.paths, "status"))["masters"] if is_running(config.paths) else []
    for each in masters if masters[1:] else ():
        if each["differs"]:
            fix = "give every master the same configuration and keys, and synchronise their clocks"
            yield warn(
                f"{each['name']} differs from the leader in {', '.join(each['differs'])}", fix
            )
        else:
            yield ok(f"{each['name']} {'is' if each['owner'] else 'agrees with'} the leader")


def skew(offsets: dict[str, float]) -> Iterator[Finding]:
    skewed = {name: lead for name, lead in sorted(offsets.items()) if abs(lead) >= _SKEW_WARNS}
    for name, offset in skewed.items():
        way = "ahead of" if offset > 0 else "behind"
        report = fail if abs(offset) >= _SKEW_FAILS else warn
        yield report(f"{name} is {abs(offset):,.0f} s {way} the master", f"on both, {SYNCHRONISE}")
    if agreeing := len(offsets) - len(skewed):
        yield ok(f"{agreeing} minion(s) are within {_SKEW_WARNS} s of the master")


def clocks(config: MasterConfig) -> Iterator[Finding]:
    if not is_running(config.paths) or not next(ask(config.paths, "status"))["minions"]:
        return
    sent_at, offsets, silent = time.time(), {}, []
    job = {"client": "local", "function": "test.clock", "words": [], "target": "*"}
    next(replies := ask(config.paths, "job.run", **job, timeout=_TIMEOUT))
    for reply in replies:
        if reply["status"] == "ok" and isinstance(clock := reply["return"], int | float):
            # The minion read its clock between request and reply, so a slow link is not counted as
            # skew.
            offsets[reply["minion"]] = clock - min(max(clock, sent_at), time.time())
        else:
            silent.append(reply["minion"])
    yield from skew(offsets)
    if silent:
        names = ", ".join(sorted(silent)[:8])
        fix = "run `sentinel doctor` there; a policy must allow test.clock"
        yield warn(f"{len(silent)} minion(s) did not tell the time: {names}", fix)
