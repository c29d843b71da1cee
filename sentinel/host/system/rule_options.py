"""The many match arguments of firewall rules. Some have a dash, so no signature can name them."""

import re
from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import Annotated, Any

from sentinel.host.system.names import matching
from sentinel.model.kinds import AbsolutePath, Kind, coerce
from sentinel.model.network import parse_network
from sentinel.plugin.states import State

_KEYWORD = Parameter.KEYWORD_ONLY
_NOT = r"(?:! *|not +)"


def negation(value: str) -> tuple[bool, str]:
    """Return whether a value starts with `!` or `not`, and the rest of it."""
    rest = re.sub(rf"\A{_NOT}", "", value)
    return rest != value, rest


def values(noun: str, pattern: str, example: str) -> Any:
    """Make an annotation for one value or several, perhaps negated. They are joined by commas."""
    one = f"(?:{pattern})"
    kind = matching(noun, rf"{_NOT}?{one}(?:, ?{one})*", f"write it like {example}")

    def parse(value: object) -> Any:
        joined = ",".join(coerce(value, list[str]))
        return coerce(joined, Annotated[str, kind]).replace(", ", ",")

    return Annotated[str, Kind(noun, parse)]


_NetworkList = values("address", r"[0-9a-fA-F:./]+", "192.0.2.0/24")


def _parse_networks(value: object) -> str:
    text: str = coerce(value, _NetworkList)
    for network in negation(text)[1].split(","):
        parse_network(network)
    return text


Networks = Annotated[str, Kind("addresses or networks", _parse_networks, "network")]
Ports = values("port", r"\w[\w-]*(?::\d+)?", "22, ssh or 8000:8080")
Words = values("word", r"\w[\w/-]*", "tcp or established,related")
Interface = values("interface", r"\w[\w.@-]*[+*]?", "eth0")
Endpoint = Annotated[str, matching("address", r"[\w\[:][\w\[\]:.-]*", "write it like 192.0.2.1:80")]
Label = Annotated[
    str, matching("label", r'[^"\\\x00-\x1f\x7f]+', "take quotes and backslashes out")
]


def _parse_save(value: object) -> object:
    return coerce(value, AbsolutePath if str(value).startswith("/") else bool)


Save = Annotated[Any, Kind("true, false or a path", _parse_save, "fixed")]
Chain = Annotated[str, matching("chain", r"[A-Za-z_][\w.-]*", "write it like INPUT")]


def with_options(options: Mapping[str, Any]) -> Callable[[State], State]:
    """Put these arguments in the place of a state's `**`, so that they are checked and listed."""

    def declare(state: State) -> State:
        named = {key: one for key, one in state.parameters.items() if one.kind != one.VAR_KEYWORD}
        for key, annotation in options.items():
            name = "if_" if key == "if" else key.replace("-", "_")
            named[key] = Parameter(name, _KEYWORD, default=None, annotation=annotation)
        state.parameters = named
        return state

    return declare
