"""Masks secrets that no back end supplied: by their form, their key or their function."""

import re
from collections.abc import Sequence
from typing import Any

from sentinel.core.secrets.device_output import redact
from sentinel.core.secrets.masking import MASK
from sentinel.model.values import Data

_WORDS = (
    r"pass(?:word|wd|phrase)|secret|token|api[_-]?key|private[_-]key|credentials?|authorization"
)
_SECRET_KEY = re.compile(rf"(?i)(?:.*[_.-])?(?:{_WORDS}|secret[_-]?(?:access[_-]?)?key)|pillar")
_IN_TEXT = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY.*?(?:END [A-Z ]*PRIVATE KEY[A-Z ]*-----|\Z)"
    r"|(://[^\s/:@]{0,200}:)[^\s/@]{1,500}(?=@)"
    rf"""|((?i:(?:{_WORDS})["']?=|--(?:{_WORDS}) |Bearer ))(?:"[^"]*"|'[^']*'|[^\s&;]+)"""
    r"|\$(?:[156y]|2[aby])\$[\w./$=]{20,}"
    r"|enrol_[0-9a-f]{48}\w*|snt_[0-9a-f]{12}_[\w-]{43}",
    re.DOTALL,
)
#: All that the patterns above can find holds one of these, in lower case.
_SIGNS = (
    *('password"', "password=", "password'", "password\\", "--password", "passwd", "passphrase"),
    *("secret", "token", "key", "credential", "authorization", "pillar"),
    *("bearer ", "://", "$", "enrol_", "snt_"),
)
#: These return pillar, the content of a file, or another job's arguments or return.
_SECRET_RETURNS = re.compile(
    r"pillar\.(?!keys|ls).*|config\.(get|option)|secret\.get|slsutil\.renderer"
    r"|state\.show_(highstate|sls|low_sls)|file\.(read|grep)|cp\.get_(file_str|url)"
    r"|cron\.(list_tab|raw_cron)|jobs\.(lookup_jid|list_job)"
    r"|saltutil\.(running|find_job)|playbook\.plan"
)
#: After the name of a file or a user, these take content or a password.
_SECRET_AFTER_NAME = re.compile(
    r"file\.(write|append|replace|line|blockreplace)|shadow\.set_password"
)
_CONTENT_KEYS = frozenset(("stdin", "contents", "content", "repl", "dataset"))
#: In the master's own events these name a secret, and do not hold one.
_NAMING_KEYS = frozenset(("credential",))


def may_hold_secret(text: str) -> bool:
    return any(map(text.lower().__contains__, _SIGNS))


def mask_by_pattern(
    value: Any, also: frozenset[str] = frozenset(), but: frozenset[str] = frozenset()
) -> Any:
    """`also` are further keys whose values are secret, and `but` are keys whose values are not."""
    if isinstance(value, str):
        if not may_hold_secret(value):
            return value
        return _IN_TEXT.sub(lambda found: (found[1] or found[2] or "") + MASK, value)
    if isinstance(value, dict):
        return {
            key: MASK
            if item and key not in but and (key in also or _SECRET_KEY.fullmatch(str(key)))
            else mask_by_pattern(item, also, but)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [mask_by_pattern(item, also, but) for item in value]
    return value


def mask_inputs(value: Any) -> Any:
    """For anything that holds the arguments of jobs, or the inputs of playbooks."""
    return mask_by_pattern(value, _CONTENT_KEYS, _NAMING_KEYS)


def mask_arguments(function: str, arguments: Sequence[Any]) -> list[Any]:
    """In Salt's form: the positional ones, and then a mapping of the named ones."""
    masked: list[Any] = mask_inputs(arguments)
    if _SECRET_AFTER_NAME.fullmatch(function):
        masked[1:] = [each if isinstance(each, dict) else MASK for each in masked[1:]]
    elif function == "net.cli":
        masked = [redact(each) if isinstance(each, str) else each for each in masked]
    return masked


def mask_return(function: str, value: Any, *, failed: bool = False) -> Any:
    """An error message stays readable, whichever function it is from."""
    if _SECRET_RETURNS.fullmatch(function) and not (failed and isinstance(value, str)):
        return MASK
    return mask_by_pattern(_mask_nested_returns(value), but=_NAMING_KEYS)


def _mask_nested_returns(value: Any) -> Any:
    """A state report holds the returns of what `module.run` or an orchestration has called."""
    if not isinstance(value, dict):
        return value
    if isinstance(changes := value.get("changes"), dict) and changes:
        names = (value.get("name"), *changes)
        if any(isinstance(name, str) and _SECRET_RETURNS.fullmatch(name) for name in names):
            return value | {"changes": dict.fromkeys(changes, MASK)}
    return {key: _mask_nested_returns(item) for key, item in value.items()}


def mask_event(tag: str, data: Data) -> Data:
    """Masks a job's arguments and return, a playbook's inputs, and a ticket's text."""
    if not tag.startswith("sentinel/") or tag.startswith("sentinel/beacon/"):
        return data
    function, masked = str(data.get("fun")), {}
    for key in data.keys() & {"arg", "fun_args"}:
        if isinstance(data[key], list):
            masked[key] = mask_arguments(function, data[key])
    for key in data.keys() & {"actions", "inputs"}:
        masked[key] = mask_inputs(data[key])
    if tag.startswith(("sentinel/ticket/", "sentinel/notice/")):
        for key in data.keys() & {"title", "body", "details"}:
            masked[key] = mask_by_pattern(data[key], but=_NAMING_KEYS)
    # The outbox has masked a job's own return already, and has kept the original.
    if "return" in data and not tag.startswith("sentinel/job/"):
        masked["return"] = mask_return(function, data["return"], failed=not data.get("success"))
    return data | masked if masked else data
