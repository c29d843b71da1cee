"""The evidence that minions have sent."""

from collections.abc import Iterator
from typing import Annotated

import msgspec

from sentinel.control import evidence_store
from sentinel.master.services import Services
from sentinel.model.errors import NoAnswer
from sentinel.model.evidence import ID_PATTERN
from sentinel.model.names import NAME_PATTERN, Principal
from sentinel.model.values import Data


class Match(msgspec.Struct):
    minion: Annotated[str, msgspec.Meta(pattern=NAME_PATTERN)] | None = None


class One(msgspec.Struct):
    id: Annotated[str, msgspec.Meta(pattern=ID_PATTERN)]


def list_evidence(services: Services, principal: Principal, args: Match) -> Iterator[Data]:
    yield from evidence_store.listing(services.store, args.minion)


def get(services: Services, principal: Principal, args: One) -> Iterator[Data | bytes]:
    """Yield the archive's record, and then its bytes in pieces."""
    record = evidence_store.find(services.store, args.id)
    if not record["stored"]:
        raise NoAnswer(
            f"only {record['received']:,} of its {record['size']:,} bytes have arrived",
            hint=f"{record['minion']} sends the rest when it is connected",
        )
    yield record
    yield from evidence_store.pieces(services.store, args.id, record["size"])
