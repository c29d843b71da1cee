"""Masks secrets that no back end supplied: by their form, their key or a function's declaration."""

import re
from collections.abc import Sequence
from typing import Any

from sentinel.core.secrets.masking import MASK
from sentinel.model.values import Data
from sentinel.plugin.registry import declarations_of, safety_of

_WORDS = (
    r"pass(?:word|wd|phrase)|secret|token|api[_-]?key|private[_-]key|credentials?|authorization"
)
_SECRET_KEY = re.compile(rf"(?i)(?:.*[_.-])?(?:{_WORDS}|secret[_-]?(?:access[_-]?)?key)|pillar")
_IN_TEXT = re.compile(
    r"-----BEGIN [A-Z ]{0,40}PRIVATE KEY.*?(?:END [A-Z ]{0,40}PRIVATE KEY[A-Z ]{0,40}-----|\Z)"
    r"|(://[^\s/:@]{0,200}:)[^\s/@]{1,500}(?=@)"
    rf"""|((?i:(?:{_WORDS})["']?=|--(?:{_WORDS}) |Bearer ))(?:"[^"]*"|'[^']*'|[^\s&;]+)"""
    r"|\$(?:[156y]|2[aby])\$[\w./$=]{20,}"
    r"|enrol_[0-9a-f]{48}\w*|snt_[0-9a-f]{12}_[\w-]{43}",
    re.DOTALL,
)
#: All that the patterns above can find holds one of these, in lower case.
_SECRET_MARKERS = (
    *('password"', "password=", "password'", "password\\", "--password", "passwd", "passphrase"),
    *("secret", "token", "key", "credential", "authorization", "pillar"),
    *("bearer ", "://", "$", "enrol_", "snt_"),
)
_FUNCTION_NAME = re.compile(r"\w+\.\w")
_CONTENT_KEYS = frozenset(("stdin", "contents", "content", "repl", "dataset"))
#: In the master's own events these name a secret, and do not hold one.
_NAMING_KEYS = frozenset(("credential",))


def may_hold_secret(text: str) -> bool:
    return any(map(text.lower().__contains__, _SECRET_MARKERS))


def mask_by_pattern(
    value: Any, hide: frozenset[str] = frozenset(), show: frozenset[str] = frozenset()
) -> Any:
    """Mask what looks secret. `hide` and `show` are keys that are, or are not, secret by name."""
    if isinstance(value, str):
        if not may_hold_secret(value):
            return value
        return _IN_TEXT.sub(lambda match: (match[1] or match[2] or "") + MASK, value)
    if isinstance(value, dict):
        return {
            key: MASK
            if item and key not in show and (key in hide or _SECRET_KEY.fullmatch(str(key)))
            else mask_by_pattern(item, hide, show)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [mask_by_pattern(item, hide, show) for item in value]
    return value


def mask_inputs(value: Any) -> Any:
    """Mask a value that holds the arguments of jobs, or the inputs of playbooks."""
    return mask_by_pattern(value, _CONTENT_KEYS, _NAMING_KEYS)


def mask_arguments(function: str, arguments: Sequence[Any]) -> list[Any]:
    """Mask a job's arguments, in Salt's form: the positional ones, then a mapping of the others.

    If its function can no longer be found, what it declared is unknown, so all are masked.
    """
    if not declarations_of(function)[0]:
        return [MASK] * len(arguments)
    return mask_declared_arguments(function, mask_inputs(arguments))


def mask_declared_arguments(function: str, arguments: Sequence[Any]) -> list[Any]:
    """Mask only the arguments that the function declares secret."""
    functions, safety = declarations_of(function)
    names = safety.secret_arguments
    masked: list[Any] = []
    for index, value in enumerate(arguments):
        parameters = (each.by_position(index) for each in functions if names)
        is_secret = any(each and each.name in names for each in parameters)
        if isinstance(value, dict):
            # It holds the named arguments, or is itself the argument at this position.
            masked.append({k: MASK if is_secret or k in names else v for k, v in value.items()})
        elif is_secret or (index and safety.secret_after_first):
            masked.append(MASK)
        elif safety.redact_argument and isinstance(value, str):
            masked.append(safety.redact_argument(value))
        else:
            masked.append(value)
    return masked


def mask_return(function: str, value: Any, *, failed: bool = False) -> Any:
    """Mask a job's return. If its function can no longer be found, the whole return is masked."""
    if not declarations_of(function)[0] and not (failed and isinstance(value, str)):
        return MASK
    return mask_by_pattern(mask_declared_return(function, value, failed=failed), show=_NAMING_KEYS)


def mask_declared_return(function: str, value: Any, *, failed: bool) -> Any:
    """Mask only a return that is declared secret. An error message stays readable."""
    if safety_of(function).secret_return and not (failed and isinstance(value, str)):
        return MASK
    return _mask_nested_returns(value)


def _returns_secret(name: Any) -> bool:
    """Most names in a state report are paths or packages, which need no look-up."""
    is_function = isinstance(name, str) and _FUNCTION_NAME.match(name)
    return bool(is_function and safety_of(name[:200]).secret_return)


def _mask_nested_returns(value: Any) -> Any:
    """A state report holds the returns of what `module.run` or an orchestration has called."""
    if not isinstance(value, dict):
        return value
    if isinstance(changes := value.get("changes"), dict) and changes:
        names = (value.get("name"), *changes)
        if any(map(_returns_secret, names)):
            return value | {"changes": dict.fromkeys(changes, MASK)}
    return {key: _mask_nested_returns(item) for key, item in value.items()}


def mask_event(tag: str, data: Data) -> Data:
    """Masks a job's arguments and return, a playbook's inputs, and a ticket's text."""
    if not tag.startswith("sentinel/") or tag.startswith("sentinel/beacon/"):
        return data
    function, masked = str(data.get("fun"))[:200], {}
    for key in data.keys() & {"arg", "fun_args"}:
        if isinstance(data[key], list):
            masked[key] = mask_declared_arguments(function, mask_inputs(data[key]))
    for key in data.keys() & {"actions", "inputs"}:
        masked[key] = mask_inputs(data[key])
    if tag.startswith(("sentinel/ticket/", "sentinel/notice/")):
        for key in data.keys() & {"title", "body", "details"}:
            masked[key] = mask_by_pattern(data[key], show=_NAMING_KEYS)
    # The outbox has masked a job's own return already, and has kept the original.
    if "return" in data and not tag.startswith("sentinel/job/"):
        value = mask_declared_return(function, data["return"], failed=not data.get("success"))
        masked["return"] = mask_by_pattern(value, show=_NAMING_KEYS)
    return data | masked if masked else data
