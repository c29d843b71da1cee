"""Salt's Jinja filters that only compute. Rules and states share them."""

import base64
import hashlib
import hmac
import ipaddress
import os.path
import re
import shlex
import uuid
from collections.abc import Callable, Iterable, Iterator, Set
from datetime import datetime
from typing import Any

import jinja2

from sentinel.core.regexes.match import Match
from sentinel.core.regexes.regex import Regex, cached_regex
from sentinel.model.values import to_bytes, to_text, traverse

#: Salt's namespace, so that the same name gives the same id.
_UUID_NAMESPACE = uuid.UUID("91633EBF-1C86-5E33-935A-28061F4B480E")
_MAX_HOSTS = 65_536


def _regex(pattern: str, ignorecase: bool, multiline: bool) -> Regex:
    flags = (re.IGNORECASE if ignorecase else 0) | (re.MULTILINE if multiline else 0)
    return cached_regex(pattern, flags)


def _regex_finder(find: Callable[[Regex, str], Match | None]) -> Callable[..., Any]:
    def finder(text: Any, pattern: str, ignorecase: bool = False, multiline: bool = False) -> Any:
        match = find(_regex(pattern, ignorecase, multiline), str(text))
        return (match.groups() or (match[0],)) if match else None

    return finder


def _regex_replace(
    text: Any, pattern: str, replacement: str, ignorecase: bool = False, multiline: bool = False
) -> str:
    return _regex(pattern, ignorecase, multiline).sub(replacement, str(text))


def _to_bool(value: Any) -> bool:
    if isinstance(value, str):
        return value.lower() in ("yes", "1", "true")
    return value > 0 if isinstance(value, int) else not isinstance(value, float) and bool(value)


def _to_number(text: Any) -> Any:
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return text


def _hashable(value: Any) -> Any:
    """A stand-in that is equal where the values are, so that sets replace quadratic searches."""
    if isinstance(value, dict):
        return dict, frozenset((key, _hashable(item)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return isinstance(value, list), tuple(map(_hashable, value))
    return frozenset(value) if isinstance(value, Set) else value


def _unique(values: Iterable[Any]) -> list[Any]:
    distinct: dict[Any, Any] = {}
    for value in values:
        distinct.setdefault(_hashable(value), value)
    return list(distinct.values())


def _select(one: Any, other: Any, *, is_in_other: bool) -> list[Any]:
    if not isinstance(other, list | tuple):
        return _unique(item for item in one if (item in other) == is_in_other)
    members = set(map(_hashable, other))
    return _unique(item for item in one if (_hashable(item) in members) == is_in_other)


def _flatten(values: Any, levels: int | None = None, preserve_nulls: bool = False) -> list[Any]:
    def items(node: Any, levels_left: int | None) -> Iterator[Any]:
        for item in node:
            if isinstance(item, list | tuple) and levels_left != 0:
                yield from items(item, levels_left and levels_left - 1)
            elif preserve_nulls or item not in (None, "None", "null"):
                yield item

    return list(items(values, levels))


def _nested_setter(change: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def setter(data: Any, keys: str, value: Any, delimiter: str = ":") -> Any:
        *parents, last = keys.split(delimiter)
        node = data
        for key in parents:
            if not isinstance(node.get(key), dict):
                node[key] = {}
            node = node[key]
        node[last] = change(node.get(last), value)
        return data

    return setter


def _address_test(version: int | None) -> Callable[[Any], bool]:
    def is_address(value: Any) -> bool:
        try:
            return version in (None, ipaddress.ip_interface(str(value)).version)
        except ValueError:
            return False

    return is_address


def _address_filter(version: int | None) -> Callable[[Any], Any]:
    def filter_addresses(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(filter(_address_test(version), value))
        return value if _address_test(version)(value) else None

    return filter_addresses


def _network_hosts(value: str) -> list[str]:
    if (network := ipaddress.ip_network(value)).num_addresses > _MAX_HOSTS:
        raise ValueError(f"{value} has more than {_MAX_HOSTS:,} addresses")
    return list(map(str, network.hosts()))


# Taking the context keeps Jinja from working it out once, when the template is compiled.
@jinja2.pass_context
def _strftime(_: object, date: Any = None, format: str = "%Y-%m-%d") -> str:
    if isinstance(date := _to_number(date) if date else None, str):
        return datetime.fromisoformat(date.replace("/", "-")).strftime(format)
    return (datetime.fromtimestamp(date) if date else datetime.now()).strftime(format)


def _digest(name: str) -> Callable[[Any], str]:
    return lambda text: hashlib.new(name, to_bytes(str(text))).hexdigest()


def _difference(one: Any, other: Any) -> list[Any]:
    return _select(one, other, is_in_other=False)


FILTERS: dict[str, Callable[..., Any]] = {
    "quote": lambda value: shlex.quote(str(value)),
    "traverse": traverse,
    "regex_match": _regex_finder(Regex.match),
    "regex_search": _regex_finder(Regex.search),
    "regex_replace": _regex_replace,
    "regex_escape": re.escape,
    "contains_whitespace": lambda text: any(char.isspace() for char in text),
    "substring_in_list": lambda text, texts: any(text in other for other in texts),
    "path_join": lambda first, *rest: os.path.normpath("/".join((first, *rest))),
    "to_bool": _to_bool,
    "to_num": _to_number,
    "str_to_num": _to_number,
    "strftime": _strftime,
    "date_format": _strftime,
    "is_list": lambda value: isinstance(value, list),
    "is_iter": lambda value: isinstance(value, Iterable) and not isinstance(value, str),
    "sequence": lambda value: value if isinstance(value, list | tuple | set | dict) else [value],
    "unique": _unique,
    "union": lambda one, other: _unique([*one, *other]),
    "intersect": lambda one, other: _select(one, other, is_in_other=True),
    "difference": _difference,
    "symmetric_difference": lambda a, b: _difference(a, b) + _difference(b, a),
    "flatten": _flatten,
    "avg": lambda values: sum(values) / len(values),
    "sorted_ignorecase": lambda values: sorted(values, key=str.lower),
    "exactly_one_true": lambda values: sum(map(bool, values)) == 1,
    "exactly_n_true": lambda values, amount=1: sum(map(bool, values)) == amount,
    "set_dict_key_value": _nested_setter(lambda _, value: value),
    "update_dict_key_value": _nested_setter(lambda old, value: {**(old or {}), **value}),
    "append_dict_key_value": _nested_setter(lambda old, value: [*(old or ()), value]),
    "extend_dict_key_value": _nested_setter(lambda old, value: [*(old or ()), *value]),
    "is_ip": _address_test(None),
    "is_ipv4": _address_test(4),
    "is_ipv6": _address_test(6),
    "ipaddr": _address_filter(None),
    "ipv4": _address_filter(4),
    "ipv6": _address_filter(6),
    "ipwrap": lambda value: f"[{value}]" if _address_test(6)(value) else value,
    "network_hosts": _network_hosts,
    "network_size": lambda value: ipaddress.ip_network(value).num_addresses,
    **{name: _digest(name) for name in ("md5", "sha1", "sha256", "sha512")},
    "hmac_compute": lambda text, key: hmac.digest(to_bytes(key), to_bytes(text), "sha256").hex(),
    "base64_encode": lambda text: base64.b64encode(to_bytes(text)).decode(),
    "base64_decode": lambda text: to_text(base64.b64decode(text)),
    "uuid": lambda text: str(uuid.uuid5(_UUID_NAMESPACE, str(text))),
}

TESTS: dict[str, Callable[..., bool]] = {
    "match": lambda text, pattern, ignorecase=False, multiline=False: bool(
        _regex(pattern, ignorecase, multiline).match(str(text))
    ),
    "list": lambda value: isinstance(value, list),
}
