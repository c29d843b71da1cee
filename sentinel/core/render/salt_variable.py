"""The `salt` variable: functions by name, as `salt['a.b']` or `salt.a.b`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jinja2

from sentinel.plugin.registry import has_function

Call = Callable[..., Any]


class _Module:
    def __init__(self, call: Call, name: str) -> None:
        self._call = call
        self._name = name

    def __getitem__(self, function: str) -> Any:
        return SaltVariable(self._call)[f"{self._name}.{function}"]


class _MissingFunction(jinja2.StrictUndefined):
    """A function that does not exist. It tests as undefined, and calling it gives a clear error."""

    __slots__ = ("attempt",)
    attempt: Call

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.attempt()


class SaltVariable:
    """Looks up functions for a template."""

    def __init__(self, call: Call) -> None:
        self._call = call

    def __contains__(self, name: str) -> bool:
        return has_function("local", name)

    def get(self, name: str, default: Any = None) -> Any:
        return partial(self._call, name) if name in self else default

    def __getitem__(self, name: str) -> Any:
        if "." not in name:
            return _Module(self._call, name)
        if name in self:
            return partial(self._call, name)
        absent = _MissingFunction(f"there is no function {name!r}")
        absent.attempt = partial(self._call, name)
        return absent
