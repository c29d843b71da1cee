"""Wheel functions: keys, from a rule, a playbook or `sentinel run`."""

from sentinel.bus import key_rotation
from sentinel.bus import keys as bus_keys
from sentinel.control.access import invitations
from sentinel.core.config.setting_kinds import Fingerprint
from sentinel.master.runners._context import RunnerContext
from sentinel.model.errors import NoAnswer, brief
from sentinel.model.keys import (
    KeyAct,
    KeyState,
    changed_names,
    fingerprints_by_group,
    names_by_group,
)
from sentinel.model.kinds import Duration, Name, Pattern
from sentinel.model.values import Data
from sentinel.plugin.functions import function


def _user(ctx: RunnerContext) -> str:
    return f"job:{ctx.job.jid}"


def _change(ctx: RunnerContext, act: KeyAct, match: str, also: dict[KeyState, bool]) -> Data:
    keys = ctx.keyring.candidates(act, match, [state for state, wanted in also.items() if wanted])
    ctx.keyring.change(act, keys, _user(ctx), ctx.job.cause)
    return changed_names(act, [key.view() for key in keys])


@function("changes", example="key.accept web1")
def accept(
    ctx: RunnerContext, match: Pattern, include_rejected: bool = False, include_denied: bool = False
) -> Data:
    """Accept the unaccepted keys whose ids match. Note that any host can choose any id."""
    return _change(ctx, "accept", match, {"rejected": include_rejected, "denied": include_denied})


@function("changes", example="key.reject web1")
def reject(
    ctx: RunnerContext, match: Pattern, include_accepted: bool = False, include_denied: bool = False
) -> Data:
    """Reject the unaccepted keys whose ids match."""
    return _change(ctx, "reject", match, {"accepted": include_accepted, "denied": include_denied})


@function("changes", example="key.delete web1")
def delete(ctx: RunnerContext, match: Pattern) -> Data:
    """Delete the keys whose ids match."""
    return _change(ctx, "delete", match, {})


@function("reads", example="key.list_all")
def list_all(ctx: RunnerContext) -> Data:
    """List the ids of all keys, by state."""
    return names_by_group(key.view() for key in ctx.keyring.matching())


@function("changes", example="key.revoke web1")
def revoke(ctx: RunnerContext, match: Pattern) -> Data:
    """Reject the keys whose ids match, accepted ones too, and cut their connections."""
    if not ctx.keyring.matching(match):
        message = f"no key matches {brief(match)}, so nothing was revoked"
        raise NoAnswer(message, hint="`sentinel key -L` lists the minions")
    return _change(ctx, "reject", match, {"accepted": True})


@function("reads", example="key.name_match 'web*'")
def name_match(ctx: RunnerContext, match: Pattern) -> Data:
    """List the ids that match, by state."""
    groups = names_by_group(key.view() for key in ctx.keyring.matching(match))
    return {group: names for group, names in groups.items() if names}


@function("reads", example="key.finger 'web*'")
def finger(ctx: RunnerContext, match: Pattern = "*") -> Data:
    """Give the fingerprints of the keys whose ids match, by state."""
    return fingerprints_by_group(key.view() for key in ctx.keyring.matching(match))


@function("changes", example="key.token web1 ttl=10m")
def token(ctx: RunnerContext, minion: Name, ttl: Duration = 900) -> Data:
    """Make a token with which this id can enrol once. The event log has it masked."""
    own = bus_keys.master_fingerprint(ctx.config.paths.keys)
    return invitations.new_token(ctx.db, minion, ttl, _user(ctx), ctx.job.cause, master_finger=own)


@function("changes", example=f"key.expect web1 {'ab' * 32}")
def expect(
    ctx: RunnerContext, minion: Name, fingerprint: Fingerprint, ttl: Duration = 3600
) -> Data:
    """Accept the key with this fingerprint when it next asks to enrol under this id."""
    return invitations.expect(ctx.db, minion, fingerprint, ttl, _user(ctx), ctx.job.cause)


@function("changes", example="key.withdraw 0123456789ab")
def withdraw(ctx: RunnerContext, invitation: str) -> Data:
    """Withdraw a token or an expected fingerprint that has not been used."""
    return invitations.withdraw(ctx.db, invitation, _user(ctx), ctx.job.cause)


@function("changes", example="key.rotate_master")
def rotate_master(ctx: RunnerContext) -> str:
    """Give the master new keys, which minions follow, and restart it. Return the fingerprint."""
    plan = key_rotation.plan_rotation(ctx.config.paths.keys)
    ctx.keyring.announce("rotate", plan.fingerprint, _user(ctx), ctx.job.cause)
    plan.apply()
    return plan.fingerprint
