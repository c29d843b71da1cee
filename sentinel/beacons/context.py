"""The context that the source of a `Watch` beacon is given."""

import re
import time
from pathlib import Path
from typing import NamedTuple

from sentinel.core.store.database import Store
from sentinel.model.events import MAX_TAG_LENGTH
from sentinel.model.names import derive_id, new_id
from sentinel.model.records import EventRecord
from sentinel.model.values import Data


class BeaconContext(NamedTuple):
    """The minion's store and the beacon's name, with methods that make its events."""

    store: Store
    minion: str
    name: str
    #: The minion's private folder.
    state: Path
    #: Whether it is being started again after a failure.
    has_failed: bool = False

    def event(self, ending: str, data: Data) -> EventRecord:
        """Make an event of this beacon. The tag's ending may be any text, such as a path."""
        tag = f"sentinel/beacon/{self.minion}/{self.name}/{ending}"
        tag = re.sub(r"[\x00-\x1f\x7f]", lambda found: f"%{ord(found[0]):02X}", tag)
        if len(tag) > MAX_TAG_LENGTH:
            tag = f"{tag[: MAX_TAG_LENGTH - 17]}~{derive_id(ending)[:16]}"
        return EventRecord(new_id(), tag, data, time.time())

    def notice(self, what: str, data: Data) -> EventRecord:
        return EventRecord(new_id(), f"sentinel/minion/{self.minion}/{what}", data, time.time())
