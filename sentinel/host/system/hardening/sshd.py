"""sshd's settings. They are read without sshd, since an image may have no host key yet."""

import contextlib
import posixpath
import re
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from sentinel.host.system.hardening.system_root import SystemRoot
from sentinel.host.system.programs import make_folders
from sentinel.host.system.services import find_service
from sentinel.model.errors import SentinelError
from sentinel.model.names import new_id
from sentinel.plugin.host import Ownership

CONFIG = "/etc/ssh/sshd_config"
_LINE = re.compile(r"\s*(\w+)(?:\s*=\s*|\s+)(.*?)(?:\s+#.*)?\s*")
_MAX_DEPTH = 16


class Setting(NamedTuple):
    key: str
    value: str
    file: str
    line: int
    #: Whether it is in a Match block.
    is_conditional: bool


def settings(
    root: SystemRoot, file: str = CONFIG, depth: int = 0, within_match: bool = False
) -> Iterator[Setting]:
    """Yield the settings in the order in which sshd reads them. It uses a key's first value."""
    if depth > _MAX_DEPTH:
        raise SentinelError(f"{file} includes itself")
    is_conditional = within_match
    for number, line in enumerate(root.lines(file), 1):
        if not (found := _LINE.fullmatch(line)):
            continue
        key, value = found[1].lower(), found[2].replace('"', "")
        if key == "match":
            is_conditional = True
        elif key == "include":
            for pattern in value.split():
                for path in root.matching(posixpath.join("/etc/ssh", pattern)):
                    yield from settings(root, path, depth + 1, is_conditional)
        else:
            yield Setting(key, value, file, number, is_conditional)


def _validate(root: SystemRoot, draft: str) -> None:
    """Run `sshd -t`. It needs a folder and a host key, so those are made for it if missing."""
    with contextlib.ExitStack() as cleanup:
        if not root.stat("/run/sshd"):
            make_folders(root.host, root.path("/run/sshd"), Ownership(mode=0o755))
            if not root.is_live:
                cleanup.callback(root.host.remove, root.path("/run/sshd"))
        extra = []
        if not root.matching("/etc/ssh/ssh_host_*_key"):
            folder = f"/run/sentinel-{new_id()}"
            root.host.make_directory(root.path(folder), Ownership(mode=0o700))
            cleanup.callback(root.host.remove, root.path(folder))
            root.run("ssh-keygen", "-q", "-t", "ecdsa", "-N", "", "-f", f"{folder}/key")
            extra = ["-h", f"{folder}/key"]
        root.run("sshd", "-t", "-f", draft, *extra)


def assign(root: SystemRoot, key: str, value: str, first: Setting | None) -> None:
    """Set a key. Only the main file is edited, so that `sshd -t` checks the whole result."""
    lines = root.lines(CONFIG)
    if first and first.file == CONFIG:
        lines[first.line - 1] = f"{key} {value}"
    else:
        lines.insert(0, f"{key} {value}")
    root.replace(CONFIG, lines, partial(_validate, root))
    for name in ("sshd", "ssh") if root.is_live else ():
        if (service := find_service(root.host, name)).active():
            service.control("reload")
            break
