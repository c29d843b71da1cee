"""Removes old entries, and signs the place where the chain now starts."""

from sentinel.bus.keys import MasterKeys, fingerprint
from sentinel.control.audit import chain, signed_checkpoints
from sentinel.core.store.database import Store
from sentinel.model.errors import SentinelError
from sentinel.model.units import format_time


def prune(store: Store, keys: MasterKeys, oldest: float) -> None:
    """The newest entry always stays, since the next one is chained to it."""
    cutoff = format_time(max(oldest, 0))
    while _has_expired_entries(store, cutoff):
        with store.transaction() as tx:
            start = signed_checkpoints.stored(tx, "start")
            if start and not start.is_by(set(map(fingerprint, keys.history.signers_ever()))):
                raise _tampering_error(start.seq)
            seq, digest, latest = (
                (start.seq, start.hash, start.entered) if start else (0, chain.GENESIS, "")
            )
            for link in chain.after(tx, 0)[:-1]:
                entry = link.entry()
                # Without this check, a forged date would make the master remove the evidence.
                if not entry or link.hash != chain.hash_of(digest, link.body.encode()):
                    raise _tampering_error(seq + 1)
                if entry.time >= cutoff:
                    break
                seq, digest, latest = link.seq, link.hash, max(latest, entry.time)
            tx.execute("DELETE FROM audit WHERE seq <= ?", seq)
            start = signed_checkpoints.sign(keys, "start", chain.Link(seq, "", digest), latest)
            signed_checkpoints.save(tx, start)


def _has_expired_entries(store: Store, cutoff: str) -> bool:
    links = chain.after(store, 0, 2)
    return len(links) == 2 and not ((entry := links[0].entry()) and entry.time >= cutoff)


def _tampering_error(seq: int) -> SentinelError:
    return SentinelError(
        f"the audit trail was altered at entry {seq}, so none of it is removed",
        hint="run `sentinel audit verify`",
    )
