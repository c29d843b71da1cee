"""The shapes in which an event can be sent. Each takes the event as users see it."""

from collections.abc import Callable
from typing import Literal

from sentinel.model.values import Data

Format = Literal["native", "ecs", "ocsf", "cef", "cim"]
#: CEF is a line of text; the others are JSON.
Document = Data | str


def formatter(name: Format) -> Callable[[Data], Document]:
    if name == "native":
        return lambda event: event
    from importlib import import_module

    found: Callable[[Data], Document] = import_module(f"{__name__}.{name}").document
    return found
