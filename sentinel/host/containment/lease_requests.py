"""Decides what a request for a lease leads to, from the subject's earlier leases and releases."""

import re
import time
from collections.abc import Iterable
from typing import NamedTuple

from sentinel.host.containment.lease_store import Release, StoredLease
from sentinel.model.errors import Invalid, Refused, brief
from sentinel.model.leases import Lease
from sentinel.model.units import format_time
from sentinel.plugin.context import JobInfo, LeaseTerms

_SUBJECT = re.compile(r"[^\x00-\x1f]{1,4096}")


class LeaseRequest(NamedTuple):
    subject: str
    terms: LeaseTerms
    job: JobInfo


def malformed(subjects: Iterable[str]) -> dict[str, Exception]:
    """Return an error for each subject whose lease the store could not read back."""
    return {
        subject: Invalid(f"{brief(subject)} is empty or too long, or has a control character")
        for subject in subjects
        if not _SUBJECT.fullmatch(subject)
    }


def cancels(release: Release, job: JobInfo) -> bool:
    return bool(job.issued and job.issued < release.time <= time.time())


def refusal_after(release: Release, request: LeaseRequest) -> Refused | None:
    if cancels(release, request.job):
        return Refused(f"{request.subject} was released after this job was queued")
    if request.job.cause.rule and release.exempt_until > max(release.time, time.time()):
        return Refused(f"{request.subject} is exempt until {format_time(release.exempt_until)}")
    return None


def find_same_request(history: list[StoredLease], request: LeaseRequest) -> StoredLease | None:
    """Find a lease in force that the same rule, or a person, took for the same duration."""
    asked = (request.terms.duration, request.job.cause.rule, request.terms.ports)
    for held in history:
        is_same = (held.asked, held.lease.cause.rule, held.lease.ports) == asked
        if is_same and held.state == "active" and held.in_force():
            return held
    return None


def new_lease(id: str, kind: str, request: LeaseRequest, history: list[StoredLease]) -> StoredLease:
    subject, terms, job = request
    offence = 1 + sum(held.lease.ended == "expired" for held in history)
    longer = terms.duration * terms.repeat_factor ** min(offence - 1, 64)
    now = time.time()
    lease = Lease(
        id,
        kind,
        subject,
        now,
        now,
        job.cause,
        job.jid,
        offence,
        ports=terms.ports,
        reason=terms.reason,
    )
    held = StoredLease(lease, "starting", terms.duration, "", 0)
    return held.lasting(max(terms.duration, min(longer, terms.max_duration)))
