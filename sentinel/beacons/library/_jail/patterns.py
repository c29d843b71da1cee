"""Regular expressions with fail2ban's tags, such as <HOST> and <F-USER>...</F-USER>."""

import re
from collections import Counter
from typing import NamedTuple

from sentinel.core.regexes.regex import InvalidRegex, Regex
from sentinel.model.errors import Invalid, brief, within

_V4 = r"(?:::f{4,6}:)?(?P<address@>\d{1,3}(?:\.\d{1,3}){3})"
_V6 = r"(?P<address@>(?:::|[\da-fA-F]{1,4}:{1,2}){1,7}(?:[\da-fA-F]{1,4}|:))"
_ADDRESS = rf"\[?(?:{_V4}|{_V6})\]?"
# A name is never looked up, but it must fill the place, or a later address in the line would.
_NAME = r"(?P<dns@>[-.^\w]*\w)"
_TAGS = {
    "HOST": f"(?:{_ADDRESS}|{_NAME})",
    "ADDR": _ADDRESS,
    "IP4": _V4,
    "IP6": _V6,
    "DNS": _NAME,
    "ID": r"(?P<id@>\S+)",
    "PORT": r"(?P<port@>\w+)",
    "SKIPLINES": r"\n(?P<skipped@>(?:.*\n)*?)",
}
_TAG = re.compile(r"(?<!\(\?P)<(/?)(F-)?([A-Z][A-Z0-9_-]*)(/?)>")
#: What filters call the address when they write the group out.
_ALIASES = {"host": "address", "ip4": "address", "ip6": "address", "fid": "id"}
_CONTROL = ("address", "dns", "skipped", "content", "nofail", "mlfid", "mlfforget", "mlfgained")
#: Fields that the beacon or the master sets, which a log's text must not replace.
_RESERVED = ("id", "source", "line", "drill")
_FLAGS = re.compile(r"(?<!\\)(\((?:\?:)?)?\(\?([aimsx]+)\)")


def event_field(capture: str) -> str | None:
    """A capture's field name in an event; None for one that only controls the filter."""
    if capture in _CONTROL or capture.startswith("alt_user"):
        return None
    return f"f_{capture}" if capture in _RESERVED else capture


def _with_flags_first(source: str) -> str:
    """Filters were written for older Pythons, which took `(?i)` anywhere in a pattern."""
    global_flags = "".join(found[2] for found in _FLAGS.finditer(source) if not found[1])
    source = _FLAGS.sub(lambda found: f"(?{found[2]}:" if found[1] else "", source)
    return f"(?{global_flags}){source}" if global_flags else source


def compile_expanded(expanded: str, written: str, flags: int = 0) -> Regex:
    """Compile what was made from a filter's text. Errors and timeouts quote what was `written`."""
    try:
        return Regex(_with_flags_first(expanded), flags, name=written)
    except InvalidRegex as error:
        # A position in the expanded text would only mislead.
        raise Invalid(error.message.partition(" at position ")[0]) from None


class Found(NamedTuple):
    fields: dict[str, str]
    #: The parts of the text that matched, without skipped lines.
    spans: list[tuple[int, int]]


class Pattern:
    """One of a filter's regular expressions, with its tags expanded."""

    def __init__(self, source: str, *, multiline: bool = False) -> None:
        name_counts = Counter(re.findall(r"\(\?P<(\w+)>", source))

        def unique(group: re.Match[str]) -> str:
            """Number a repeated tag's group, since group names must be unique."""
            name_counts[name := group[1]] += 1
            return name if name_counts[name] == 1 else f"{name}__{name_counts[name]}"

        def expand(tag: re.Match[str]) -> str:
            closes, is_field, name, is_whole = tag.groups()
            if name in ("CIDR", "SUBNET"):
                raise Invalid(f"{tag[0]} is not supported", hint="use <ADDR>, for one address")
            if is_field and not is_whole:
                group = ")" if closes else f"(?P<{name.lower().replace('-', '_')}@>"
            else:
                is_known = name in _TAGS and (is_field or name not in ("ID", "PORT"))
                group = _TAGS[name] if is_known and not closes else tag[0]
            return re.sub(r"(\w+)@", unique, group)

        with within(brief(source, 60)):
            self.regex = compile_expanded(
                _TAG.sub(expand, source), source, re.M if multiline else 0
            )
        plain = {group: group.partition("__")[0] for group in self.regex.groupindex}
        #: By a group's number, the name of what it captures.
        self._fields = {
            self.regex.groupindex[group]: _ALIASES.get(name, name) for group, name in plain.items()
        }
        self.fields = set(self._fields.values())
        self._other_users = sorted(name for name in self.fields if name.startswith("alt_user"))

    def search(self, text: str) -> Found | None:
        if not (found := self.regex.search(text)):
            return None
        fields: dict[str, str] = {}
        edges = list(found.span())
        for group, name in self._fields.items():
            start, end = found.span(group)
            if start >= 0:
                fields[name] = fields.get(name) or text[start:end]
                edges += (start, end) if name == "skipped" else ()
        for name in self._other_users:
            if name in fields:
                fields["user"] = fields.get("user") or fields[name]
        edges.sort()
        return Found(fields, list(zip(edges[::2], edges[1::2], strict=True)))
