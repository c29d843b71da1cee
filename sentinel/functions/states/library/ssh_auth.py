"""Keys that may log in as a user."""

from functools import partial
from typing import Annotated

from sentinel.host.system import authorized_keys
from sentinel.host.system.names import Line, UserName
from sentinel.host.system.programs import read_lines
from sentinel.host.system.sources import Source, fetch
from sentinel.model.errors import Invalid
from sentinel.model.kinds import Kind
from sentinel.plugin.context import Context
from sentinel.plugin.functions import ArgumentGroup
from sentinel.plugin.safety import Safety
from sentinel.plugin.states import Change, Changes, state

DEFAULT_SAFETY = Safety(proxies=("ssh", "image"))


class _KeyArguments(ArgumentGroup):
    enc: authorized_keys.KeyType = "ssh-rsa"
    comment: Line = ""
    source: Source | None = None
    options: list[authorized_keys.KeyOption] | None = None
    config: authorized_keys.KeysFile = authorized_keys.DEFAULT_FILE

    def keys(self, ctx: Context, name: str) -> list[authorized_keys.Key]:
        source, options = self.source, self.options
        if not source:
            return [authorized_keys.described_key(name, self.enc, self.comment, options)]
        if not (keys := authorized_keys.keys_in(read_lines(ctx.host, fetch(ctx, source)))):
            hint = "give it the lines of .pub files"
            raise Invalid(f"{source} holds no SSH public key", hint=hint)
        return [key._replace(options=",".join(options)) if options else key for key in keys]


@state(example="ssh_auth.present laptop user=deploy source=salt://keys/laptop.pub")
def present(
    ctx: Context,
    name: Annotated[str, Kind("text", use="fixed")],
    user: UserName,
    *,
    given: _KeyArguments,
) -> Changes:
    """Authorise a key: `name`, as base64 or as a whole line, or all the keys in `source`.

    A whole line's own type and comment win over `enc` and `comment`. `config` may use %h and %u.
    """
    keys = given.keys(ctx, name)
    file = authorized_keys.keys_file(ctx.host, user, given.config)
    authorized_keys.require_home(ctx.host, user, file)
    old = lines = file.read()
    for key in keys:
        lines, _ = authorized_keys.with_key(lines, key)
    if lines != old:
        outcome = "New" if len(lines) > len(old) else "Updated"
        shown = {name if given.source else keys[0].blob: outcome}
        yield Change(f"authorise the key in {file.path}", shown, partial(file.write, lines))


@state(example="ssh_auth.absent laptop user=deploy source=salt://keys/laptop.pub")
def absent(ctx: Context, name: str, user: UserName, *, given: _KeyArguments) -> Changes:
    """Remove a key, given as for `present`. Its options need not match."""
    keys = given.keys(ctx, name)
    if not ctx.host.account(user):
        yield f"There is no user {user}"
        return
    old = (file := authorized_keys.keys_file(ctx.host, user, given.config)).read()
    if (lines := authorized_keys.without_keys(old, {key.blob for key in keys})) != old:
        shown = {name if given.source else keys[0].blob: "Removed"}
        yield Change(f"remove the key from {file.path}", shown, partial(file.write, lines))
