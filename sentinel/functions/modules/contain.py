"""Containment that undoes itself. Each action takes a lease, and returns it."""

from typing import Annotated, Literal

from sentinel.functions.modules.process import Pid, Started
from sentinel.host.containment import logins, quarantine, ssh_keys
from sentinel.host.containment.accounts import AccountLock
from sentinel.host.containment.isolation import IsolationTerms
from sentinel.host.containment.logins import LoginTermination
from sentinel.host.containment.quarantine import Quarantine
from sentinel.host.containment.ssh_keys import KeyRevocation
from sentinel.host.containment.suspension import Suspension, subject_of
from sentinel.host.containment.tree_disconnection import TreeDisconnection
from sentinel.host.containment.tree_freeze import TreeFreeze
from sentinel.host.local import LocalHost
from sentinel.host.pidfd import open_process, open_running
from sentinel.host.system.names import UserName
from sentinel.host.write_observer import WriteObserver
from sentinel.model.errors import Invalid, SentinelError, brief
from sentinel.model.kinds import AbsolutePath, Duration, Kind
from sentinel.model.leases import names_of
from sentinel.model.network import format_network, parse_network
from sentinel.model.values import Data
from sentinel.plugin.containment import ContainmentAction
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


def _running_subject(pid: int, started: float | None) -> str:
    with open_running(pid, started) as process:
        return subject_of(process)


def _subject_before_crash(
    ctx: Context, action: type[ContainmentAction], pid: int, started: float | None
) -> str | None:
    """If the process is gone, return the subject of the lease that this job took before a crash."""
    with open_process(pid, started) as process:
        if not ctx.job.jid or (process and process.states()):
            return None
    for lease in (each for each in ctx.leases.of_kind(action.kind) if each.jid == ctx.job.jid):
        details = ctx.leases.describe(action.kind, lease.subject)
        listed = [member["pid"] for member in details.get("processes", ())]
        # One job may take several leases. A large tree's list does not have every member.
        if pid in listed or details.get("count", 0) > len(listed):
            return lease.subject
    return None


def _contain_and_describe(
    ctx: Context, action: type[ContainmentAction], subject: str, duration: float
) -> Data:
    return ctx.contain(action, subject, duration) | ctx.leases.describe(action.kind, subject)


def _contain_tree(
    ctx: Context, action: type[ContainmentAction], pid: int, started: float | None, duration: float
) -> Data:
    subject = _subject_before_crash(ctx, action, pid, started) or _running_subject(pid, started)
    return _contain_and_describe(ctx, action, subject, duration)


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
    return ctx.contain(Suspension, _running_subject(pid, started), duration)


@function(
    "contains",
    idempotent=True,
    action=TreeFreeze,
    rule_budget=Budget(actions=20, per=600),
    example="contain.freeze_tree 4242 duration=1h",
)
def freeze_tree(
    ctx: Context, pid: Pid, started: Started | None = None, duration: Duration = 600
) -> Data:
    """Stop a process and all its descendants for a time, and return the lease.

    The lease comes with the `count` of processes, the first 200 as `processes`, and the protected
    ones that were `spared`.
    """
    return _contain_tree(ctx, TreeFreeze, pid, started, duration)


@function(
    "contains",
    idempotent=True,
    action=TreeDisconnection,
    rule_budget=Budget(actions=20, per=600),
    example="contain.disconnect_tree 4242 duration=1h",
)
def disconnect_tree(
    ctx: Context, pid: Pid, started: Started | None = None, duration: Duration = 600
) -> Data:
    """Cut a process and all its descendants off from the network for a time, and return the lease.

    The processes keep running. The lease comes with `count`, `processes` and `spared`, as for
    `contain.freeze_tree`, and with the `shared_sockets` that stay open for other processes.
    """
    return _contain_tree(ctx, TreeDisconnection, pid, started, duration)


@function(
    "contains",
    idempotent=True,
    action=LoginTermination,
    rule_budget=Budget(actions=20, per=600),
    example="contain.end_login 4242",
)
def end_login(
    ctx: Context, pid: Pid, started: Started | None = None, duration: Duration = 600
) -> Data:
    """Kill every process of the login that a process belongs to, and return the lease.

    While the lease lasts, any further process of that login is killed too. The lease comes with
    the login's `user`, `address` and `session`, and with `count`, `processes` and `spared`. This
    does not block the address: the playbook `end-login` does both.
    """
    if not (subject := _subject_before_crash(ctx, LoginTermination, pid, started)):
        path = logins.path_to_leader(_running_subject(pid, started))
        # What a protected process has started is not ended with the login, so it names none.
        for each in path:
            ctx.leases.check_allowed(LoginTermination.kind, each)
        subject = path[-1]
    return _contain_and_describe(ctx, LoginTermination, subject, duration)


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
    subject = quarantine.subject_of(path, ctx.host.check_opened) or next(reversed(held), None)
    if not subject:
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
