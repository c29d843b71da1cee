"""The formats in which an event can be sent: a module for each, with a function `document`.

`common_fields.py` extracts the fields that all of them use.
"""

from collections.abc import Callable

from sentinel.model.values import Data
from sentinel.plugin.forwarders import Document, Format


def formatter(name: Format) -> Callable[[Data], Document]:
    if name == "native":
        return lambda event: event
    from importlib import import_module

    found: Callable[[Data], Document] = import_module(f"{__name__}.{name}").document
    return found
