"""This minion's key, and the fingerprints to compare with `sentinel key -F` on the master."""

from sentinel.plugin.context import Context
from sentinel.plugin.functions import function
from sentinel.plugin.safety import ANY_PROXY


@function("reads", proxies=ANY_PROXY, example="key.finger")
def finger(ctx: Context) -> str:
    """Return the fingerprint of this minion's key; empty until the minion has first run."""
    return ctx.minion.fingerprint()


@function("reads", proxies=ANY_PROXY, example="key.finger_master")
def finger_master(ctx: Context) -> str:
    """Return the fingerprint of the master that this minion trusts; empty if it has met none."""
    return ctx.minion.master_fingerprint()


@function("changes", example="key.rotate")
def rotate(ctx: Context) -> str:
    """Give this minion a new key, signed by its old one. Return the new fingerprint."""
    return ctx.minion.rotate_key()
