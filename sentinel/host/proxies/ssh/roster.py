"""Reads Salt's flat roster file, which lists the SSH hosts."""

import re
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec

from sentinel.core.config.schema import build, lower_keys
from sentinel.core.config.yamlfile import Map, parse_mapping, read_text
from sentinel.host.system.names import matching
from sentinel.model.errors import Invalid, Place, brief
from sentinel.model.kinds import Credential, Duration, Kind, Port
from sentinel.model.names import parse_name
from sentinel.model.values import Data

MAX_HOPS = 4
_HOST = r"[A-Za-z0-9_:][A-Za-z0-9_.:-]*"
_USER = r"[A-Za-z0-9_][A-Za-z0-9_.@-]*"
_HOP = re.compile(rf"(?:({_USER})@)?(?:\[({_HOST})\]|(\w[\w.-]*))(?::(\d{{1,5}}))?", re.ASCII)
_SALT_ONLY = (
    *("tty", "thin_dir", "cmd_umask", "set_path", "remote_port_forwards", "winrm"),
    *("ssh_pre_flight", "ssh_pre_flight_args", "ssh_pre_hook", "identities_only"),
)
#: A roster cannot change these. They verify the host, and give it no way into the master.
FIXED_OPTIONS = {
    "StrictHostKeyChecking": "yes",
    "NoHostAuthenticationForLocalhost": "no",
    "UpdateHostKeys": "no",
    "VerifyHostKeyDNS": "no",
    "CheckHostIP": "no",
    "ForwardAgent": "no",
    "ForwardX11": "no",
    "ClearAllForwardings": "yes",
    "ControlPath": "none",
    "RequestTTY": "no",
    "LogLevel": "ERROR",
}
_NOT_OPTIONS = {
    name.lower()
    for name in (*FIXED_OPTIONS, "UserKnownHostsFile", "RemoteForward", "LocalForward", "SendEnv")
}


def _parse_option(value: object) -> tuple[str, str]:
    if not (found := re.fullmatch(r"\s*([A-Za-z0-9]+)(?:\s*=\s*|\s+)(\S.*?)\s*", str(value))):
        raise Invalid(f"{brief(value)} is not an option", hint="write it like ProxyJump=bastion")
    if found[1].lower() in _NOT_OPTIONS:
        raise Invalid(
            f"{found[1]} cannot be set",
            hint="host keys are always verified, and nothing is forwarded; "
            "see docs/manage-hosts/ssh-hosts.md",
        )
    name, setting = found[1].lower(), found[2]
    if name == "proxycommand" and setting != "none":
        # Salt's options pass through a shell, which takes these quotes off.
        quoted = re.fullmatch(r"""(["'])((?:(?!\1).)*)\1""", setting)
        # An ssh in that command must not be given this host's password.
        setting = f"env SENTINEL_SSH_HOP=other {quoted[2] if quoted else setting}"
    return name, setting


User = Annotated[str, matching("user", _USER, "give an account's name", "fixed")]


class MinionOptions(msgspec.Struct):
    grains: Data = {}


class Entry(msgspec.Struct, kw_only=True):
    """One host's settings in the roster."""

    host: Annotated[str, matching("host", _HOST, "give a name or an address", "fixed")]
    user: User = "root"
    port: Port = 22
    passwd: Credential | None = None
    priv: str | None = None
    priv_passwd: Credential | None = None
    sudo: bool = False
    sudo_user: User | None = None
    #: The time limit for connecting and logging in.
    timeout: Duration = 30
    ssh_options: list[Annotated[tuple[str, str], Kind("NAME=VALUE", _parse_option)]] = []
    minion_opts: MinionOptions = msgspec.field(default_factory=MinionOptions)

    def __post_init__(self) -> None:
        if self.passwd and self.priv_passwd:
            # The host chooses its own prompts, and could ask for the key's passphrase.
            raise Invalid("give passwd or priv_passwd, not both")
        if {"proxyjump", "proxycommand"} <= dict(self.ssh_options).keys():
            raise Invalid("give ProxyJump or ProxyCommand, not both")


class Target(NamedTuple):
    id: str
    entry: Entry
    #: The jump host that connects to it.
    via: "Target | None"


def _parse_entry(node: object, folder: Path) -> Entry:
    if isinstance(node, Map):
        node = lower_keys(node)
        for key in (key for key in node if key in _SALT_ONLY):
            raise Invalid(f"Salt's {key} is not supported", hint="remove it", at=node.places[key])
    entry = build(Entry, {"host": node} if isinstance(node, str) else node)
    if entry.priv == "agent-forwarding":
        entry.priv = None
    elif entry.priv:
        entry.priv = str(folder / Path(entry.priv).expanduser())
    return entry


def _build_target(id: str, entry: Entry, entries: dict[str, Entry], depth: int = 0) -> Target:
    via = None
    hops = dict(entry.ssh_options).get("proxyjump", "none")
    for hop in hops.split(",") if hops != "none" else ():
        if (depth := depth + 1) > MAX_HOPS:
            raise Invalid(f"ProxyJump leads in a circle, or through more than {MAX_HOPS} hosts")
        if hop in entries:
            jump_host = _build_target(hop, entries[hop], entries, depth)
            via = jump_host._replace(via=via or jump_host.via)
        elif found := _HOP.fullmatch(hop):
            user, host, port = found[1] or entry.user, found[2] or found[3], int(found[4] or 22)
            via = Target("", Entry(host=host, user=user, port=port, priv=entry.priv), via)
        else:
            raise Invalid(f"ProxyJump: {brief(hop)} is neither a roster id nor [USER@]HOST[:PORT]")
    return Target(id, entry, via)


def read_roster(path: Path) -> list[Target]:
    if not path.exists():
        hint = "docs/manage-hosts/ssh-hosts.md shows how to write one"
        raise Invalid(f"there is no roster {path}", hint=hint)
    for number, line in enumerate((text := read_text(path)).splitlines(), 1):
        if re.match(r"\s*\{[%#]|[^#'\"]*\{\{", line):
            raise Invalid("a roster cannot hold Jinja", at=Place(str(path), number))
    nodes, entries, id = parse_mapping(text, str(path)), {}, ""
    try:
        for id, node in nodes.items():
            entries[parse_name(id)] = _parse_entry(node, path.parent)
        targets = []
        for id, entry in entries.items():
            targets.append(_build_target(id, entry, entries))
    except Invalid as error:
        raise error.within(id[:80], nodes.places[id]) from None
    return targets
