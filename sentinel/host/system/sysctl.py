"""Kernel parameters: their values now, and in the files that set them at boot."""

from typing import Annotated, Any

from sentinel.host.system.names import Line, matching
from sentinel.host.system.programs import read_lines
from sentinel.host.system.services import systemd_runs
from sentinel.model.errors import Invalid, SentinelError
from sentinel.model.kinds import Kind, coerce
from sentinel.model.values import to_bytes, to_text
from sentinel.plugin.host import Host
from sentinel.plugin.states import NotYet

_ROOT = "/proc/sys"
#: A dot in an interface's name is written as a slash.
_SWAP_SEPARATORS = str.maketrans("./", "/.")
_HEADER = ["#", "# Kernel sysctl configuration", "#"]


def _parse_value(value: object) -> object:
    if isinstance(value, bool):
        raise Invalid("the kernel does not take true or false", hint="write 1 or 0")
    text = coerce(value, Line)
    return value if isinstance(value, int) else text


Parameter = Annotated[
    str,
    matching("kernel parameter", r"\w+(?:[./][\w:@-]+)+", "write it like vm.swappiness", "fixed"),
]
#: Some parameters name a program for the kernel to run.
Value = Annotated[Any, Kind("a number or text", _parse_value, "fixed")]


def _path(name: str) -> str:
    dotted = "/" not in name.partition(".")[0]
    return f"{_ROOT}/{name.translate(_SWAP_SEPARATORS) if dotted else name}"


def same(one: object, other: object) -> bool:
    return str(one).split() == str(other).split()


def has(host: Host, name: str) -> bool:
    return host.exists(_path(name))


def current(host: Host, name: str) -> str:
    if not has(host, name):
        raise NotYet(f"the kernel has no parameter {name}")
    return to_text(host.read(_path(name))).rstrip("\n")


def assign(host: Host, name: str, value: object) -> None:
    try:
        host.overwrite(_path(name), to_bytes(f"{value}\n"))
    except OSError as error:
        raise SentinelError(f"the kernel refused {name} = {value}: {error.strerror}") from None


def default_file(host: Host) -> str:
    """Return the file that Salt uses, so that a host that it managed gets no second setting."""
    return "/etc/sysctl.d/99-salt.conf" if systemd_runs(host) else "/etc/sysctl.conf"


def edited(host: Host, path: str, name: str, value: object) -> list[str] | None:
    """Return the file's lines with the setting in them, or None if it is there already."""
    old = read_lines(host, path) if host.exists(path) else _HEADER
    settings = [line.partition("=") for line in old]
    if not any(key.strip() == name for key, _, _ in settings):
        return [*old, f"{name} = {value}"]
    new = [
        f"{name} = {value}" if key.strip() == name and not same(text, value) else line
        for line, (key, _, text) in zip(old, settings, strict=True)
    ]
    return None if new == old else new
