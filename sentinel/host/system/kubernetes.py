"""Names as Kubernetes takes them. None can change the path of a request."""

from typing import Annotated

from sentinel.host.system.names import matching

_LABEL = "[a-z0-9](?:[a-z0-9-]*[a-z0-9])?"
_HINT = "use lower-case letters, digits and dashes"

Namespace = Annotated[str, matching("namespace", rf"(?=.{{1,63}}\Z){_LABEL}", _HINT)]
ObjectName = Annotated[
    str,
    matching("Kubernetes name", rf"(?=.{{1,253}}\Z){_LABEL}(?:\.{_LABEL})*", f"{_HINT} or dots"),
]
