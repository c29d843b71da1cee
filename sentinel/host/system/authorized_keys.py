"""The authorized_keys files of sshd(8)."""

import base64
import posixpath
import re
from collections.abc import Container, Iterable
from typing import Annotated, NamedTuple

from sentinel.host.system.names import ONE_LINE, matching
from sentinel.host.system.user_files import UserFile
from sentinel.model.errors import Invalid, brief
from sentinel.plugin.host import Host
from sentinel.plugin.states import NotYet

DEFAULT_FILE = ".ssh/authorized_keys"

_TYPE = r"(?:ssh|ecdsa|sk)-[\w.@-]+"
_BLOB = r"[A-Za-z0-9+/]+=*"
_OPTION = r'[\w-]+(?:="(?:\\"|\\(?!")|[^"\\\x00-\x1f])*")?'
_OPTIONS = rf"{_OPTION}(?:,{_OPTION})*"
#: This accepts more than Sentinel writes, so that no line that sshd might accept is overlooked.
_LINE = re.compile(
    rf'\s*(?:((?!#)(?:"(?:\\"|\\(?!")|[^"\\])*"|[^\s"])+)\s+)??'
    rf"((?:rsa-sha2|webauthn)-[\w.@-]+|{_TYPE})\s+({_BLOB})(?:\s++((?:.*\S)?))?\s*+",
    re.ASCII,
)
_SHORT_TYPES = {
    "rsa": "ssh-rsa",
    "dsa": "ssh-dss",
    "dss": "ssh-dss",
    "ed25519": "ssh-ed25519",
    "ecdsa": "ecdsa-sha2-nistp521",
}

KeyType = Annotated[
    str, matching("key type", "|".join([_TYPE, *_SHORT_TYPES]), "write it like ssh-ed25519")
]
KeyOption = Annotated[
    str, matching("key option", _OPTIONS, 'write it like no-pty or from="192.0.2.1"', "fixed")
]
KeysFile = Annotated[
    str, matching("path", r"[^\x00-\x1f]+", f"the usual is {DEFAULT_FILE}", "path")
]


class Key(NamedTuple):
    """One line of an authorized_keys file."""

    options: str
    enc: str
    blob: str
    comment: str

    def line(self) -> str:
        return " ".join(filter(None, self))

    def option_list(self) -> list[str]:
        return re.findall(_OPTION, self.options)

    def fingerprint(self) -> str:
        import hashlib

        return hashlib.sha256(base64.b64decode(f"{self.blob}==")).digest().hex(":")


def parse_key(line: str) -> Key | None:
    found = _LINE.fullmatch(line)
    return Key(*found.groups("")) if found and len(found[3].rstrip("=")) % 4 != 1 else None


def keys_in(lines: Iterable[str]) -> list[Key]:
    return [key for key in map(parse_key, lines) if key]


def described_key(text: str, enc: str, comment: str, options: list[str] | None) -> Key:
    """Parse a whole line, or a key's base64 and comment. What `text` says overrides the rest."""
    text = text.strip()
    key = parse_key(text) or parse_key(f"{_SHORT_TYPES.get(enc, enc)} {text}")
    if not key or not re.fullmatch(ONE_LINE, text):
        raise Invalid(f"{brief(text)} is not an SSH public key", hint="give a line of a .pub file")
    joined = key.options or ",".join(options or ())
    return key._replace(options=joined, comment=key.comment or comment)


def keys_file(host: Host, user: str, config: str) -> UserFile:
    if not (account := host.account(user)):
        raise NotYet(f"there is no user {user}")
    tokens = {"%h": account.home, "%u": user, "%U": str(account.uid), "%%": "%"}
    if unknown := set(re.findall("%.?", config)) - tokens.keys():
        raise Invalid(f"config has the unknown token {min(unknown)}", hint="use %h, %u, %U or %%")
    path = posixpath.join(account.home, re.sub("%.", lambda token: tokens[token[0]], config))
    return UserFile(host, account, path)


def require_home(host: Host, user: str, file: UserFile) -> None:
    account = host.account(user)
    if account and file.path.startswith(f"{account.home}/") and not host.exists(account.home):
        raise NotYet(f"{account.home}, the home of {user}, does not exist")


def with_key(lines: list[str], key: Key) -> tuple[list[str], str | None]:
    """Return the lines with the key in them, and "New" or "Updated" if that changed them."""
    hits = [old if (old := parse_key(line)) and old.blob == key.blob else None for line in lines]
    if not any(hits):
        return [*lines, key.line()], "New"
    pairs = zip(hits, lines, strict=True)
    new = [key.line() if old and old != key else line for old, line in pairs]
    return new, "Updated" if new != lines else None


def without_keys(lines: list[str], blobs: Container[str]) -> list[str]:
    return [line for line in lines if not (key := parse_key(line)) or key.blob not in blobs]
