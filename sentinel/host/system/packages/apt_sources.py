"""The one-line entries of sources.list(5), and the keys that sign them."""

import base64
import re
from typing import NamedTuple

from sentinel.host.system.programs import files_in, read_lines
from sentinel.model.errors import Invalid, brief
from sentinel.model.values import Data
from sentinel.plugin.host import Host

MAIN_LIST = "/etc/apt/sources.list"
_FOLDER = "/etc/apt/sources.list.d"
_ENTRY = re.compile(
    r"\s*(?P<off>#+\s*)?(?P<type>deb|deb-src)\s+(?:\[(?P<options>[^]]*)\]\s*)?"
    r"(?P<uri>[\w+-]+:\S+)\s+(?P<dist>[^\s#]+)(?P<comps>[^#]*)(?:#.*)?"
)


class Entry(NamedTuple):
    """One repository line of apt."""

    type: str
    uri: str
    dist: str
    comps: list[str]
    options: dict[str, str]
    disabled: bool

    def same_source(self, other: "Entry | None") -> bool:
        """Whether apt would fetch some index for both."""
        return (
            other is not None
            and (self.type, self.dist) == (other.type, other.dist)
            and self.uri.rstrip("/") == other.uri.rstrip("/")
            and (self.comps == other.comps or not set(self.comps).isdisjoint(other.comps))
        )

    def line(self) -> str:
        options = " ".join(f"{key}={value}" for key, value in self.options.items())
        mark = "#" if self.disabled else ""
        words = [mark, self.type, options and f"[{options}]", self.uri, self.dist]
        return " ".join(filter(None, [*words, *self.comps]))

    def view(self, file: str) -> Data:
        architectures = list(filter(None, self.options.get("arch", "").split(",")))
        return {
            **{key: getattr(self, key) for key in ("type", "uri", "dist", "comps", "disabled")},
            "file": file,
            "line": self.line(),
            "architectures": architectures,
            "signedby": self.options.get("signed-by", ""),
        }


def parse_entry(line: str) -> Entry | None:
    if not (found := _ENTRY.fullmatch(line)):
        return None
    options = dict(re.findall(r"([^\s=]+)=(\S*)", found["options"] or ""))
    comps = found["comps"].split()
    return Entry(found["type"], found["uri"], found["dist"], comps, options, bool(found["off"]))


def require_entry(line: str) -> Entry:
    if not (entry := parse_entry(line)):
        hint = "write it like `deb https://example.org/debian stable main`"
        raise Invalid(f"{brief(line)} is not a line for sources.list", hint=hint)
    return entry


def list_files(host: Host) -> dict[str, list[str]]:
    return {path: read_lines(host, path) for path in (MAIN_LIST, *files_in(host, _FOLDER, ".list"))}


def _stanza_entries(text: str) -> list[Entry]:
    """Return the entries that one paragraph of a .sources file stands for."""
    fields = {key.lower(): value.split() for key, value in re.findall(r"(?m)^([\w-]+):(.*)", text)}
    spelled = {"arch": fields.get("architectures"), "signed-by": fields.get("signed-by")}
    options = {key: ",".join(values) for key, values in spelled.items() if values}
    components, disabled = fields.get("components", []), fields.get("enabled") == ["no"]
    return [
        Entry(kind, uri, dist, components, options, disabled)
        for kind in fields.get("types", [])
        for uri in fields.get("uris", [])
        for dist in fields.get("suites", [])
    ]


def deb822_entries(host: Host) -> list[tuple[str, Entry]]:
    return [
        (path, entry)
        for path in files_in(host, _FOLDER, ".sources")
        for stanza in "\n".join(read_lines(host, path)).split("\n\n")
        for entry in _stanza_entries(stanza)
    ]


def repositories(host: Host) -> Data:
    files = list_files(host).items()
    listed = [(path, parse_entry(line)) for path, lines in files for line in lines]
    found: Data = {}
    for path, entry in (*listed, *deb822_entries(host)):
        if entry:
            found.setdefault(entry.uri, []).append(entry.view(path))
    return found


def keyring(key: bytes, path: str) -> bytes:
    """Return the key in the form that apt expects at that path: text for .asc, otherwise binary."""
    block = rb"(?s)-----BEGIN PGP PUBLIC KEY BLOCK-----.*?\n\s*\n([A-Za-z0-9+/\s]+(?:(?<!\n)=+)?)"
    if bodies := re.findall(block, key):
        return key if path.endswith(".asc") else b"".join(map(base64.b64decode, bodies))
    # Every OpenPGP packet starts with its top bit set.
    if key[:1] < b"\x80":
        raise Invalid("the key is not an OpenPGP public key")
    if path.endswith(".asc"):
        raise Invalid(f"apt cannot read a binary key from {path}", hint="end the name in .gpg")
    return key
