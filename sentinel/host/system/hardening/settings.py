"""Reads the effective settings of sudo and of the boot-time sysctl files, includes and all."""

import posixpath
import re
from collections.abc import Iterator

from sentinel.host.system.hardening.system_root import SystemRoot
from sentinel.model.errors import SentinelError

SUDOERS = "/etc/sudoers"
_MAX_DEPTH = 16
#: Of two files with one name, the one in the later folder counts.
_SYSCTL_FOLDERS = ("/lib", "/usr/lib", "/usr/local/lib", "/run", "/etc")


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
