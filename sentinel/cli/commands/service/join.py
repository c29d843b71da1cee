"""`join-command`: prints the command that makes a host a minion of this master."""

import hashlib
import shlex
import time
from argparse import Namespace
from importlib.resources import files
from pathlib import Path

from sentinel.bus.keys import master_fingerprint
from sentinel.cli.command import Command, duration
from sentinel.cli.output import tell
from sentinel.control.access.invitations import MAX_TTL
from sentinel.core.atomic_write import write_once
from sentinel.core.config.loader import load_master
from sentinel.core.config.settings import MasterConfig
from sentinel.master.downloads import downloads_folder
from sentinel.model.errors import Invalid
from sentinel.model.hostnames import parse_host_name
from sentinel.model.network import is_loopback
from sentinel.model.values import Data

_FORMATS = ("deb", "rpm")
_ANY_ADDRESS = ("0.0.0.0", "::")


def add_options(command: Command) -> None:
    command.option("--address", help="by which hosts reach this master; by default its own")
    command.option(
        "--packages", type=Path, metavar="DIR", help="a folder with the .deb and .rpm to hand out"
    )
    command.option("--ttl", type=duration, default=86400, help="how long the command works (1d)")
    command.option("--hosts", type=int, default=100, help="how many hosts may use it (100)")


def _publish(folder: Path, content: bytes, suffix: str) -> Path:
    """A file is named by its hash, so that it stays as earlier join commands expect it."""
    path = folder / f"{hashlib.sha256(content).hexdigest()}.{suffix}"
    write_once(path, content)
    folder.chmod(0o755)
    path.chmod(0o644)
    path.touch()
    return path


def _newest_packages(folder: Path, source: Path | None) -> dict[str, Path]:
    """Publish those in `source`, and remove the files that no join command can still need."""
    given = find_packages(source) if source else {}
    earlier = {each.suffix[1:]: each for each in sorted(folder.glob("[!.]*"), key=_modified)}
    packages = {
        format: _publish(folder, path.read_bytes(), format)
        for format, path in (earlier | given).items()
        if format in _FORMATS
    }
    for path in folder.glob("*"):
        if _modified(path) < time.time() - MAX_TTL:
            path.unlink()
    return packages


def _modified(path: Path) -> float:
    return path.stat().st_mtime


def find_packages(source: Path) -> dict[str, Path]:
    """By format, the newest package in the folder."""
    found = sorted(source.glob("sentinel-reactor[-_]*"), key=_modified)
    if not (by_format := {e.suffix[1:]: e for e in found if e.suffix[1:] in _FORMATS}):
        raise Invalid(f"{source} has no package of Sentinel", hint="name the folder `dist`")
    return by_format


def _script(config: MasterConfig, address: str, url: str, packages: dict[str, Path]) -> str:
    """bootstrap.sh with this master's options. It has no token, since anyone can fetch it."""
    settings = config.settings
    words = ["--master", address, "--master-finger", master_fingerprint(config.paths.keys)]
    words += ["--ports", f"{settings.publish_port},{settings.ret_port}"]
    words += ["--token-file", "-", "--wait", "60"]
    lines = ["#!/bin/sh", f'set -- {shlex.join(words)} "$@"']
    lines += ["if command -v dpkg >/dev/null; then format=deb; else format=rpm; fi"]
    for format, path in sorted(packages.items()):
        package = shlex.join(["--package", f"{url}/{path.name}", "--sha256", path.stem])
        lines.append(f'[ $format != {format} ] || set -- {package} "$@"')
    bootstrap = files("sentinel.host.proxies.cloud").joinpath("bootstrap.sh").read_text()
    return "\n".join([*lines, bootstrap])


def public_address(config: MasterConfig, given: str | None) -> str:
    interface = config.settings.interface
    if is_loopback(interface):
        hint = "set `interface` in the master file, and restart the master"
        raise Invalid("other hosts cannot reach this master", hint=hint)
    if not given and interface in _ANY_ADDRESS:
        raise Invalid("this master listens on all its addresses", hint="choose one with --address")
    return parse_host_name(given or interface)


def make_join_command(command: Command, args: Namespace, address: str) -> Data:
    config = load_master(command.folder)
    folder = downloads_folder(config.paths)
    packages = _newest_packages(folder, args.packages)
    url = f"http://{f'[{address}]' if ':' in address else address}:{config.settings.download_port}"
    script = _publish(folder, _script(config, address, url, packages).encode(), "sh")
    (invitation,) = command.ask("key.invite", minion="*", ttl=args.ttl, join=args.hosts)
    # The shell's own `echo` keeps the token out of the list of processes.
    steps = (
        f'h={script.stem} f=$(mktemp) u="{url}/$h.sh"',
        '{ curl -fsSg "$u" || wget -qO- "$u"; } >"$f"',
        'echo "$h  $f" | sha256sum -c --quiet',
        f'echo {invitation.pop("token")} | sh "$f"',
    )
    ports = (config.settings.publish_port, config.settings.ret_port, config.settings.download_port)
    tell(
        f"Run this as root on each host. It works for {args.hosts} hosts, until "
        f"{invitation['expires']}, so keep it secret.\nThe hosts must reach {address} on the TCP "
        f"ports {', '.join(map(str, ports))}."
    )
    if missing := [each for each in _FORMATS if each not in packages]:
        tell(f"Hosts that use .{' or .'.join(missing)} packages need Sentinel installed first.")
    return {**invitation, "command": " && ".join(steps)}


def join_command(command: Command) -> int:
    add_options(command)
    args = command.parse()
    address = public_address(load_master(command.folder), args.address)
    joining = make_join_command(command, args, address)
    return command.show(joining, [joining["command"]])
