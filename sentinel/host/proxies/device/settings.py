"""A device's entry under `proxies`."""

from typing import Annotated, Literal

import msgspec

from sentinel.model.errors import Invalid
from sentinel.model.kinds import AbsolutePath, Credential, Duration, Kind, Port
from sentinel.model.units import parse_duration


def _parse_timer(value: object) -> float:
    if not 60 <= (seconds := parse_duration(value)) <= 7200:
        raise Invalid("a device's timer runs for 1m to 2h")
    return seconds


Timer = Annotated[float, Kind("duration, 1m to 2h", _parse_timer)]


class Settings(msgspec.Struct, kw_only=True):
    os: Literal["ios", "nxos", "junos", "eos", "frr"]
    host: str
    port: Port = 22
    username: str
    password: Credential | None = None
    private_key: Credential | None = None
    enable_password: Credential | None = None
    known_hosts: AbsolutePath | None = None
    timeout: Duration = 30
    revert_in: Timer = 300
    save: bool = True
    check_every: Duration = 60
