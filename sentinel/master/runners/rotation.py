"""The master's steps in rotating a credential. The playbook rotate-credential orders them."""

from contextlib import suppress

from sentinel.control.access import tokens
from sentinel.core.secrets import backends
from sentinel.core.secrets.masking import remember_secret
from sentinel.core.secrets.rotation import Rotation, Staged, public_half
from sentinel.core.store.connection import StoreError
from sentinel.host.local import LocalHost
from sentinel.host.system.commands import run_command
from sentinel.host.system.secret_injection import in_files
from sentinel.master.runners._context import RunnerContext
from sentinel.master.runners.jobs import JobId
from sentinel.model.errors import NoAnswer, Refused, SentinelError
from sentinel.model.kinds import Name
from sentinel.model.values import Data
from sentinel.orchestrate import runs
from sentinel.plugin.functions import function

_EXAMPLE = "app-db 20260102030405678901"
_BY = "rotation"


@function("reads", example="rotation.plan app-db")
def plan(ctx: RunnerContext, credential: Name) -> Data:
    """Return a credential's kind, and its hosts: all, the canaries and the rest."""
    definition = Rotation(ctx.config, credential).definition
    hosts = sorted(filter(definition.is_used_on, ctx.fleet.accepted()))
    canary = list(filter(definition.is_canary, hosts)) if definition.canary else hosts[:1]
    if definition.hosts and not canary:
        raise NoAnswer(f"no accepted minion can be the canary of {credential}")
    rest = [minion for minion in hosts if minion not in canary]
    return {"kind": definition.kind, "hosts": hosts, "canary": canary, "rest": rest}


def _new_value(ctx: RunnerContext, rotation: Rotation) -> str:
    if (definition := rotation.definition).kind != "token":
        return rotation.new_value()
    ctx.submitter.authorizer.require_role(role := str(definition.role).lower())
    with ctx.db.transaction() as tx:
        return tokens.create(tx, rotation.name, (role,), definition.ttl, by=_BY)[1]


def _revoke_tokens(ctx: RunnerContext, name: str, *, sparing: str | None = None) -> int:
    with ctx.db.transaction() as tx:
        spared = sparing and tokens.verify(tx, sparing)
        revoked = [t for t in tokens.live(tx) if t.kind == "api" and t.name == name and t != spared]
        for token in revoked:
            tokens.revoke(tx, token.id, by=_BY)
    return len(revoked)


def _drop_token(ctx: RunnerContext, value: str) -> None:
    if token := tokens.verify(ctx.db, value):
        with ctx.db.transaction() as tx, suppress(NoAnswer):
            tokens.revoke(tx, token.id, by=_BY)


@function("changes", idempotent=True, example=f"rotation.stage {_EXAMPLE}")
def stage(ctx: RunnerContext, credential: Name, run: JobId) -> bool:
    """Make a new value, and keep it in the back end, where no reader is given it yet."""
    rotation, made = Rotation(ctx.config, credential), None
    try:
        with rotation.editing() as entry:
            if (earlier := entry.staged) and earlier.run == run:
                return True
            if earlier and earlier.phase != "abandoned" and earlier.run in runs.open_ids(ctx.db):
                raise Refused(f"the run {earlier.run} is rotating {credential} already")
            if rotation.definition.kind == "ssh_key" and entry.current:
                public_half(entry.current)
            made = remember_secret(_new_value(ctx, rotation))
            entry.staged = Staged(run, entry.current, made)
    except SentinelError:
        _drop_token(ctx, made or "")
        raise
    return True


@function("changes", idempotent=True, example=f"rotation.probe {_EXAMPLE} [web1]")
def probe(ctx: RunnerContext, credential: Name, run: JobId, minions: list[Name]) -> bool:
    """Check that the back end gives the new value back, and run `probe` for each host."""
    rotation, host = Rotation(ctx.config, credential), LocalHost()
    definition, new = rotation.definition, rotation.staged_by(run, rotation.read()).new
    if definition.kind == "token" and not tokens.verify(ctx.db, new):
        raise SentinelError("the new token is not accepted")
    if not definition.probe:
        return True
    with in_files(host, {"SECRET_FILE": new}, None) as paths:
        for minion in filter(definition.is_used_on, minions):
            env = {"SECRET": new, "MINION": minion, **paths}
            done = run_command(
                host, definition.probe, env=env, timeout=definition.timeout, merge=True
            )
            if done.retcode:
                raise SentinelError(f"probe exited with {done.retcode} for {minion}: {done.stdout}")
    return True


@function("changes", idempotent=True, example=f"rotation.promote {_EXAMPLE}")
def promote(ctx: RunnerContext, credential: Name, run: JobId) -> bool:
    """Make the new value the one that readers get. From here on nothing is rolled back."""
    rotation = Rotation(ctx.config, credential)
    with rotation.editing() as entry:
        staged = rotation.staged_by(run, entry)
        if entry.current not in (staged.old, staged.new):
            raise SentinelError(f"someone else has changed {rotation.definition.secret} meanwhile")
        entry.current, staged.phase = staged.new, "promoted"
    # It is done, so it must not fail now. Without the notice, caches still run out.
    with suppress(StoreError), ctx.db.transaction() as tx:
        tx.notify(backends.TOPIC)
    return True


@function("changes", idempotent=True, example=f"rotation.end {_EXAMPLE}")
def end(ctx: RunnerContext, credential: Name, run: JobId) -> bool:
    """After promotion: revoke older tokens, and forget the old value."""
    rotation = Rotation(ctx.config, credential)
    with rotation.editing() as entry:
        if entry.staged and rotation.staged_by(run, entry).phase == "promoted":
            if rotation.definition.kind == "token":
                _revoke_tokens(ctx, credential, sparing=entry.staged.new)
            entry.staged = None
    return True


@function("changes", idempotent=True, example=f"rotation.discard {_EXAMPLE}")
def discard(ctx: RunnerContext, credential: Name, run: JobId) -> bool:
    """Give up a new value. It stays in the back end, in case a host could not be put back."""
    with Rotation(ctx.config, credential).editing() as entry:
        if not (staged := entry.staged) or (staged.run, staged.phase) != (run, "staged"):
            return False
        _drop_token(ctx, staged.new)
        staged.phase = "abandoned"
    return True


@function("changes", idempotent=True, example="rotation.revoke ci")
def revoke(ctx: RunnerContext, credential: Name) -> int:
    """Revoke a credential's API tokens, and return how many. It needs no back end."""
    is_token = Rotation(ctx.config, credential).definition.kind == "token"
    return _revoke_tokens(ctx, credential) if is_token else 0
