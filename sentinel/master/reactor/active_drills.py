"""Which minions have a drill under way. It is stored, since any master may run a drill."""

import contextlib
import time
from collections.abc import Iterator

from sentinel.core.store.connection import Reader, StoreError
from sentinel.core.store.database import Store
from sentinel.core.store.schema import counter, set_counter


def is_under_way(db: Reader, minion: str) -> bool:
    return time.time() < counter(db, f"drill {minion}")


@contextlib.contextmanager
def under_way(store: Store, minion: str, longest: float) -> Iterator[None]:
    """Mark the drill for the `with` block. If the master dies, the mark ends after `longest`."""
    with store.transaction() as tx:
        set_counter(tx, f"drill {minion}", int(time.time() + longest) + 1)
    try:
        yield
    finally:
        with contextlib.suppress(StoreError), store.transaction() as tx:
            tx.execute("DELETE FROM counters WHERE name = ?", f"drill {minion}")
