"""Says in words what changed in passwd, shadow, group and gshadow. It does no I/O."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from sentinel.model.values import to_bytes, to_text

Severity = Literal["low", "medium", "high", "critical"]

#: The files that are parsed, each with its number of fields.
DATABASES = {"passwd": 7, "shadow": 9, "group": 4, "gshadow": 4}
#: Account tools write these together with the databases.
COMPANIONS = ("subuid", "subgid", *(f"{name}-" for name in (*DATABASES, "subuid", "subgid")))
#: A member of one of these groups can become root, or read password hashes.
_ADMIN_GROUPS = frozenset(
    ("root", "sudo", "wheel", "admin", "shadow", "disk", "docker", "lxd", "incus-admin", "libvirt")
)
_NO_LOGIN_SHELLS = ("nologin", "false", "sync")
_FIRST_USER_UID = 1000
_NO_HASH = re.compile(r"[!*]*|x|!*<hash [0-9a-f]{8}>")
_DIGEST = re.compile(r"<hash [0-9a-f]{8}>")
_CRYPT_HASH = re.compile(r"\$\w+\$[^:\s]+")


class AlertItem(NamedTuple):
    """One change, in words, for an alert."""

    text: str
    severity: Severity
    #: The account or group that it is about.
    subject: str = ""
    #: "add" if it adds the subject; "set up" if tools such as adduser do this right afterwards.
    step: Literal["add", "set up"] | None = None


def is_account_file(path: str) -> bool:
    folder, name = os.path.split(path)
    return os.path.basename(folder) == "etc" and (name in DATABASES or name in COMPANIONS)


def holds_hashes(path: str) -> bool:
    return is_account_file(path) and os.path.basename(path).rstrip("-") in DATABASES


def _digest(secret: str) -> str:
    return f"<hash {hashlib.sha256(to_bytes(secret)).hexdigest()[:8]}>"


def _redact_line(line: str, is_shadow: bool) -> str:
    fields = line.split(":")
    if len(fields) > 1 and not _NO_HASH.fullmatch(fields[1]):
        password = fields[1].lstrip("!")
        fields[1] = fields[1].removesuffix(password) + _digest(password)
    if is_shadow:
        # In a damaged line, a hash can be in any field.
        for index, field in enumerate(fields):
            is_name = index == 0 and len(fields) > 1
            if not (is_name or _NO_HASH.fullmatch(field) or re.fullmatch(r"-?\d+", field)):
                fields[index] = _digest(field)
    return _CRYPT_HASH.sub(lambda found: _digest(found[0]), ":".join(fields))


def redact(path: str, content: bytes) -> bytes:
    """Replace each password hash with a short digest, which only shows that the hash changed."""
    is_shadow = os.path.basename(path).startswith("shadow")
    lines = (_redact_line(line, is_shadow) for line in to_text(content).split("\n"))
    return to_bytes("\n".join(lines))


def without_digests(text: str) -> str:
    return _DIGEST.sub("<hidden>", text)


class _Database:
    """The entries of one file by name. As in the C library, the first entry of a name counts."""

    def __init__(self, text: str, width: int) -> None:
        self.entries: dict[str, list[str]] = {}
        self.other_lines: set[str] = set()
        for line in filter(None, text.split("\n")):
            fields = line.split(":")
            is_entry = len(fields) == width and re.fullmatch(r"[^\s#+-]\S*", fields[0])
            if is_entry and fields[0] not in self.entries:
                self.entries[fields[0]] = fields
            else:
                self.other_lines.add(line)


def _parse_id(text: str) -> int | None:
    # An id has 32 bits, and some C libraries ignore the higher ones.
    return int(text) % (1 << 32) if re.fullmatch(r"\s*[+-]?\d{1,30}", text) else None


class _Account(NamedTuple):
    uid: int | None
    gid: int | None
    comment: str
    home: str
    shell: str
    password: str
    #: The fields of shadow after the date of the last password change.
    ageing: tuple[str, ...]

    @property
    def has_password(self) -> bool:
        return self.password.startswith("<")

    @property
    def has_shell(self) -> bool:
        return os.path.basename(self.shell) not in _NO_LOGIN_SHELLS

    @property
    def is_system(self) -> bool:
        return self.uid is not None and (0 < self.uid < _FIRST_USER_UID or self.uid == 65534)


class Accounts:
    """One version of a host's accounts, from the redacted text of each file that is watched."""

    def __init__(self, texts: Mapping[str, str]) -> None:
        self.files = {name: _Database(texts.get(name, ""), n) for name, n in DATABASES.items()}
        passwd, shadow = self.files["passwd"].entries, self.files["shadow"].entries
        self.users: dict[str, _Account] = {}
        for name in passwd if "passwd" in texts else shadow:
            _, password, uid, gid, comment, home, shell = passwd.get(name, ["", "x", *[""] * 5])
            if password == "x" and name in shadow:
                password = shadow[name][1]
            ageing = tuple(shadow.get(name, ())[3:])
            self.users[name] = _Account(
                _parse_id(uid), _parse_id(gid), comment, home, shell, password, ageing
            )
        self.gids = {name: _parse_id(e[2]) for name, e in self.files["group"].entries.items()}
        self.memberships = {
            (member.strip(), group)
            for file in ("group", "gshadow")
            for group, entry in self.files[file].entries.items()
            for member in entry[3].split(",")
            if member.strip()
        }
        self.admin_gids = {0, *(gid for name, gid in self.gids.items() if name in _ADMIN_GROUPS)}

    def is_admin_group(self, name: str) -> bool:
        return name in _ADMIN_GROUPS or self.gids.get(name, -1) in self.admin_gids

    def sharing_uid(self, name: str) -> str | None:
        uid = self.users[name].uid
        others = (other for other, user in self.users.items() if user.uid == uid and other != name)
        return next(others, None) if uid is not None else None


def _describe_new_account(name: str, new: Accounts) -> AlertItem:
    user, text = new.users[name], f"account {name} added"
    if user.uid == 0:
        return AlertItem(f"{text} with uid 0", "critical", name, "add")
    if other := new.sharing_uid(name):
        return AlertItem(f"{text} with the uid of {other}", "high", name, "add")
    if not user.password:
        return AlertItem(f"{text} with an empty password", "high", name, "add")
    if user.gid in new.admin_gids and (user.has_shell or user.has_password):
        return AlertItem(f"{text} with the privileged group id {user.gid}", "high", name, "add")
    if user.is_system and not user.has_password:
        return AlertItem(f"system {text}", "low", name, "add")
    return AlertItem(text, "medium", name, "add")


def _password_change(name: str, old: _Account, new: _Account) -> AlertItem:
    if not new.password:
        return AlertItem(f"password of {name} removed: none is needed to log in", "high", name)
    if not new.has_password:
        return AlertItem(f"password of {name} locked", "low", name)
    if old.password.lstrip("!") == new.password:
        return AlertItem(f"password of {name} unlocked", "medium", name)
    if old.has_password:
        return AlertItem(f"password of {name} changed", "medium" if new.uid == 0 else "low", name)
    if new.is_system or new.uid == 0:
        return AlertItem(f"password set for system account {name}", "high", name)
    return AlertItem(f"password of {name} set", "low", name, "set up")


def _account_changes(name: str, before: Accounts, after: Accounts) -> Iterator[AlertItem]:
    old, new = before.users[name], after.users[name]
    if old.uid != new.uid:
        severity: Severity = "high" if after.sharing_uid(name) else "medium"
        text = f"uid of {name} changed to {new.uid}"
        yield AlertItem(text, "critical" if new.uid == 0 else severity, name)
    if old.gid != new.gid:
        severity = "high" if new.gid in after.admin_gids else "low"
        yield AlertItem(f"primary group of {name} changed to {new.gid}", severity, name)
    if old.password != new.password:
        yield _password_change(name, old, new)
    if old.shell != new.shell:
        severity = "low"
        if new.has_shell and not old.has_shell:
            severity = "high" if new.is_system else "medium"
        yield AlertItem(f"shell of {name} changed to {new.shell or '/bin/sh'}", severity, name)
    if old.home != new.home:
        severity = "high" if new.uid == 0 else "low"
        yield AlertItem(f"home of {name} changed to {new.home}", severity, name)
    if old.comment != new.comment:
        yield AlertItem(f"comment of {name} changed", "low", name, "set up")
    if old.ageing != new.ageing:
        yield AlertItem(f"expiry settings of {name} changed", "low", name, "set up")


def _group_changes(old: Accounts, new: Accounts) -> Iterator[AlertItem]:
    added, removed = new.users.keys() - old.users, old.users.keys() - new.users
    for group, gid in new.gids.items():
        if group not in old.gids and group not in added:
            yield AlertItem(f"group {group} added", "low", group, "add")
        elif group in old.gids and gid != old.gids[group]:
            is_admin = gid in old.admin_gids or group in _ADMIN_GROUPS
            severity: Severity = "high" if is_admin else "low"
            yield AlertItem(f"id of group {group} changed to {gid}", severity, group)
    for group in sorted(old.gids.keys() - new.gids - removed):
        yield AlertItem(f"group {group} removed", "low", group)
    for user, group in sorted(new.memberships - old.memberships):
        severity = "high" if new.is_admin_group(group) else "low"
        yield AlertItem(f"{user} added to group {group}", severity, user, "set up")
    for user, group in sorted(old.memberships - new.memberships):
        if user not in removed:
            yield AlertItem(f"{user} removed from group {group}", "low", user)
    # A group's password, or a place among its administrators, lets a user join it.
    for file, fields in (("group", slice(1, 2)), ("gshadow", slice(1, 3))):
        for group, entry in new.files[file].entries.items():
            if entry[fields] != old.files[file].entries.get(group, entry)[fields]:
                severity = "high" if new.is_admin_group(group) else "low"
                text = f"password or administrators of group {group} changed"
                yield AlertItem(text, severity, group)


def compare(old: Accounts, new: Accounts) -> Iterator[AlertItem]:
    for name, user in new.users.items():
        if name not in old.users:
            yield _describe_new_account(name, new)
        elif user != old.users[name]:
            yield from _account_changes(name, old, new)
    for name in sorted(old.users.keys() - new.users):
        yield AlertItem(f"account {name} removed", "high" if name == "root" else "low", name)
    yield from _group_changes(old, new)
    for name, file in new.files.items():
        # The C library accepts some lines that are not parsed here.
        if any(line[0] != "#" for line in file.other_lines - old.files[name].other_lines):
            yield AlertItem(f"a malformed or duplicate entry added to {name}", "high")
