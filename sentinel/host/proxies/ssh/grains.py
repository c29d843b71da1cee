"""Computes an SSH host's grains, as a minion does its own."""

import os
import re
import struct

from sentinel.host.grains import Machine, collect, program_grains
from sentinel.host.interfaces import Interface, interfaces
from sentinel.host.proxies.ssh.host import SshHost
from sentinel.model.errors import SentinelError
from sentinel.model.provenance import map_text
from sentinel.model.values import MAX_GRAINS_BYTES, Data, check_size, on_one_line, to_json

#: With these, a grain could add a mapping, an escape or a comment to YAML, or code to Jinja.
#: The space that replaces one can give meaning to a later one, so they are replaced in this order.
_SYNTAX = (r"""[][{}"'\\!]""", r"(?<!:):++(?=\s)|(?<!:):\Z", r"(?<=\s)#+")


class _RemoteMachine(Machine):
    def __init__(self, host: SshHost) -> None:
        self._host = host

    def head(self, path: str, limit: int) -> bytes:
        return bytes(self._host.ask(bytes, "peek", path, limit)[:limit])

    def exists(self, path: str) -> bool:
        return self._host.exists(path)

    def names_in(self, folder: str) -> list[str]:
        return self._host.names_in(folder)

    def uname(self) -> os.uname_result:
        return os.uname_result(self._host.about.uname)

    def cpu_count(self) -> int | None:
        return self._host.about.cpus

    def interfaces(self) -> list[Interface]:
        return interfaces(self._host.netlink)

    def process(self) -> Data:
        about = self._host.about
        account, group = self._host.account(about.uid), self._host.group(about.gid)
        return {
            "uid": about.uid,
            "gid": about.gid,
            "username": account.name if account else str(about.uid),
            "groupname": group.name if group else str(about.gid),
            **program_grains(about.shell, about.path, about.python, about.version),
        }


def _without_syntax(text: str) -> str:
    for pattern in _SYNTAX:
        text = re.sub(pattern, " ", text)
    return text


def find_grains(host: SshHost, id: str) -> Data:
    try:
        found = collect(id, _RemoteMachine(host))
    except (ValueError, LookupError, struct.error):
        raise SentinelError(f"the grains of {id} cannot be read from its answers") from None
    check_size("the grains", len(to_json(found)), MAX_GRAINS_BYTES)
    # States are rendered on the master, and grains reach them by many ways, such as through pillar.
    return dict(map_text(on_one_line(found), _without_syntax))
