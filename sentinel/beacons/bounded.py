"""Bounds what a beacon remembers, since a log can name any number of users and addresses."""

from typing import Any


def drop_oldest(entries: dict[Any, Any], limit: int) -> None:
    """Remove all but the `limit` entries that were added last."""
    while len(entries) > limit:
        del entries[next(iter(entries))]
