"""The minion's beacons. A change is kept in a file, and is in force within a second."""

from pathlib import Path
from typing import Annotated, Any

import yaml

from sentinel.beacons import config_editor
from sentinel.model.kinds import Kind, Name
from sentinel.model.values import Data
from sentinel.plugin.context import Context
from sentinel.plugin.functions import function

#: A beacon's options hold paths and patterns, which an event must not choose.
_Options = Annotated[Any, Kind("the beacon's options", use="fixed")]


def _files(ctx: Context) -> tuple[Path, Path]:
    return ctx.minion.config_dir, ctx.minion.state_dir


def _policy_objection(arguments: Data) -> str:
    """A beacon can be pointed at any file, and sends what it reads."""
    return "under a policy, beacons are set up only on the minion"


def _success(name: str, what: str, test: bool) -> Data:
    return {"result": True, "comment": f"Beacon {name} {'would be' if test else 'is'} {what}."}


@function("reads", example="beacons.status")
def status(ctx: Context) -> Data:
    """Show what each beacon follows, the lines it has read and matched, and any problem."""
    return ctx.minion.beacon_health()


@function("reads", example="beacons.list return_yaml=false")
def list_(ctx: Context, return_yaml: bool = True) -> Data | str:
    """Show the beacons that are set up, with their options."""
    beacons = config_editor.listing(*_files(ctx))
    return yaml.safe_dump({"beacons": beacons}) if return_yaml else beacons


@function(
    "changes", policy_objection=_policy_objection, example="beacons.add ssh_auth '{journal: true}'"
)
def add(ctx: Context, name: Name, beacon_data: _Options, test: bool = False) -> Data:
    """Set up a beacon."""
    config_editor.put(*_files(ctx), name, beacon_data, exists=False, test=test)
    return _success(name, "added", test)


@function(
    "changes",
    idempotent=True,
    policy_objection=_policy_objection,
    example="beacons.modify ssh_auth '{file: /var/log/secure}'",
)
def modify(ctx: Context, name: Name, beacon_data: _Options, test: bool = False) -> Data:
    """Replace a beacon's options, wherever it is defined."""
    config_editor.put(*_files(ctx), name, beacon_data, exists=True, test=test)
    return _success(name, "modified", test)


@function("changes", example="beacons.delete ssh_auth")
def delete(ctx: Context, name: Name, test: bool = False) -> Data:
    """Remove a beacon that beacons.add made, or the changes that beacons.modify made."""
    config_editor.delete(*_files(ctx), name, test=test)
    return _success(name, "removed", test)


@function("changes", idempotent=True, example="beacons.enable_beacon ssh_auth")
def enable_beacon(ctx: Context, name: Name, test: bool = False) -> Data:
    """Switch a beacon on, wherever it is defined. It starts at the end of its log."""
    config_editor.switch(*_files(ctx), name, True, test=test)
    return _success(name, "enabled", test)


@function("changes", idempotent=True, example="beacons.disable_beacon ssh_auth")
def disable_beacon(ctx: Context, name: Name, test: bool = False) -> Data:
    """Switch a beacon off, wherever it is defined."""
    config_editor.switch(*_files(ctx), name, False, test=test)
    return _success(name, "disabled", test)
