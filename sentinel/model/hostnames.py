"""The names that a certificate may carry."""

import re
from ipaddress import ip_address, ip_network
from typing import Annotated

from sentinel.model.errors import Invalid, brief
from sentinel.model.kinds import Kind

_LABEL = r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"


def is_address(name: str) -> bool:
    try:
        ip_address(name)
    except ValueError:
        return False
    return "%" not in name


def _is_domain(name: str) -> bool:
    """A last label of only digits is refused, since the name could be taken for an address."""
    is_shaped = len(name) <= 253 and re.fullmatch(rf"(?:{_LABEL}\.)*{_LABEL}", name)
    return bool(is_shaped) and not name.rpartition(".")[2].isdigit()


def parse_host_name(value: object) -> str:
    if is_address(name := str(value).lower()):
        return str(ip_address(name))
    if not _is_domain(name):
        raise Invalid(f"{brief(value)} is not a DNS name or an IP address")
    return name


def parse_allowed(value: object) -> str:
    if _is_domain((text := str(value).lower()).removeprefix("*.").replace("{id}", "x")):
        return text
    try:
        return str(ip_network(text))
    except ValueError:
        raise Invalid(
            f"{brief(value)} is not a DNS name, an address or a network",
            hint="write it like '{id}.example.com', '*.{id}.example.com' or 192.0.2.0/24",
        ) from None


def allows(allowed: str, minion: str, name: str) -> bool:
    """Whether an allowed name or network covers `name`. `*.` stands for exactly one label."""
    if "/" in allowed:
        return is_address(name) and ip_address(name) in ip_network(allowed)
    # The id keeps its case, or `Web1` could have the names of `web1`.
    if (pattern := allowed.replace("{id}", minion)).startswith("*."):
        return _is_domain(name) and name.partition(".")[2] == pattern[2:]
    return _is_domain(name) and name == pattern


HostName = Annotated[str, Kind("DNS name or IP address", parse_host_name)]
