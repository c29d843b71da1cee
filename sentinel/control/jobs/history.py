"""The jobs that the master still keeps, described in Salt's terms."""

import sys
from collections.abc import Iterator
from itertools import islice

import msgspec

from sentinel.control.access.authorizer import Authorizer
from sentinel.control.eventlog import log
from sentinel.core.secrets.patterns import mask_arguments
from sentinel.core.store.connection import Reader, query_among, scalar
from sentinel.model.jobs import Job, salt_arguments
from sentinel.model.names import MASTER, Principal, derive_id
from sentinel.model.units import format_time
from sentinel.model.values import Data

_PAGE = 200


def describe(db: Reader, jids: list[str], *, masked: bool = True) -> dict[str, Data]:
    events = log.by_id(db, [derive_id(f"sentinel/job/{jid}/new") for jid in jids])
    new_job_events = {event.data["jid"]: event.data for event in events}
    rows = query_among(db, "SELECT created, jid, body FROM jobs WHERE jid IN", jids)
    described = {}
    for created, jid, body in sorted(rows):
        job, event_data = msgspec.json.decode(body, type=Job), new_job_events.get(jid, {})
        arguments = salt_arguments(job)
        described[jid] = {
            "Function": job.function if job.client == "local" else f"{job.client}.{job.function}",
            "Arguments": mask_arguments(job.function, arguments) if masked else arguments,
            "Target": event_data.get("tgt") if job.client == "local" else MASTER,
            "Target-type": event_data.get("tgt_type"),
            "User": event_data.get("user"),
            "StartTime": format_time(created),
        }
    return described


def is_masked_for(
    db: Reader, jid: str, principal: Principal | None, authorizer: Authorizer
) -> bool:
    """Only whoever started a job, and an administrator, see the secrets in it."""
    if not principal:
        return True
    starter = describe(db, [jid]).get(jid, {}).get("User")
    return principal.name != starter and "administer" not in authorizer.rights_of(principal)


def newest_first(
    db: Reader, start: float | None, end: float | None, jid: str = "g"
) -> Iterator[tuple[str, Data]]:
    sql = (
        "SELECT created, jid FROM jobs WHERE created >= ? AND created <= ? "
        f"AND (created < ? OR jid < ?) ORDER BY created DESC, jid DESC LIMIT {_PAGE}"
    )
    # Jobs of one commit share their time, so the id breaks the tie. "g" sorts after every id.
    created = sys.float_info.max if end is None else end
    while rows := db.query(sql, start or 0.0, created, created, jid):
        yield from reversed(describe(db, [jid for _, jid in rows]).items())
        created, jid = rows[-1]


def page_before(db: Reader, jid: str | None, limit: int) -> list[tuple[str, Data]]:
    sql = "SELECT created FROM jobs WHERE jid = ?"
    created = scalar(db, sql, jid, default=-1.0) if jid else None
    return list(islice(newest_first(db, None, created, jid or "g"), limit))


def unanswered(db: Reader) -> list[str]:
    # Two queries, since each state has an index of its own.
    sql = (
        "SELECT jid FROM outbox WHERE state = 'queued' AND minion != ? "
        "UNION SELECT jid FROM outbox WHERE state = 'delivered'"
    )
    return [jid for (jid,) in db.query(sql, MASTER)]
