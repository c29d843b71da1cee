"""SSH public keys: those that may log in, and the host's own. Also a roster host's connection."""

from typing import TYPE_CHECKING, Annotated, cast

from sentinel.host.system import authorized_keys
from sentinel.host.system.authorized_keys import (
    DEFAULT_FILE,
    KeyOption,
    KeysFile,
    KeyType,
    keys_file,
)
from sentinel.host.system.names import Line, OperatorLine, UserName, matching
from sentinel.host.system.programs import files_in, read_lines
from sentinel.model.errors import Refused
from sentinel.model.keys import SSH_FINGERPRINT
from sentinel.model.kinds import AbsolutePath, Duration, ShellCommand
from sentinel.model.values import Data
from sentinel.plugin.context import Context
from sentinel.plugin.functions import Exited, function
from sentinel.plugin.host import RemoteHost
from sentinel.plugin.safety import Safety

DEFAULT_SAFETY = Safety(proxies=("ssh", "image"))

if TYPE_CHECKING:
    from sentinel.host.proxies.ssh.client import Client

#: An event may not say which key to trust.
Fingerprint = Annotated[
    str,
    matching("fingerprint", SSH_FINGERPRINT, "give the SHA256:... of `ssh-keygen -lf`", "fixed"),
]


@function("reads", example="ssh.auth_keys deploy")
def auth_keys(ctx: Context, user: UserName, config: KeysFile = DEFAULT_FILE) -> Data:
    """Return the keys that may log in as a user, each with its SHA-256 fingerprint."""
    return {
        key.blob: {
            "enc": key.enc,
            "comment": key.comment,
            "options": key.option_list(),
            "fingerprint": key.fingerprint(),
        }
        for key in authorized_keys.keys_in(keys_file(ctx.host, user, config).read())
    }


@function("changes", idempotent=True, example="ssh.set_auth_key deploy AAAAC3Nz enc=ed25519")
def set_auth_key(
    ctx: Context,
    user: UserName,
    key: OperatorLine,
    enc: KeyType = "ssh-rsa",
    comment: Line = "",
    options: list[KeyOption] | None = None,
    config: KeysFile = DEFAULT_FILE,
) -> str:
    """Let a key log in as a user. Returns "new", "replace" or "no change"."""
    authorized_keys.require_home(ctx.host, user, file := keys_file(ctx.host, user, config))
    old, wanted = file.read(), authorized_keys.described_key(key, enc, comment, options)
    lines, outcome = authorized_keys.with_key(old, wanted)
    if not outcome:
        return "no change"
    file.write(lines)
    return "new" if outcome == "New" else "replace"


@function("changes", idempotent=True, example="ssh.rm_auth_key deploy AAAAC3Nz")
def rm_auth_key(ctx: Context, user: UserName, key: Line, config: KeysFile = DEFAULT_FILE) -> str:
    """Stop a key from logging in as a user. Sessions that are open stay open."""
    old = (file := keys_file(ctx.host, user, config)).read()
    unwanted = authorized_keys.described_key(key, "ssh-rsa", "", None)
    if (lines := authorized_keys.without_keys(old, {unwanted.blob})) == old:
        return "Key not present"
    file.write(lines)
    return "Key removed"


@function("reads", example="ssh.host_keys")
def host_keys(ctx: Context, keydir: AbsolutePath = "/etc/ssh", *, certs: bool = True) -> Data:
    """Return the host's public keys. The private ones are never read."""
    found = {}
    for path in files_in(ctx.host, keydir, ".pub"):
        name = path.rpartition("/")[2]
        if name.startswith("ssh_host_") and (certs or not name.endswith("-cert.pub")):
            kind = name.removeprefix("ssh_host_").replace("_key", "")
            found[kind] = "".join(read_lines(ctx.host, path)[:1]).strip()
    return found


def _client(ctx: Context) -> "Client":
    from sentinel.host.proxies.types.ssh import SshProxy

    if not isinstance(ctx.proxy, SshProxy):
        raise Refused(f"{ctx.id} is not a roster's host")
    return ctx.proxy.client


@function("changes", example="ssh.raw 'uptime -p'")
def raw(ctx: Context, cmd: ShellCommand, timeout: Duration = 3600) -> Exited:
    """Run a command in the login shell of a roster's host. The host needs no Python for this."""
    done = _client(ctx).run(cmd, timeout, cast(RemoteHost, ctx.host).check)
    shown = {"retcode": done.retcode, "stdout": done.stdout, "stderr": done.stderr}
    return Exited(shown, done.retcode)


@function("changes", idempotent=True, example=f"ssh.accept_host_key SHA256:{'A' * 43}")
def accept_host_key(ctx: Context, fingerprint: Fingerprint) -> bool:
    """Trust the key that a roster's host offers, in place of any other, if the fingerprint fits."""
    _client(ctx).accept_key(fingerprint)
    return True
