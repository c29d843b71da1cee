"""Removes from an image what must differ between the machines that start from it."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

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
#: With the indented lines that continue it.
_OWN_SETTING = re.compile(
    rb"(?im)(?:^|(?<=^\xef\xbb\xbf))['\"]?(?:id|enrol_token)['\"]?[ \t]*:.*\n?(?:[ \t]+\S.*\n?)*"
)


def _matching(host: Host, glob: str) -> list[str]:
    found = [""]
    for part in glob.strip("/").split("/"):
        folders = [
            each for each in found if (it := host.stat(f"{each}/")) and it.kind == "directory"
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
