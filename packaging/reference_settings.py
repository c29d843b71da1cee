"""Builds docs/reference/settings.md from the settings' structs, and the `#:` comments in them."""

import inspect
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

import msgspec

from sentinel.core.config.settings import MasterSettings, MinionSettings, Region, SharedSettings
from sentinel.master.api.settings import ApiSettings
from sentinel.model.kinds import kind_of, without_none
from sentinel.model.units import format_duration

_ROOT = Path(__file__).parents[1]
_LEAD = (
    "The settings in the files `master` and `minion`. "
    "[Configuration files](../operate/configuration-files.md) says where those are, and how "
    "durations, sizes and credentials are written. `a: b` is the key `b`, indented under `a`."
)
_SECTIONS = {
    "Both daemons": SharedSettings,
    "Master": MasterSettings,
    "Minion": MinionSettings,
}
#: Settings that are checked as plain mappings first, with the prefix and struct of their keys.
_NESTED = {"api": ("api", ApiSettings), "syndics": ("syndics: NAME", Region)}
_COMMENTED_FIELD = re.compile(r"^((?:    #: .*\n)*)    (\w+): ", re.MULTILINE)


def _comments(struct: type) -> dict[str, str]:
    """The comment of each field that the class itself declares."""
    fields = _COMMENTED_FIELD.findall(inspect.getsource(struct))
    return {name: " ".join(comment.replace("#:", "").split()) for comment, name in fields}


def _link(found: re.Match[str]) -> str:
    title = (_ROOT / found[0]).read_text().partition("\n")[0].removeprefix("# ")
    return f"[{title}](../{found[1]})"


def _format_size(size: int) -> str:
    units = (("GiB", 30), ("MiB", 20), ("KiB", 10), ("", 0))
    return next(f"{size >> bits}{unit}" for unit, bits in units if size % (1 << bits) == 0)


def _format_value(value: Any, annotation: Any) -> str:
    if isinstance(value, msgspec.Struct):
        fields = msgspec.structs.fields(value)
        pairs = (f"{f.name}: {_format_value(getattr(value, f.name), f.type)}" for f in fields)
        return f"{{{', '.join(pairs)}}}"
    formatter = {"duration": format_duration, "size": _format_size}.get(kind_of(annotation).name)
    return formatter(value) if formatter else value if isinstance(value, str) else json.dumps(value)


def _default(field: msgspec.structs.FieldInfo) -> str:
    if field.required:
        return "required"
    value = field.default_factory() if field.default is msgspec.NODEFAULT else field.default
    return "none" if value in (None, "", [], {}) else f"`{_format_value(value, field.type)}`"


def _rows(struct: type, prefix: str = "") -> Iterator[str]:
    fields = {field.name: field for field in msgspec.structs.fields(struct)}
    for name, comment in _comments(struct).items():
        if not comment:
            raise SystemExit(f"{struct.__name__}.{name} needs a `#:` comment that describes it")
        meaning, _, stated_default = comment.partition(" Default: ")
        meaning = re.sub(r"docs/([\w/-]+\.md)", _link, meaning)
        inner = without_none(fields[name].type)
        is_struct = not get_args(inner) and issubclass(inner, msgspec.Struct)
        inner_prefix, inner = _NESTED.get(name, (name, inner if is_struct else None))
        has_rows = inner is not None and not prefix
        default = stated_default.rstrip(".") or _default(fields[name])
        yield f"| `{prefix}{name}` | {'' if has_rows and '{' in default else default} | {meaning} |"
        if has_rows:
            yield from _rows(inner, f"{inner_prefix}: ")


def settings_page() -> tuple[str, list[str]]:
    """The page's first paragraph, and its further lines."""
    lines = []
    for title, struct in _SECTIONS.items():
        lines += [f"\n## {title}\n\n| Setting | Default | Meaning |\n|---|---|---|", *_rows(struct)]
    return _LEAD, lines
