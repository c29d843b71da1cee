"""The metadata of an archive of evidence."""

from typing import Annotated

import msgspec

from sentinel.model.events import NO_CAUSE, Cause
from sentinel.model.jobs import JobId
from sentinel.model.leases import Instant
from sentinel.model.names import derive_id

#: An archive travels and is stored in pieces of this size.
PIECE_BYTES = 256 << 10
ID_PATTERN = r"\A[0-9a-f]{20}\Z"


class EvidenceMetadata(msgspec.Struct, frozen=True):
    """What a minion reports about an archive before it sends it."""

    sha256: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]
    size: Annotated[int, msgspec.Meta(ge=1, le=1 << 50)]
    collected: Instant
    jid: JobId | None = None
    cause: Cause = NO_CAUSE


def evidence_id(minion: str, sha256: str) -> str:
    """The archive's id. The master derives it too, so no minion can name another's evidence."""
    return derive_id("evidence", minion, sha256)[:20]
