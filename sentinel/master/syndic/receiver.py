"""The central master's intake from a region, which can speak only for its own minions."""

import time
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from sentinel.control import lease_records, problems
from sentinel.control.eventlog import log
from sentinel.control.jobs import fleet, outbox, regions
from sentinel.control.report_intake import store_if_report
from sentinel.core.store.database import Transaction
from sentinel.master.reactor import minion_reports
from sentinel.master.syndic import records
from sentinel.model.errors import Refused
from sentinel.model.events import Event, minion_event_id, parse_data, parse_tag
from sentinel.model.names import derive_id, is_name
from sentinel.model.records import RuleReport
from sentinel.model.values import MAX_GRAINS_BYTES, MAX_RETURN_BYTES, check_size, normalise

_decode = msgspec.msgpack.Decoder(records.Passed).decode
_HINT = "an id must match its region's `minions` and no other's, and have no key here"


class Receiver:
    """Checks and stores one batch's records, in the batch's transaction."""

    def __init__(self, tx: Transaction, known_regions: regions.Regions, syndic: str) -> None:
        self._tx = tx
        self._regions = known_regions
        self._syndic = syndic
        #: Whether it has had a roster or grains, which take storage outside the event log.
        self.has_described_minions = False

    def _is_own(self, minion: object) -> bool:
        is_id = isinstance(minion, str) and is_name(minion)
        return is_id and self._regions.may_speak_for(str(minion)) == self._syndic

    def store(self, body: bytes) -> None:
        record, size = _decode(body), len(body)
        self.has_described_minions |= isinstance(record, records.Roster | records.PassedGrains)
        if isinstance(record, records.Roster):
            self._store_roster(record.minions)
        elif isinstance(record, records.PassedGrains):
            check_size("the grains", size, 2 * MAX_GRAINS_BYTES)
            # The grains of another region's minion are skipped. `_store_roster` reports it.
            if self._is_own(record.minion):
                fleet.store_grains(self._tx, record.minion, normalise(record.grains))
        elif record.minion and not self._is_own(record.minion):
            raise Refused(f"{self._syndic} may not speak for {record.minion}", hint=_HINT)
        elif isinstance(record, records.PassedEvent):
            self._store_event(record)
        elif isinstance(record, records.PassedLease):
            self._store_lease(record)
        else:
            check_size("the return", size, MAX_RETURN_BYTES + (64 << 10))
            self._store_return(record)

    def _store_roster(self, reported: dict[str, bool]) -> None:
        tx, syndic = self._tx, self._syndic
        own = {minion: int(up) for minion, up in reported.items() if self._is_own(minion)}
        sql = "SELECT minion, connected FROM regional_minions WHERE syndic = ?"
        before: dict[str, int] = dict(tx.query(sql, syndic))
        stale = [(syndic, m) for m, up in before.items() if own.get(m) != up]
        fresh = [(syndic, m, up) for m, up in own.items() if before.get(m) != up]
        tx.execute_many("DELETE FROM regional_minions WHERE syndic = ? AND minion = ?", stale)
        tx.execute_many("INSERT INTO regional_minions VALUES (?, ?, ?)", fresh)
        gone = [(minion,) for minion in before.keys() - own.keys() if self._is_own(minion)]
        tx.execute_many("DELETE FROM minions WHERE minion = ?", gone)
        if stale or fresh:
            tx.notify(regions.TOPIC)
        for minion in own.keys() - before.keys():
            tx.notify(outbox.TOPIC, minion)
        if foreign := sorted(reported.keys() - own.keys()):
            tag = "sentinel/master/refused"
            reasons = [f"{syndic} may not speak for {each}: {_HINT}" for each in foreign[:10]]
            data = {"id": syndic, "records": len(foreign), "reasons": reasons}
            log.emit(tx, tag, data, id=derive_id(tag, syndic, *foreign))

    def _own_id(self, id: str | None) -> str | None:
        """The event's id here: the same on each resend, and different for each region."""
        return id and minion_event_id(self._syndic, id)

    def _store_event(self, record: records.PassedEvent) -> None:
        tag, origin = parse_tag(record.tag), record.minion or self._syndic
        own_prefixes = (f"sentinel/beacon/{origin}/", f"sentinel/minion/{origin}/")
        if tag.startswith("sentinel/") and not (record.minion and tag.startswith(own_prefixes)):
            tag = parse_tag(f"sentinel/syndic/{self._syndic}/{tag.removeprefix('sentinel/')}")
        data = parse_data(record.data)
        # Rules target `data.id`, so it must not name a minion outside this region.
        if record.minion or not self._is_own(data.get("id")):
            data["id"] = origin
        id, cause = str(self._own_id(record.id)), self._own_id(record.cause.event)
        event = Event(id, tag, record.time, origin, data, time.time(), cause, record.cause.depth)
        # A region shows its own minions' problems.
        notices = [] if tag == problems.report_tag(origin) else store_if_report(self._tx, event)
        self._mark_judged([id, *notices], record.judged)
        log.append_external(self._tx, event)

    def _was_given(self, jid: str | None, minion: str) -> bool:
        sql = "SELECT 1 FROM outbox WHERE jid = ? AND minion = ?"
        return bool(jid and self._tx.query(sql, jid, minion))

    def _store_lease(self, passed: records.PassedLease) -> None:
        lease = passed.record.lease
        job = self._was_given(lease.jid, passed.minion) and outbox.find(self._tx, str(lease.jid))
        cause = job.cause if job else replace(lease.cause, event=self._own_id(lease.cause.event))
        record = replace(passed.record, lease=replace(lease, cause=cause))
        event_id = lease_records.record_change(self._tx, passed.minion, record)
        self._mark_judged([event_id], passed.judged)

    def _store_return(self, record: records.PassedReturn) -> None:
        jid, minion = record.jid, record.minion
        result = replace(record.result, value=normalise(record.result.value))
        if record.judged and self._was_given(jid, minion):
            self._mark_judged([derive_id(f"sentinel/job/{jid}/ret/{minion}")], record.judged)
        outbox.record_returns_later(self._tx, minion, {jid: result})

    def _mark_judged(self, events: Iterable[str], rules: list[str]) -> None:
        reason = f"the region {self._syndic} has judged it"
        for event in events if rules else ():
            reports = [RuleReport(rule, "", "passed", reason) for rule in rules]
            minion_reports.store_reports(self._tx, event, reports)
