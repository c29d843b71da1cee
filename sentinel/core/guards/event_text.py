"""Checks arguments that hold an event's text: it may not add a shell word, leave a path or widen a
pattern."""

import re
from collections.abc import Container, Sequence
from typing import Any

from msgspec.structs import replace

from sentinel.core.targeting.escape import literal_pattern
from sentinel.model.errors import Refused, brief
from sentinel.model.jobs import Request
from sentinel.model.kinds import Use, kind_of
from sentinel.model.network import parse_network
from sentinel.model.provenance import EventText, Piece, holds_event_text, pieces_of
from sentinel.model.values import Data, normalise
from sentinel.plugin.functions import Function

#: The widest network that an event may name, by IP version.
_WIDEST_PREFIX = {4: 16, 6: 32}
#: A leading dash would make it an option.
_PLAIN_WORD = re.compile(r"-?[0-9]+|[A-Za-z0-9_@%+:,./][A-Za-z0-9_@%+=:,./-]*")
#: On a router, the word that follows one of these still chooses the command.
_COMMAND_PREFIXES = frozenset(
    ("no", "do", "default", "run", "set", "delete", "activate", "deactivate", "request")
)
#: After any of these, the shell reads quotes by other rules.
_OTHER_QUOTING = re.compile(r"<<|`|\$['{\[]|\(\(|\[\[|(?<![^\s;&|()])#")
_QUOTED_OR_ESCAPED = re.compile(r"""\\.|'[^']*'|"(?:\\.|\$(?!\()|[^"\\$])*\"""", re.DOTALL)


def guard_arguments(function: Function, request: Request) -> tuple[Request, list[str]]:
    """Return the request as it may run, and the names of the arguments that an event supplied."""
    args, kwargs, from_event = list(request.args), dict(request.kwargs), []
    for key, parameter, value in function.pair(request.args, request.kwargs):
        if isinstance(key, EventText) and parameter.kind is not parameter.VAR_KEYWORD:
            raise Refused(
                f"{function.name}: an event may give a value, but not choose the argument {key}",
                hint=f'write `{key}: "{{{{ ... }}}}"` in the rule',
            )
        if not holds_event_text(value):
            continue
        from_event.append(normalise(key) if isinstance(key, str) else parameter.name)
        try:
            safe = _guard_value(value, kind_of(parameter.annotation).use)
        except Refused as error:
            raise error.within(f"{function.name}: {parameter.name}") from None
        if isinstance(key, int):
            args[key] = safe
        else:
            kwargs[key] = safe
    return replace(request, args=args, kwargs=kwargs), from_event


def guard_call(function: Function, args: Sequence[Any], kwargs: Data) -> tuple[list[Any], Data]:
    """Like `guard_arguments`, for a call that a state, a template or another function makes."""
    request, _ = guard_arguments(function, Request("local", function.name, list(args), kwargs))
    return request.args, request.kwargs


def _guard_value(value: Any, use: Use) -> Any:
    if use == "fixed":
        raise Refused("an event may not choose this argument")
    if use == "environment":
        _check_environment(value)
    if isinstance(value, list):
        return [_guard_value(item, use) if holds_event_text(item) else item for item in value]
    if not isinstance(value, EventText):
        return value
    if use == "shell":
        _check_command(value)
    if use == "device":
        guard_device_text(value)
    if use == "path":
        _check_path(value)
    if use == "network":
        _check_network(value)
    return literal_pattern(value) if use == "pattern" else value


def _check_environment(value: Any) -> None:
    for part in value if isinstance(value, list) else [value]:
        if isinstance(part, dict) and holds_event_text(list(part)):
            raise Refused("an event may give a variable's value, but not its name")


def _check_network(text: EventText) -> None:
    network = parse_network(text)
    if network.prefixlen < (shortest := _WIDEST_PREFIX[network.version]):
        raise Refused(f"an event may not name a network wider than /{shortest}, as {network} is")


def _adds_dots(text: EventText, separators: str, sources: Container[str]) -> bool:
    """Whether the event's text adds `..`. Pieces are joined first, as two may each add a dot."""

    def count_dots(included: Container[str]) -> int:
        joined = "".join(piece.text if piece.source in included else "x" for piece in text.pieces)
        return re.split(separators, joined).count("..")

    return count_dots(sources) > count_dots(["operator"])


def _check_command(command: EventText) -> None:
    if "\0" in command:
        raise Refused(f"{brief(command)} holds a NUL, which no command can")
    if _adds_dots(command, r"""[/\s'"=:,]""", ["operator", "event"]):
        raise Refused(f"the event's text would add .. to a path in {brief(command)}")
    before = ""
    for piece in command.pieces:
        if piece.source == "operator":
            before += piece.text
            continue
        if not _PLAIN_WORD.fullmatch(piece.text):
            _require_quoting(piece, before)
        before += "x"


def guard_device_text(text: str) -> None:
    """A router has no quoting, so an event may only fill in a word of the operator's command."""
    line = ""
    for piece in pieces_of(text):
        if piece.source != "operator":
            if not _PLAIN_WORD.fullmatch(piece.text):
                raise Refused(f"the event's text {brief(piece.text)} is not a plain word")
            if _COMMAND_PREFIXES.issuperset(re.findall(r"(?<!\S)(\S+)\s", line.lower())):
                raise Refused(
                    "an event may fill in a word of a command, but not choose the command"
                )
        line = (line + piece.text).rpartition("\n")[2]


def _require_quoting(piece: Piece, before: str) -> None:
    if piece.source != "quoted":
        hint = "write {{ value | quote }}, or pass it in env or stdin"
        raise Refused(f"the event's text {brief(piece.text)} is not a plain word", hint=hint)
    unquoted = _QUOTED_OR_ESCAPED.sub("x", before)
    if re.search(r"""['"\\]|\$\Z""", unquoted) or _OTHER_QUOTING.search(before):
        raise Refused(
            f"the event's text {brief(piece.text)} stands where `quote` cannot protect it",
            hint="take away the quotes round {{ value | quote }}, or pass it in env or stdin",
        )


def _check_path(path: EventText) -> None:
    if _adds_dots(path, "/", ["operator", "event", "quoted"]):
        raise Refused(f"the event's text would add .. to the path {brief(path)}")
    first = path.pieces[0]
    if path.startswith("/") and first.source != "operator" and not first.text:
        raise Refused(f"an empty value from the event would turn the path into {brief(path)}")
