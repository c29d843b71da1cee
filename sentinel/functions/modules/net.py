"""Routers and switches, on a proxy of the type `device`. Results have the shape of Salt's."""

from typing import Annotated

from sentinel.core.secrets.device_output import redact
from sentinel.host.proxies.types.device import device_of
from sentinel.model.errors import Invalid
from sentinel.model.kinds import Kind
from sentinel.model.values import Data
from sentinel.plugin.context import Context
from sentinel.plugin.functions import function
from sentinel.plugin.safety import Safety

DEFAULT_SAFETY = Safety(proxies=("device",))


def _answer(out: object) -> Data:
    return {"out": out, "result": True, "comment": ""}


@function("reads", example="net.facts")
def facts(ctx: Context) -> Data:
    """Ask the device for its vendor, model, version, host name and interfaces."""
    return _answer(device_of(ctx.proxy).grains())


@function("changes", redact_argument=redact, example="net.cli 'show version' 'show ip route'")
def cli(ctx: Context, *commands: Annotated[str, Kind("device command", use="device")]) -> Data:
    """Run commands until one is refused, and return the output of each with secrets hidden."""
    if not commands:
        raise Invalid("net.cli needs a command")
    return _answer(device_of(ctx.proxy).cli(commands))


@function("reads", example="net.config")
def config(ctx: Context) -> Data:
    """Return the running configuration with secrets hidden."""
    return _answer({"running": device_of(ctx.proxy).config()})


@function("changes", idempotent=True, example="net.backup")
def backup(ctx: Context) -> Data:
    """Save the running configuration on the master, and return its diff from the last backup."""
    return device_of(ctx.proxy).back_up()
