"""Removes from an image what must differ between its machines, and finds leftover secrets."""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from sentinel.core.secrets.masking import known_secrets
from sentinel.model.values import to_bytes
from sentinel.plugin.host import Host

_REMOVED = (
    *("/etc/sentinel/pki", "/var/lib/sentinel", "/etc/salt/pki", "/etc/salt/minion_id"),
    *("/etc/ssh/ssh_host_*", "/etc/hostname", "/var/lib/dbus/machine-id"),
    *("/var/lib/systemd/random-seed", "/var/lib/systemd/credential.secret"),
    *("/var/lib/urandom/random-seed", "/var/lib/dhcp/*", "/var/lib/cloud/*"),
    *("/root/.*_history", "/home/*/.*_history", "/tmp/*", "/var/tmp/*"),
    *("/var/log/journal/*", "/var/cache/apt/archives/*.deb"),
)
_SETTINGS = ("/etc/sentinel/minion", "/etc/sentinel/minion.d/*.conf")
#: Matches an `id` or `enrol_token` setting, with the indented lines that continue it.
_OWN_SETTING = re.compile(
    rb"(?im)(?:^|(?<=^\xef\xbb\xbf))['\"]?(?:id|enrol_token)['\"]?[ \t]*:.*\n?(?:[ \t]+\S.*\n?)*"
)
_CHUNK_BYTES = 4 << 20
_PRIVATE_KEY = re.compile(
    rb"-----BEGIN [A-Z ]{0,40}PRIVATE KEY[A-Z ]{0,40}-----\s++"
    rb"(?:[\w-]++: .{0,200}+\s++){0,10}+[\w+/]{20}"
    rb"|AGE-SECRET-KEY-1[A-Z\d]{58}"
)
#: Libraries and manuals there carry sample keys.
_PACKAGED = ("/usr/bin/", "/usr/sbin/", "/usr/lib/", "/usr/lib64/", "/usr/libexec/", "/usr/share/")


def _pieces(path: str, overlap: int) -> Iterator[bytes]:
    with open(path, "rb") as file:
        tail = b""
        while chunk := file.read(_CHUNK_BYTES):
            yield tail + chunk
            tail = chunk[-overlap:]


def find_leaks(root: Path, kept: Sequence[str]) -> Iterator[str]:
    """Files with a private key, or with a secret that this process read from a back end."""
    secrets = [to_bytes(spelling) for spelling in known_secrets().spellings()]
    overlap = max([1024, *map(len, secrets)])
    for folder, _, names in os.walk(root):
        for path in (os.path.join(folder, name) for name in sorted(names)):
            inside = path.removeprefix(str(root))
            wants_keys = not inside.startswith(_PACKAGED)
            if not (secrets or wants_keys) or any(fnmatchcase(inside, glob) for glob in kept):
                continue
            for piece in _pieces(path, overlap) if stat.S_ISREG(os.lstat(path).st_mode) else ():
                if any(secret in piece for secret in secrets):
                    yield f"{inside} holds a secret"
                    break
                if wants_keys and _PRIVATE_KEY.search(piece):
                    yield f"{inside} holds a private key"
                    break


def _matching(host: Host, glob: str) -> list[str]:
    found = [""]
    for part in glob.strip("/").split("/"):
        folders = [
            each for each in found if (info := host.stat(f"{each}/")) and info.kind == "directory"
        ]
        found = [
            f"{folder}/{name}"
            for folder in folders
            for name in host.names_in(f"{folder}/")
            if fnmatchcase(name, part)
        ]
    return found


def settings_files(host: Host) -> list[str]:
    return [path for glob in _SETTINGS for path in _matching(host, glob)]


def strip(host: Host) -> Iterator[str]:
    """Remove the keys, ids and histories, and yield what was removed."""
    for path in (path for glob in _REMOVED for path in _matching(host, glob)):
        host.remove(path)
        yield path
    # Empty rather than absent: systemd then makes one at boot, also on a read-only root.
    if host.exists(path := "/etc/machine-id") and host.read(path):
        host.write(path, [])
        yield path
    for path in settings_files(host):
        if (kept := _OWN_SETTING.sub(b"", old := host.read(path))) != old:
            host.write(path, [kept])
            yield f"id and enrol_token in {path}"
