"""The arguments that file functions and file states have in common."""

import re
from typing import Annotated, Any, Literal, cast

from sentinel.core.regexes import regex
from sentinel.model.errors import Invalid, Refused, brief, suggest
from sentinel.model.kinds import Kind, coerce
from sentinel.model.provenance import HostText, holds_event_text, pieces_of
from sentinel.model.values import Data

_FLAGS = {name.lower(): flag for name, flag in re.RegexFlag.__members__.items()}
#: A regular expression that can match only one text, such as what `regex_escape` gives.
_ESCAPED = re.compile(r"(?:\w|\\\W|[!\"%',/:;<=>@`])*")


def _parse_mode(value: object) -> int:
    if not re.fullmatch(r"(0o)?0*[0-7]{1,4}", text := str(value)):
        raise Invalid(f"{brief(value)} is not a file mode", hint="give octal digits, as in '0644'")
    return int(text, 8)


def _parse_mode_or_keep(value: object) -> int | str:
    return "keep" if str(value).lower() == "keep" else _parse_mode(value)


def _parse_lines(value: Any) -> list[str]:
    return [_parse_text(item) for item in (value if isinstance(value, list) else [value])]


def _parse_text(value: Any) -> str:
    """Return a value as text. YAML's `yes` becomes True, as in Salt."""
    text: str = str(value) if isinstance(value, bool) else coerce(value, str)
    return text


def _parse_mapping(value: Any) -> Data:
    if not isinstance(value, dict):
        raise Invalid(f"expected a mapping, got {brief(value)}")
    return value


def _parse_suffix(value: Any) -> str:
    if "/" in (suffix := _parse_text(value or "")) or value is True:
        raise Invalid(f"{brief(value)} cannot end a file's name", hint="use one such as .bak")
    return suffix


def _parse_backup(value: Any) -> bool:
    if value and value != "minion":
        raise Invalid(f"{brief(value)} is not supported", hint="use `minion`, or leave it out")
    return bool(value)


def _parse_template(value: Any) -> bool:
    if value and value != "jinja":
        raise Invalid(f"the template language {brief(value)} is not supported", hint="use jinja")
    return bool(value)


def _parse_off(value: Any) -> bool:
    if coerce(value, bool):
        raise Invalid("only false is supported")
    return False


def _parse_flags(value: Any) -> int:
    flags = 0
    for name in coerce(value, list[str]):
        if not name.isdigit() and name.lower() not in _FLAGS:
            raise Invalid(f"there is no flag {brief(name)}", hint=suggest(name.lower(), _FLAGS))
        flags |= int(name) if name.isdigit() else _FLAGS[name.lower()]
    return flags


def _parse_sources(value: Any) -> list[tuple[str, str | None]]:
    """Return each URL, with its hash if it was given as `{url: hash}`."""
    sources: list[tuple[str, str | None]] = []
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, dict):
            # The guards do not look at a mapping's keys.
            if holds_event_text(list(item)):
                raise Refused("an event's text cannot be in `url: hash`", hint="use source_hash")
            sources += coerce(item, dict[str, str]).items()
        else:
            sources.append((coerce(item, str), None))
    return sources


def with_event_text_escaped(pattern: str, *, replacement: bool = False) -> str:
    """Escape an event's text in a regular expression or a replacement, so that it is literal."""

    def escape(text: str) -> str:
        if replacement:
            return text.replace("\\", "\\\\")
        return text if _ESCAPED.fullmatch(text) else re.escape(text)

    # An SSH host's pattern would run on the master, where it could take any time.
    is_from_host = isinstance(pattern, HostText) and not replacement
    pieces = cast(HostText, pattern).pieces if is_from_host else pieces_of(pattern)
    return "".join(text if source == "operator" else escape(text) for text, source in pieces)


def _event_parts(text: str) -> list[str]:
    return [piece.text for piece in pieces_of(text) if piece.source != "operator"]


def _parse_regex(value: Any) -> str:
    if not all(map(_ESCAPED.fullmatch, _event_parts(pattern := _parse_text(value)))):
        hint = "pass it through `| regex_escape`"
        raise Refused(f"the event's text would be a pattern in {brief(pattern)}", hint=hint)
    return pattern


def _parse_replacement(value: Any) -> str:
    if "\\" in "".join(_event_parts(replacement := _parse_text(value))):
        raise Refused(f"the event's text would be an escape in {brief(replacement)}")
    return replacement


def check_template_url(url: str) -> str:
    first = pieces_of(url)[0]
    is_served = first.source == "operator" and first.text.startswith("salt://")
    if holds_event_text(url) and not is_served:
        raise Refused("an event may choose a template only below a salt:// path")
    return url


def compile_regex(pattern: str, flags: int = 0) -> regex.Regex:
    try:
        return regex.cached_regex(with_event_text_escaped(pattern), flags)
    except regex.InvalidRegex as error:
        raise Invalid(f"{brief(pattern)} is not a regular expression: {error.cause}") from None


def octal(mode: int) -> str:
    return f"{mode:04o}"


Mode = Annotated[int, Kind("octal mode", _parse_mode)]
ModeOrKeep = Annotated[int | Literal["keep"], Kind("octal mode, or keep", _parse_mode_or_keep)]
Text = Annotated[str, Kind("text", _parse_text)]
Lines = Annotated[list[str], Kind("text, or a list of lines", _parse_lines)]
Variables = Annotated[Data, Kind("a mapping", _parse_mapping)]
Suffix = Annotated[str, Kind("file name ending, or false", _parse_suffix)]
Backup = Annotated[bool, Kind("minion", _parse_backup)]
Template = Annotated[bool, Kind("jinja", _parse_template)]
#: An option of Salt's that files often spell out, but that cannot be turned on here.
Off = Annotated[bool, Kind("false", _parse_off)]
Flags = Annotated[int, Kind("regular expression flags", _parse_flags)]
#: These two are for functions. A job's arguments reach its minion as plain text, so an event's part
#: cannot be escaped there as it is in a state. The master refuses text that would need it.
Regex = Annotated[str, Kind("regular expression", _parse_regex)]
Replacement = Annotated[str, Kind("text", _parse_replacement)]
TemplateUrl = Annotated[
    str, Kind("URL or absolute path", lambda value: check_template_url(coerce(value, str)), "path")
]
AnyPath = Annotated[str, Kind("path", use="path")]
Url = Annotated[str, Kind("URL or absolute path", use="path")]
Sources = Annotated[
    list[tuple[str, str | None]], Kind("URL or path, or a list of them", _parse_sources, "path")
]
