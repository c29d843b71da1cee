"""A host's steps in rotating a credential. Each asks the master for the values."""

from contextlib import suppress

from sentinel.functions.modules._credential_kinds import CommandCredential, credential_for
from sentinel.functions.modules.saltutil import JobId
from sentinel.host.system.file_tree import make_private_folder
from sentinel.model.errors import Refused, SentinelError
from sentinel.model.kinds import Name
from sentinel.model.values import to_bytes, to_text
from sentinel.plugin.context import Context
from sentinel.plugin.functions import function
from sentinel.plugin.host import Ownership

_EXAMPLE = "app-db 20260102030405678901"


def _handler(ctx: Context, credential: str, run: str | None) -> CommandCredential:
    return credential_for(ctx, ctx.upstream.rotation(credential, run))


def _record_path(ctx: Context, credential: str, run: str) -> str:
    """Return the path of the undo record. If it is missing, the run has changed nothing here."""
    return f"{ctx.cache_dir}/rotation/{credential}-{run}"


@function("changes", idempotent=True, example=f"rotation.apply {_EXAMPLE}")
def apply(ctx: Context, credential: Name, run: JobId) -> bool:
    """Put the new value in place, after noting how to undo that."""
    handler = _handler(ctx, credential, run)
    if not ctx.host.exists(record := _record_path(ctx, credential, run)):
        make_private_folder(ctx.host, record.rpartition("/")[0])
        ctx.host.write(record, [to_bytes(handler.observe())], Ownership(mode=0o600))
    try:
        handler.apply()
    except SentinelError:
        # A playbook does not undo a step that failed everywhere, and this one may be half done.
        with suppress(SentinelError):
            revert.run(ctx, credential, run)
        raise
    return True


@function("changes", idempotent=True, example=f"rotation.verify {_EXAMPLE}")
def verify(ctx: Context, credential: Name, run: JobId) -> bool:
    """Fail unless the new value works here."""
    _handler(ctx, credential, run).verify()
    return True


@function("changes", idempotent=True, example=f"rotation.revert {_EXAMPLE}")
def revert(ctx: Context, credential: Name, run: JobId) -> bool:
    """Undo `apply`. Return false if there is nothing to undo, or the new value was promoted."""
    if not ctx.host.exists(record := _record_path(ctx, credential, run)):
        return False
    if (handler := _handler(ctx, credential, run)).part["promoted"]:
        return False
    handler.revert(to_text(ctx.host.read(record)))
    ctx.host.remove(record)
    return True


@function("changes", idempotent=True, example=f"rotation.retire {_EXAMPLE}")
def retire(ctx: Context, credential: Name, run: JobId) -> bool:
    """Stop the old value from working, once the new one has been promoted."""
    if not (handler := _handler(ctx, credential, run)).part["promoted"]:
        raise Refused(f"the new value of {credential} has not been promoted")
    handler.retire()
    if ctx.host.exists(record := _record_path(ctx, credential, run)):
        ctx.host.remove(record)
    return True


@function("changes", idempotent=True, example="rotation.revoke deploy-key")
def revoke(ctx: Context, credential: Name) -> bool:
    """Stop the present value from working now, before there is a new one."""
    _handler(ctx, credential, None).revoke()
    return True
