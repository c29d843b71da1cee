"""Decides which keys, tokens and invitations of a backup are valid after a restore."""

import time
from pathlib import Path
from typing import NamedTuple

from sentinel.control.access import invitations, revocations, tokens
from sentinel.core.store.database import Transaction
from sentinel.model.errors import Invalid, Place
from sentinel.model.units import format_time
from sentinel.model.values import Data


class RevocationSource(NamedTuple):
    """What the operator knows of revocations since the backup."""

    #: The old master's list, if it is not in its usual place on this host.
    file: Path | None = None
    nothing_revoked: bool = False


def apply_revocations(tx: Transaction, own_file: Path, source: RevocationSource) -> Data:
    """Apply the later revocations. If they are not known, no key or token stays valid."""
    file = source.file or own_file
    from_file, is_intact = revocations.read(file)
    is_known = is_intact and revocations.is_complete_for(tx, from_file)
    if source.file and not is_known:
        raise Invalid(
            "is missing, damaged, older than the backup, or another master's",
            hint="give the old master's revocations.jsonl, or leave out --revocations",
            at=Place(str(file)),
        )
    report: Data = {
        "revoked_since": revocations.apply_missing(tx, from_file),
        "revocations_until": format_time(min(file.stat().st_mtime, time.time()))
        if is_known
        else None,
        "held": [],
        "tokens_revoked": [],
        "invitations_withdrawn": 0,
    }
    # No list says how often they were used since.
    tx.execute("DELETE FROM invitations WHERE kind = 'join'")
    if not (is_known or source.nothing_revoked):
        accepted = tx.query("SELECT minion FROM keys WHERE state = 'accepted' ORDER BY minion")
        report["held"] = [minion for (minion,) in accepted]
        report["tokens_revoked"] = sorted({t.name for t in tokens.live(tx) if t.kind == "api"})
        report["invitations_withdrawn"] = len(invitations.current(tx))
        revocations.revoke_all(tx)
        revocations.record(tx, "gap", "")
    return report
