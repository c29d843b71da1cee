"""Secrets in files that never reach a disk."""

import posixpath
from functools import partial

from sentinel.core.secrets.backend import SecretName
from sentinel.host.system.file_arguments import Mode
from sentinel.host.system.file_tree import differences, find_ownership
from sentinel.host.system.programs import make_folders
from sentinel.host.system.secret_injection import fetch, require_memory
from sentinel.model.kinds import AbsolutePath
from sentinel.model.values import to_bytes
from sentinel.plugin.context import Context
from sentinel.plugin.host import Host, Ownership
from sentinel.plugin.safety import Safety
from sentinel.plugin.states import Change, Changes, state

DEFAULT_SAFETY = Safety(proxies=("ssh", "image"))


def _write(host: Host, path: str, content: bytes, ownership: Ownership) -> None:
    make_folders(host, posixpath.dirname(path), Ownership(mode=0o711))
    host.write(path, [content], ownership)


@state(example="secret.file /run/app/db-password secret=vault:app/db#password user=app")
def file(
    ctx: Context,
    name: AbsolutePath,
    secret: SecretName,
    user: str | None = None,
    group: str | None = None,
    mode: Mode = 0o400,
) -> Changes:
    """Keep a secret in a file on tmpfs. A path on any other file system is refused."""
    host = ctx.host
    require_memory(host, name)
    content, wanted = to_bytes(fetch(ctx, secret)), find_ownership(host, user, group, mode)
    write = partial(_write, host, name, content, wanted)
    if not (found := host.stat(name, follow=False)):
        yield Change(f"create {name}", {"secret": "written"}, write)
    elif found.kind != "file" or host.read(name) != content:
        yield Change(f"update {name}", {"secret": "replaced"}, write)
    elif differences(host, found, wanted):
        yield Change(f"set the owner and mode of {name}", {"access": "corrected"}, write)
