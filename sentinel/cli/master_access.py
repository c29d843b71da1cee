"""Reaches the master's operations, for commands that also work while it is stopped."""

import time
from collections.abc import Generator
from typing import Any

from sentinel.bus.control_socket import MasterDown, ask
from sentinel.core.config.settings import MasterConfig
from sentinel.core.files import Locked
from sentinel.model.errors import Invalid

_START_PATIENCE = 10


def ask_or_perform(
    config: MasterConfig, operation: str, **arguments: Any
) -> Generator[Any, None, None]:
    give_up = time.monotonic() + _START_PATIENCE
    while True:
        try:
            yield from ask(config.paths, operation, **arguments)
            return
        except MasterDown:
            if not (config.paths.config.is_dir() or config.paths.state.is_dir()):
                raise Invalid(
                    f"there is no configuration in {config.paths.config}",
                    hint="run `sentinel init`, or pass -c DIR",
                ) from None
        from sentinel.master.operations.offline import perform_offline

        try:
            yield from perform_offline(config, operation, **arguments)
            return
        except Locked:
            # A master is starting, and will have its socket in a moment.
            if time.monotonic() > give_up:
                raise
            time.sleep(0.05)
