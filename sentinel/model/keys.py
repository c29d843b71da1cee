"""The states of a minion's key, and Salt's way of listing them."""

from collections.abc import Iterable
from typing import Literal

from sentinel.model.values import Data

#: The fingerprint of an SSH key, as sshd logs it.
SSH_FINGERPRINT = r"SHA256:[A-Za-z0-9+/]{43}"

#: Seconds between two rotations of one minion's key.
ROTATION_PAUSE = 60

KeyState = Literal["accepted", "unaccepted", "rejected", "denied"]
KeyAct = Literal["accept", "reject", "delete"]
MasterAct = Literal["rotate", "offline"]

GROUPS: dict[KeyState, str] = {
    "accepted": "minions",
    "unaccepted": "minions_pre",
    "rejected": "minions_rejected",
    "denied": "minions_denied",
}

#: The key states that each action applies to by default.
ACTS_ON: dict[KeyAct, tuple[KeyState, ...]] = {
    "accept": ("unaccepted",),
    "reject": ("unaccepted",),
    "delete": tuple(GROUPS),
}


def names_by_group(keys: Iterable[Data]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {group: [] for group in GROUPS.values()}
    for key in keys:
        groups[GROUPS[key["state"]]].append(key["minion"])
    return groups


def fingerprints_by_group(keys: Iterable[Data]) -> dict[str, dict[str, str]]:
    groups: dict[str, dict[str, str]] = {}
    for key in keys:
        groups.setdefault(GROUPS[key["state"]], {})[key["minion"]] = key["fingerprint"]
    return groups


def changed_names(act: KeyAct, keys: list[Data]) -> dict[str, list[str]]:
    """The minions whose keys changed, by the group that each key went to or was deleted from."""
    if act != "delete":
        keys = [{**key, "state": f"{act}ed"} for key in keys]
    return {group: names for group, names in names_by_group(keys).items() if names}
