"""Keys that may log in as a user."""

from functools import partial
from typing import Annotated

from sentinel.host.system.authorized_keys import (
    DEFAULT_FILE,
    Key,
    KeyOption,
    KeysFile,
    KeyType,
    described_key,
    keys_file,
    parse_key,
    require_home,
    with_key,
    without_keys,
)
from sentinel.host.system.names import Line, UserName
from sentinel.host.system.programs import read_lines
from sentinel.host.system.sources import Source, fetch
from sentinel.model.errors import Invalid
from sentinel.model.kinds import Kind
from sentinel.plugin.context import Context
from sentinel.plugin.safety import Safety
from sentinel.plugin.states import Change, Changes, state

DEFAULT_SAFETY = Safety(proxies=("ssh", "image"))


def _keys_in(ctx: Context, source: str, options: list[str] | None) -> list[Key]:
    if not (keys := list(filter(None, map(parse_key, read_lines(ctx.host, fetch(ctx, source)))))):
        raise Invalid(f"{source} holds no SSH public key", hint="give it the lines of .pub files")
    return [key._replace(options=",".join(options)) if options else key for key in keys]


@state(example="ssh_auth.present laptop user=deploy source=salt://keys/laptop.pub")
def present(
    ctx: Context,
    name: Annotated[str, Kind("text", use="fixed")],
    user: UserName,
    enc: KeyType = "ssh-rsa",
    comment: Line = "",
    source: Source | None = None,
    options: list[KeyOption] | None = None,
    config: KeysFile = DEFAULT_FILE,
) -> Changes:
    """Have a key authorised: `name`, as base64 or as a whole line, or all the keys in `source`.

    A whole line's own type and comment win over `enc` and `comment`. `config` may use %h and %u.
    """
    keys = (
        _keys_in(ctx, source, options) if source else [described_key(name, enc, comment, options)]
    )
    require_home(ctx.host, user, file := keys_file(ctx.host, user, config))
    old = lines = file.read()
    for key in keys:
        lines, _ = with_key(lines, key)
    if lines != old:
        shown = {name if source else keys[0].blob: "New" if len(lines) > len(old) else "Updated"}
        yield Change(f"authorise the key in {file.path}", shown, partial(file.write, lines))


@state(example="ssh_auth.absent laptop user=deploy source=salt://keys/laptop.pub")
def absent(
    ctx: Context,
    name: str,
    user: UserName,
    enc: KeyType = "ssh-rsa",
    comment: Line = "",
    source: Source | None = None,
    options: list[KeyOption] | None = None,
    config: KeysFile = DEFAULT_FILE,
) -> Changes:
    """Have a key not authorised. It is described as for `present`; its options do not count."""
    keys = (
        _keys_in(ctx, source, options) if source else [described_key(name, enc, comment, options)]
    )
    if not ctx.host.account(user):
        yield f"There is no user {user}"
        return
    old = (file := keys_file(ctx.host, user, config)).read()
    if (lines := without_keys(old, {key.blob for key in keys})) != old:
        shown = {name if source else keys[0].blob: "Removed"}
        yield Change(f"remove the key from {file.path}", shown, partial(file.write, lines))
