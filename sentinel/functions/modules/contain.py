"""Containment that undoes itself. Each action takes a lease, and returns it."""

from typing import Annotated, Literal

from sentinel.functions.modules.process import Pid, Started
from sentinel.host.containment import quarantine, ssh_keys
from sentinel.host.containment.accounts import AccountLock
from sentinel.host.containment.isolation import IsolationTerms
from sentinel.host.containment.quarantine import Quarantine
from sentinel.host.containment.ssh_keys import KeyRevocation
from sentinel.host.containment.suspension import Suspension, subject_of
from sentinel.host.local import LocalHost
from sentinel.host.pidfd import open_process
from sentinel.host.system.names import UserName
from sentinel.host.write_observer import WriteObserver
from sentinel.model.errors import Invalid, SentinelError, brief
from sentinel.model.kinds import AbsolutePath, Duration, Kind
from sentinel.model.leases import names_of
from sentinel.model.network import format_network, parse_network
from sentinel.model.values import Data
from sentinel.plugin.context import Context, LeaseTerms
from sentinel.plugin.functions import function
from sentinel.plugin.safety import Budget

_MAX_ALLOWED = 64
_EXAMPLE_KEY = "SHA256:47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU"


def _parse_networks(value: object) -> list[str]:
    # YAML cannot read `[::/0]`, so from a command line that list arrives as text.
    items = value if isinstance(value, list) else str(value).strip("[] ").replace(",", " ").split()
    if len(items) > _MAX_ALLOWED:
        raise Invalid(f"there are more than {_MAX_ALLOWED}", hint="join them into wider networks")
    return [format_network(parse_network(item)) for item in items]


#: An event may name any width here: at worst, this one lease cuts nothing.
Networks = Annotated[list[str], Kind("addresses or networks", _parse_networks)]
Key = Annotated[str, Kind("public key or fingerprint", ssh_keys.parse_fingerprint)]


@function(
    "contains",
    idempotent=True,
    rule_budget=Budget(minions="10%", at_least=2),
    fleet_budget=Budget(minions="50%", at_least=5),
    example="contain.isolate duration=30m direction=out",
)
def isolate(
    ctx: Context,
    duration: Duration = 600,
    *,
    direction: Literal["both", "out"] = "both",
    allow: Networks | None = None,
) -> Data:
    """Cut this host and its containers off from the network for a time, and return the lease.

    The masters, protected addresses, name servers and `allow` stay in reach. With `out`, others
    can still connect to the host. If a master that answered no longer does, it is undone at once.
    """
    subject = IsolationTerms(direction, [parse_network(item) for item in allow or ()]).subject()
    return ctx.leases.hold("isolation", subject, LeaseTerms(duration), ctx.job).view(ctx.id)


@function(
    "contains", idempotent=True, action=AccountLock, example="contain.lock_user deploy duration=1h"
)
def lock_user(ctx: Context, name: UserName, duration: Duration = 600) -> Data:
    """Refuse a user's password and keys for a time, end their open logins, and return the lease."""
    return ctx.contain(AccountLock, name, duration)


@function(
    "contains",
    idempotent=True,
    action=Suspension,
    rule_budget=Budget(actions=50, per=600),
    example="contain.suspend_process 4242 duration=1h",
)
def suspend_process(
    ctx: Context, pid: Pid, started: Started | None = None, duration: Duration = 600
) -> Data:
    """Stop a process for a time, and return the lease.

    With `started`, a later process with that pid is left alone.
    """
    with open_process(pid, started) as process:
        if not (process and process.states()):
            which = f"{pid}" if started is None else f"{pid} that started at {started}"
            raise SentinelError(f"there is no process {which}", hint="it may have exited")
        subject = subject_of(process)
    return ctx.contain(Suspension, subject, duration)


@function(
    "contains",
    idempotent=True,
    action=Quarantine,
    changes_paths=("path",),
    example="contain.quarantine_file /tmp/miner duration=1d",
)
def quarantine_file(ctx: Context, path: AbsolutePath, duration: Duration = 600) -> Data:
    """Move a file for a time to where only root can reach it, and return the lease."""
    name = quarantine.name_of(path)
    held = [
        lease.subject
        for lease in ctx.leases.of_kind("file")
        if name in names_of(lease.id, lease.kind, lease.subject)
    ]
    if not (subject := quarantine.subject_of(path) or next(reversed(held), None)):
        raise SentinelError(f"there is no file {brief(path)}", hint="it may have been removed")
    return ctx.contain(Quarantine, subject, duration)


@function(
    "contains",
    idempotent=True,
    action=KeyRevocation,
    example=f"contain.revoke_key {_EXAMPLE_KEY} duration=1d",
)
def revoke_key(ctx: Context, key: Key, duration: Duration = 600) -> Data:
    """Comment an SSH key out of every user's authorized_keys for a time, and return the lease.

    The lease comes with the `files` that had the key, and any that were `unreadable`.
    `contain.remove_key` makes it permanent.
    """
    return ctx.contain(KeyRevocation, key, duration) | ssh_keys.report(key)


@function("changes", idempotent=True, example=f"contain.remove_key {_EXAMPLE_KEY}")
def remove_key(ctx: Context, key: Key) -> Data:
    """Remove an SSH key from every user's authorized_keys permanently, even if it is revoked."""
    ctx.leases.check_allowed("key", key)
    observer = ctx.host.open_observer() if isinstance(ctx.host, LocalHost) else WriteObserver()
    with ctx.leases.exclusively("key"):
        return ssh_keys.remove(key, observer)
