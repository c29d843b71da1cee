"""The replies with which a bulk operation says how far it has got."""

from collections.abc import Iterable, Iterator

from sentinel.model.values import Data


def is_progress(reply: object) -> bool:
    return isinstance(reply, dict) and reply.keys() == {"progress"}


def progress_replies(batch_sizes: Iterable[int], total: int) -> Iterator[Data | None]:
    """Do all the batches, and reply after each but the last. None sends a reply off at once."""
    done = 0
    for size in batch_sizes:
        if (done := done + size) < total:
            yield {"progress": {"done": done, "total": total}}
            yield None
