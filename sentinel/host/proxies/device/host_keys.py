"""An SSH client that takes only the keys of one known_hosts file."""

import contextlib
from pathlib import Path
from typing import Any

from sentinel.core.config.yamlfile import read_text


def strict_client(known_hosts: Path) -> Any:
    """Paramiko's own reader fails on a line with a marker, and misreads one after a BOM."""
    import paramiko
    from paramiko.hostkeys import HostKeyEntry, InvalidHostKey

    client = paramiko.SSHClient()
    client.set_missing_host_key_policy(paramiko.RejectPolicy())
    text = read_text(known_hosts) if known_hosts.exists() else ""
    lines = [words for line in text.splitlines() if len(words := line.split()) > 2]
    revoked = {word for words in lines if words[0] == "@revoked" for word in words[3:4]}
    for words in lines:
        if words[0].startswith(("#", "@")) or words[2] in revoked:
            continue
        with contextlib.suppress(InvalidHostKey, paramiko.SSHException, ValueError):
            if entry := HostKeyEntry.from_line(" ".join(words)):
                for name in entry.hostnames:
                    client.get_host_keys().add(name, words[1], entry.key)
    return client
