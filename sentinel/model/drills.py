"""What marks an event as part of a drill. Only root can produce these marks."""

from typing import Literal

from sentinel.model.values import Data

DrillKind = Literal["ssh", "privilege", "file"]

DRILL_NAME = "sentinel-drill"
DRILL_FILE = f"/etc/{DRILL_NAME}.conf"
#: Reserved for examples, so no real client has such an address.
DRILL_NETWORK = "198.51.100."


def is_drill(data: Data) -> bool:
    """Whether an event is a drill's. The privilege beacon marks the minion's own children."""
    return (
        data.get("drill") is True
        or data.get("path") == DRILL_FILE
        or (data.get("user") == DRILL_NAME and str(data.get("address")).startswith(DRILL_NETWORK))
    )
