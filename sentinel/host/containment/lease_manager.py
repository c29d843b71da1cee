"""Starts, extends and ends leases. Each change is recorded, then made, then verified.

The daemon and a local command may work at once, so every change is made under a file lock. Each
kind of lease has its own lock, so that one that fails or hangs holds up no other.
"""

import contextlib
import logging
import re
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from sentinel.core.files import locked
from sentinel.core.spool import Spool
from sentinel.core.store.database import Store
from sentinel.host.containment import lease_store
from sentinel.host.containment.enforcer import Enforcer, EnforcerLookup, PartialFailure, SecondsLeft
from sentinel.host.containment.lease_store import StoredLease
from sentinel.host.facts import boot_id
from sentinel.model.errors import Invalid, NoAnswer, Refused, SentinelError, brief, explain
from sentinel.model.leases import PACKET_FILTER_KINDS, Lease, names_of, names_to_look_up
from sentinel.model.names import derive_id, new_id
from sentinel.model.records import LeaseChange, LeaseRecord
from sentinel.model.units import LONGEST_DURATION, format_time
from sentinel.model.values import printable
from sentinel.plugin.context import JobInfo, LeaseTerms

log = logging.getLogger(__name__)

#: How often what is enforced is compared with the record.
WATCH_INTERVAL = 2.0


def _seconds_left(leases: Iterable[StoredLease]) -> SecondsLeft:
    """Return each subject's time left. Overlapping leases end with the last of them."""
    wanted: SecondsLeft = {}
    for held in leases:
        if held.in_force():
            subject = held.lease.subject
            wanted[subject] = max(wanted.get(subject, 0), held.remaining())
    return wanted


class LeaseManager:
    """Keeps what is enforced on the host equal to the leases in the minion's store."""

    def __init__(
        self,
        store: Store,
        spool: Spool,
        minion: str,
        locks: Path,
        enforcers: EnforcerLookup,
        warning: float = 60,
        with_undo_records: Callable[[], set[str]] = set,
    ) -> None:
        """`with_undo_records` returns the kinds that have undo records, with or without a lease."""
        self._store = store
        self._spool = spool
        self._minion = minion
        self._locks = locks
        self._enforcers = enforcers
        self._warning_seconds = warning
        self._with_undo_records = with_undo_records

    def exclusively(self, kind: str) -> contextlib.AbstractContextManager[None]:
        return locked(self._locks / kind)

    def _enforcer(self, kind: str) -> Enforcer:
        if not (enforcer := self._enforcers.get(kind)):
            raise SentinelError(
                f"leases of the kind {kind} cannot be enforced or undone: no action is declared",
                hint="put its plug-in back, and see that `sentinel check` can load it",
            )
        return enforcer

    def check_allowed(self, kind: str, subject: str) -> None:
        self._enforcer(kind).check_allowed(subject)

    def in_force(self) -> list[Lease]:
        return [held.lease for held in lease_store.unended(self._store) if held.in_force()]

    def overdue(self) -> list[Lease]:
        """Return the leases that have expired, but that nothing has undone yet."""
        active = (held for held in lease_store.unended(self._store) if held.state == "active")
        expired = (held.lease for held in active if not held.in_force())
        return [lease for lease in expired if lease.kind not in PACKET_FILTER_KINDS]

    def open_kinds(self) -> list[str]:
        """Return the kinds that have something to watch or to undo."""
        kinds = lease_store.open_kinds(self._store) | self._with_undo_records()
        return sorted(kinds, key=lambda kind: (kind not in PACKET_FILTER_KINDS, kind))

    def _for_each_kind(
        self, kinds: Iterable[str], work: Callable[[str], list[Lease]]
    ) -> list[Lease]:
        """Do the work for every kind, and only then raise the first failure."""
        leases, failures = [], []
        for kind in kinds:
            try:
                with self.exclusively(kind):
                    leases += work(kind)
            except Exception as error:
                failures.append(error)
        if failures:
            raise failures[0]
        return leases

    def hold(self, kind: str, subject: str, terms: LeaseTerms, job: JobInfo) -> Lease:
        """Start a lease. A repeated request returns or extends the lease that it took before."""
        # The store could not read such a lease back.
        if not re.fullmatch(r"[^\x00-\x1f]{1,4096}", subject):
            raise Invalid(f"{brief(subject)} is empty or too long, or has a control character")
        lease_id = derive_id(self._minion, job.jid or new_id(), kind, subject)[:12]
        with self.exclusively(kind):
            if lease_store.by_id(self._store, lease_id):
                with contextlib.suppress(PartialFailure):
                    self._reconcile(kind)  # This job already ran before a crash.
                if earlier := lease_store.by_id(self._store, lease_id):
                    return earlier.lease
            self.check_allowed(kind, subject)
            self._refuse_if_released(kind, subject, job)
            history = lease_store.on_subject(self._store, kind, subject)
            if same := _find_same_request(history, terms, job):
                # A person who asks again wants the duration from now. A rule is just seeing more of
                # the same attack.
                is_enough = job.cause.rule or same.remaining() > terms.duration
                return same.lease if is_enough else self._extend(same, terms.duration)
            offence = 1 + sum(held.lease.ended == "expired" for held in history)
            now = time.time()
            lease = Lease(lease_id, kind, subject, now, now, job.cause, job.jid, offence)
            held = StoredLease(lease, "starting", terms.duration, "", 0)
            held = held.lasting(_escalated_duration(terms, offence))
            self._record([held])
            return self._start(held)

    def _refuse_if_released(self, kind: str, subject: str, job: JobInfo) -> None:
        released, exempt_until = lease_store.last_release(self._store, kind, subject)
        if job.issued and job.issued < released <= time.time():
            raise Refused(f"{subject} was released after this job was queued")
        if job.cause.rule and exempt_until > max(released, time.time()):
            raise Refused(f"{subject} is exempt until {format_time(exempt_until)}")

    def _start(self, held: StoredLease) -> Lease:
        try:
            self._enforce(held.lease)
        except Exception:
            # The change may be half made. What cannot be undone now is ended later, by the kernel's
            # timeout or from its undo record.
            kind = held.lease.kind
            unended = lease_store.unended(self._store, kind)
            others = [other for other in unended if other.lease.id != held.lease.id]
            with contextlib.suppress(SentinelError):
                self._enforcer(kind).rebuild(_seconds_left(others))
            with contextlib.suppress(SentinelError), self._spool.urgent() as tx:
                lease_store.discard(tx, held)
            raise
        return self._record([held.becoming("active")], "started")[0]

    def _enforce(self, lease: Lease) -> None:
        overlapping = lease_store.on_subject(self._store, lease.kind, lease.subject)
        if seconds := _seconds_left(overlapping).get(lease.subject):
            unended = partial(lease_store.unended, self._store, lease.kind)
            enforcer = self._enforcer(lease.kind)
            enforcer.enforce(lease.subject, seconds, lambda: _seconds_left(unended()))

    def _record(self, leases: list[StoredLease], change: LeaseChange | None = None) -> list[Lease]:
        with self._spool.urgent() as tx:
            for held in leases:
                lease_store.save(tx, held)
                if change:
                    self._spool.append(tx, "urgent", [LeaseRecord(change, held.lease, time.time())])
        return [held.lease for held in leases]

    def _leases_named(self, which: str, kind: str | None = None) -> list[StoredLease]:
        names = names_to_look_up(which)
        in_force = (held for held in lease_store.unended(self._store, kind) if held.in_force())
        return [h for h in in_force if names & names_of(h.lease.id, h.lease.kind, h.lease.subject)]

    def _kinds_named(self, which: str) -> list[str]:
        if not (named := self._leases_named(which)):
            hint = "`sentinel lease list` shows them"
            raise NoAnswer(f"no lease in force has the id or subject {brief(which)}", hint=hint)
        return sorted({held.lease.kind for held in named})

    def extend(self, which: str, duration: float) -> list[Lease]:
        def extend_kind(kind: str) -> list[Lease]:
            self._enforcer(kind)  # Without one, fail before anything is recorded.
            named = self._leases_named(which, kind)
            if any(held.remaining() + duration > LONGEST_DURATION for held in named):
                raise Refused("a lease cannot have more than 365d left")
            return [self._extend(held, held.remaining() + duration) for held in named]

        return self._for_each_kind(self._kinds_named(which), extend_kind)

    def _extend(self, held: StoredLease, seconds: float) -> Lease:
        longer = replace(held, warned=False).lasting(seconds).becoming("active")
        (lease,) = self._record([longer], "extended")
        self._enforce(lease)
        return lease

    def release(self, which: str, exempt: float | None = None) -> list[Lease]:
        return self._for_each_kind(self._kinds_named(which), partial(self._release, which, exempt))

    def _release(self, which: str, exempt: float | None, kind: str) -> list[Lease]:
        ending = [held.becoming("ending", "released") for held in self._leases_named(which, kind)]
        with self._spool.urgent() as tx:
            for held in ending:
                lease_store.save(tx, held)
                lease_store.note_release(tx, held.lease, exempt)
        try:
            self._reconcile(kind)
        except PartialFailure as error:
            if error.subjects & {held.lease.subject for held in ending}:
                error.hint = "a running minion keeps trying; with none, run `sentinel lease reap`"
                raise
        reloaded = (lease_store.by_id(self._store, held.lease.id) for held in ending)
        return [held.lease for held in reloaded if held]

    def adopt(self, remembered: list[Lease]) -> None:
        """After this store was restored from a copy, take over the leases that the master knows."""

        def adopt_kind(kind: str) -> list[Lease]:
            of_kind = (lease for lease in remembered if lease.kind == kind)
            updated = [held for lease in of_kind if (held := self._merged_with(lease))]
            # These are reported again, since the master may be restored from a copy too.
            self._record([held for held in updated if held.state == "ended"], "ended")
            return self._record([held for held in updated if held.state != "ended"], "started")

        kinds = {lease.kind for lease in remembered}
        self._for_each_kind(filter(self._enforcers.get, kinds), adopt_kind)

    def _merged_with(self, lease: Lease) -> StoredLease | None:
        """Return what to store for a lease that the master knows, or None to change nothing."""
        local = lease_store.by_id(self._store, lease.id)
        if local and local.state in ("ending", "ended"):
            return None
        asked = local.asked if local else lease.expires - lease.started
        held = StoredLease(lease, "active", asked, "", 0)
        if lease.ended:
            return local.becoming("ending", lease.ended) if local else held.becoming("ended")
        if local and local.lease.revision >= lease.revision:
            return None
        try:
            self.check_allowed(lease.kind, lease.subject)
        except Exception:
            return held.becoming("ending", "released")
        return held.lasting(held.remaining()) if held.in_force() else held

    def undo_unleased(self) -> None:
        """Undo any containment for which there is no lease."""
        for kind in dict.fromkeys([*PACKET_FILTER_KINDS, *self.open_kinds()]):
            # A host may be unable to enforce a kind. If it has leases of it, `reap` reports that.
            with self.exclusively(kind), contextlib.suppress(Exception):
                enforcer = self._enforcer(kind)
                if enforcer.drift(wanted := _seconds_left(lease_store.unended(self._store, kind))):
                    enforcer.rebuild(wanted)

    def reap(self, kind: str | None = None) -> list[Lease]:
        """End the due leases and return them. Enforce the others again if need be."""
        return self._for_each_kind([kind] if kind else self.open_kinds(), self._reconcile)

    def _reconcile(self, kind: str) -> list[Lease]:
        """End the due leases of one kind and return them. Repair any drift of the others."""
        leases, enforcer = lease_store.unended(self._store, kind), self._enforcer(kind)
        if starting := [held for held in leases if held.state == "starting" and held.in_force()]:
            self._resume(starting, [held for held in leases if held not in starting])
            leases = lease_store.unended(self._store, kind)
        if not leases and kind not in self._with_undo_records():
            return []
        lasting: list[StoredLease] = []
        due: list[StoredLease] = []
        for held in leases:
            (lasting if held.in_force() else due).append(held)
        wanted, failure = _seconds_left(lasting), None
        drift = None if due else enforcer.drift(wanted)
        # Change the host before the store, so that a full disk cannot delay an undo or a repair.
        if due or drift:
            try:
                enforcer.rebuild(wanted)
            except PartialFailure as error:
                failure = error
        failed = failure.subjects - wanted.keys() if failure else set()
        undone = [held for held in due if held.lease.subject not in failed]
        closed = [held.becoming("ended", held.lease.ended or "expired") for held in undone]
        ended = self._record(closed, "ended") if closed else []
        if drift and not failure:
            self._spool.announce(f"{kind}/restored", {"reason": drift, "leases": len(lasting)})
        if rebooted := [held for held in lasting if held.boot != boot_id()]:
            self._record([held.lasting(held.remaining()) for held in rebooted])
        else:
            self._warn_of_expiry(lasting)
        if failure:
            raise failure
        return ended

    def _resume(self, starting: list[StoredLease], others: list[StoredLease]) -> None:
        """Finish starting the leases that a crash interrupted."""
        if (kind := starting[0].lease.kind) == "isolation":
            # Isolation checks for a lost master by comparing before and after, so undo it first.
            self._enforcer(kind).rebuild(_seconds_left(others))
        for held in starting:
            try:
                self._start(held)
            except SentinelError as error:
                log.error("lease %s did not start: %s", held.lease.id, printable(explain(error)))

    def _until_warning(self, held: StoredLease) -> float:
        """Return the seconds until `lease/expiring`. Blocks are too many to be worth that event."""
        lease = held.lease
        if held.warned or lease.kind == "firewall" or held.state != "active":
            return LONGEST_DURATION
        return held.remaining() - min(self._warning_seconds, (lease.expires - lease.started) / 2)

    def _warn_of_expiry(self, lasting: list[StoredLease]) -> None:
        for held in lasting:
            if self._until_warning(held) <= 0 and (left := held.remaining()) > 0:
                lease = held.lease
                data = {**lease.view(self._minion), "lease": lease.id, "remaining": round(left, 1)}
                with self._spool.urgent() as tx:
                    lease_store.save(tx, replace(held, warned=True))
                    self._spool.notice(tx, "lease/expiring", data, lease.cause)

    def seconds_until_due(self, kind: str) -> float:
        """Return the seconds until `reap` should be called again."""
        leases = lease_store.unended(self._store, kind)
        deadlines = (min(held.remaining(), self._until_warning(held)) for held in leases)
        return max(0.1, min([WATCH_INTERVAL, *deadlines]))

    def prune(self) -> None:
        if lease_store.has_stale(self._store):
            with self._spool.urgent() as tx:
                lease_store.prune(tx)


def _find_same_request(
    history: list[StoredLease], terms: LeaseTerms, job: JobInfo
) -> StoredLease | None:
    """Find a lease in force that the same rule, or a person, took for the same duration."""
    for held in history:
        same = (held.asked, held.lease.cause.rule) == (terms.duration, job.cause.rule)
        if same and held.state == "active" and held.in_force():
            return held
    return None


def _escalated_duration(terms: LeaseTerms, offence: int) -> float:
    longer = terms.duration * terms.repeat_factor ** min(offence - 1, 64)
    return max(terms.duration, min(longer, terms.max_duration))
