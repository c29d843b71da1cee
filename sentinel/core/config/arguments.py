"""Turns command-line words into a function's arguments."""

import re
from collections.abc import Sequence
from typing import Any

from sentinel.core.config.scalars import plain_scalar
from sentinel.core.config.yamlfile import ExpandsTooFar, parse_documents, parse_salt_yaml
from sentinel.model.errors import Invalid
from sentinel.model.kinds import is_text
from sentinel.model.values import Data, normalise
from sentinel.plugin.functions import Function


def split_keyword(word: str) -> tuple[str, str] | None:
    match = re.fullmatch(r"([^\W\d][\w.-]*)=(?!=)(.*)", word, re.DOTALL)
    return (match[1], match[2]) if match else None


def parse_value(word: str) -> Any:
    """Read a word as Salt does: as YAML, but with mappings and lists only in brackets."""
    if word == "None":
        return None
    if word.strip() in ("", "---", "...", "|", "!") or re.search(r"[\t\r\n]", word):
        return word
    if "_" in word and re.fullmatch(r"[0-9_]+", word.strip()):
        return word
    try:
        value = normalise(parse_salt_yaml(word, "argument"))
    except ExpandsTooFar:
        raise
    except (Invalid, ValueError):
        return word
    if isinstance(value, dict | list):
        return value if word.startswith(("{", "[")) else word
    return word if "#" in word and isinstance(value, str | None) else value


def parse_field(word: str) -> Any:
    """Read a value of an event's data. `0777`, `12:30` and IPv6 addresses stay text."""
    if word == "None":
        return None
    if not word.startswith(("[", "{", '"', "'")):
        return normalise(plain_scalar(word)) if word not in ("", "~") else word
    try:
        (value,) = parse_documents(word, "argument")
    except ExpandsTooFar:
        raise
    except (Invalid, ValueError):
        return word
    return normalise(value)


def parse_arguments(function: Function, words: Sequence[str]) -> tuple[list[Any], Data]:
    """Split the words into args and kwargs. A text parameter gets its word exactly as typed."""
    args: list[Any] = []
    kwargs: Data = {}
    for position, word in enumerate(words):
        name, text = split_keyword(word) or ("", word)
        # A first word such as 'LANG=C ls' is the command, not an argument called LANG.
        if name and position == 0 and not function.by_name(name) and " " in word:
            name, text = "", word
        # A script that starts with an assignment is a command too.
        if "\n" in word and name not in function.parameters:
            name, text = "", word
        parameter = function.by_name(name) if name else function.by_position(len(args))
        value = text if parameter and is_text(parameter.annotation) else parse_value(text)
        if name:
            kwargs[name] = value
        else:
            args.append(value)
    return args, kwargs
