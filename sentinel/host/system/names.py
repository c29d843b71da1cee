"""Argument types for names. None can be an option, a glob, a path or a second line."""

import re
from typing import Annotated, Any

from sentinel.model.errors import Invalid, brief
from sentinel.model.kinds import Kind, Use, coerce


def matching(noun: str, pattern: str, hint: str, use: Use = "data") -> Kind:
    def parse(value: object) -> str:
        text: str = coerce(value, str)
        if not re.fullmatch(pattern, text, re.ASCII):
            raise Invalid(f"{brief(value)} is not a valid {noun}", hint=hint)
        return text

    return Kind(noun, parse, use)


def listed(item: Any, noun: str) -> Kind:
    """Make a kind that accepts a list, or text with commas."""

    def parse(value: object) -> Any:
        words = [word.strip() for word in value.split(",")] if isinstance(value, str) else value
        return coerce(words if value != "" else [], list[item])

    return Kind(noun, parse)


ONE_LINE = r"[^\x00-\x08\x0a-\x1f\x7f]*"
#: The tools read a name of digits alone as a number.
_ACCOUNT = r"(?!\d+\Z)\w[\w.@-]{0,63}\$?"
_WORD = "use letters, digits and {}, and start with a letter or digit"

UserName = Annotated[str, matching("user name", _ACCOUNT, _WORD.format("_ . @ -"))]
GroupName = Annotated[str, matching("group name", _ACCOUNT, _WORD.format("_ . @ -"))]
UserNames = Annotated[list[str], listed(UserName, "user names")]
GroupNames = Annotated[list[str], listed(GroupName, "group names")]
_SERVICE = r"\w(?:[\w.:@-]|\\x[0-9a-f]{2}){0,254}"
ServiceName = Annotated[str, matching("service name", _SERVICE, _WORD.format("_ . : @ -"))]
#: To apt, a final dash means "remove"; to apt and dnf, .deb and .rpm mean a file.
_PACKAGE = r"[A-Za-z0-9][\w.+-]{0,254}(?<!-)(?<!\.deb)(?<!\.rpm)(?::[a-z0-9]+)?"
PackageName = Annotated[str, matching("package name", _PACKAGE, _WORD.format("_ . + -"))]
RepositoryName = Annotated[
    str, matching("repository name", r"\w[\w.:,/-]{0,254}", _WORD.format("_ . : , / -"))
]
Line = Annotated[str, matching("line of text", ONE_LINE, "take the line breaks out")]
#: For settings that amount to running code as root.
OperatorLine = Annotated[
    str, matching("line of text", ONE_LINE, "take the line breaks out", "fixed")
]


_LABEL = "[a-z0-9](?:[a-z0-9-]*[a-z0-9])?"
_HINT = "use lower-case letters, digits and dashes"

Namespace = Annotated[str, matching("namespace", rf"(?=.{{1,63}}\Z){_LABEL}", _HINT)]
ObjectName = Annotated[
    str,
    matching("Kubernetes name", rf"(?=.{{1,253}}\Z){_LABEL}(?:\.{_LABEL})*", f"{_HINT} or dots"),
]
