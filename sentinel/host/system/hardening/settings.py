"""The effective settings of sshd, sudo and the boot-time sysctl files, includes and all."""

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

SUDOERS = "/etc/sudoers"
_MAX_DEPTH = 16
#: Of two files with one name, the one in the later folder counts.
_SYSCTL_FOLDERS = ("/lib", "/usr/lib", "/usr/local/lib", "/run", "/etc")
SSHD_CONFIG = "/etc/ssh/sshd_config"
_SSHD_LINE = re.compile(r"\s*(\w+)(?:\s*=\s*|\s+)(.*?)(?:\s+#.*)?\s*")


class SshdSetting(NamedTuple):
    key: str
    value: str
    file: str
    line: int
    #: Whether it is in a Match block.
    is_conditional: bool


def sshd_settings(
    root: SystemRoot, file: str = SSHD_CONFIG, depth: int = 0, within_match: bool = False
) -> Iterator[SshdSetting]:
    """Yield the settings in the order in which sshd reads them. It uses a key's first value.

    They are read without sshd, since an image may have no host key yet.
    """
    if depth > _MAX_DEPTH:
        raise SentinelError(f"{file} includes itself")
    is_conditional = within_match
    for number, line in enumerate(root.lines(file), 1):
        if not (found := _SSHD_LINE.fullmatch(line)):
            continue
        key, value = found[1].lower(), found[2].replace('"', "")
        if key == "match":
            is_conditional = True
        elif key == "include":
            for pattern in value.split():
                for path in root.matching(posixpath.join("/etc/ssh", pattern)):
                    yield from sshd_settings(root, path, depth + 1, is_conditional)
        else:
            yield SshdSetting(key, value, file, number, is_conditional)


def _validate_sshd(root: SystemRoot, draft: str) -> None:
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


def assign_sshd(root: SystemRoot, key: str, value: str, first: SshdSetting | None) -> None:
    """Set a key. Only the main file is edited, so that `sshd -t` checks the whole result."""
    lines = root.lines(SSHD_CONFIG)
    if first and first.file == SSHD_CONFIG:
        lines[first.line - 1] = f"{key} {value}"
    else:
        lines.insert(0, f"{key} {value}")
    root.replace(SSHD_CONFIG, lines, partial(_validate_sshd, root))
    for name in ("sshd", "ssh") if root.is_live else ():
        if (service := find_service(root.host, name)).active():
            service.control("reload")
            break


def sudoers_lines(
    root: SystemRoot, file: str = SUDOERS, depth: int = 0
) -> Iterator[tuple[str, str]]:
    """Yield each line with its file, without comments, in the order in which sudo reads them."""
    if depth > _MAX_DEPTH:
        raise SentinelError(f"{file} includes itself")
    for line in "\n".join(root.lines(file)).replace("\\\n", " ").split("\n"):
        if found := re.fullmatch(r"\s*[#@]include(dir)?\s+(.*?)\s*", line):
            paths = [posixpath.join(posixpath.dirname(file), found[2].strip('"'))]
            if found[1]:
                every = root.matching(f"{paths[0]}/*")
                paths = [path for path in every if not re.search(r"(\.[^/]*|~)\Z", path)]
            for path in paths:
                yield from sudoers_lines(root, path, depth + 1)
        # Before a digit, # begins a user id and not a comment.
        elif text := re.sub(r"#(?!\d).*", "", line).strip():
            yield file, text


def sudo_default(root: SystemRoot, name: str) -> str | None:
    """Return one of sudo's Defaults for all users. A flag is `yes` or `no`."""
    value = None
    for _, line in sudoers_lines(root):
        for part in line[8:].split(",") if re.match(r"Defaults\s", line) else ():
            if found := re.fullmatch(rf'\s*(!?)\s*{name}\s*(?:=\s*"?(.*?)"?)?\s*', part):
                value = "no" if found[1] else found[2] or "yes"
    return value


def sysctl_at_boot(root: SystemRoot, name: str) -> tuple[str | None, str]:
    """Return a parameter's value at boot, and the file that sets it last."""
    files = {
        posixpath.basename(path): path
        for folder in _SYSCTL_FOLDERS
        for path in root.matching(f"{folder}/sysctl.d/*.conf")
    }
    last: tuple[str | None, str] = (None, "")
    for path in (*(files[each] for each in sorted(files)), "/etc/sysctl.conf"):
        for key, _, value in (line.partition("=") for line in root.lines(path)):
            if key.strip().removeprefix("-").replace("/", ".") == name:
                last = value.strip(), path
    return last
