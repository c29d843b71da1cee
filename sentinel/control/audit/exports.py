"""The export format: a start line, a line for each entry (byte for byte), and an end line."""

from collections.abc import Iterator

import msgspec

from sentinel.bus.keys import KeyHistory, MasterKeys
from sentinel.control.audit import chain, signed_checkpoints
from sentinel.control.audit.chain import Link
from sentinel.control.audit.signed_checkpoints import Checkpoint
from sentinel.core.store.connection import Reader
from sentinel.model.errors import Transient
from sentinel.model.values import to_json


class Line(msgspec.Struct, forbid_unknown_fields=True):
    """One line of an export. `pedigree` is the master's key history, and `seal` a checkpoint."""

    pedigree: KeyHistory | None = None
    seal: Checkpoint | None = None
    hash: str = ""
    entry: msgspec.Raw = msgspec.Raw()


def key_history_line(history: KeyHistory) -> str:
    return msgspec.json.encode({"pedigree": history}).decode()


def checkpoint_line(seal: Checkpoint) -> str:
    return to_json({"seal": seal})


def entry_line(digest: str, body: str) -> str:
    return f'{{"hash":{to_json(digest)},"entry":{body}}}'


def pages(db: Reader, keys: MasterKeys) -> Iterator[list[str]]:
    """Yield the export in pages. Nothing is verified, so tampering shows in the export too."""
    if keys.history.handovers or keys.history.deputies:
        yield [key_history_line(keys.history)]
    while True:
        start, links = signed_checkpoints.stored(db, "start"), chain.after(db, 0)
        if start == signed_checkpoints.stored(db, "start"):
            break
    if start:
        yield [checkpoint_line(start)]
    newest, last_exported = chain.last(db), Link(0, "", chain.GENESIS)
    while links and newest and last_exported.seq < newest.seq:
        yield [entry_line(link.hash, link.body) for link in links]
        last_exported = links[-1]
        links = chain.after(db, last_exported.seq)
        new_start = signed_checkpoints.stored(db, "start")
        if new_start and new_start != start and new_start.seq > last_exported.seq:
            raise Transient("retention removed entries while they were read", hint="try again")
    yield [checkpoint_line(signed_checkpoints.sign(keys, "end", last_exported))]
