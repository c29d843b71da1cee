"""Joins the bus to the store: commits what minions send, and hands out their jobs."""

import itertools
import logging
import threading
import time
from collections.abc import Callable, Iterable

from sentinel.bus import wire
from sentinel.bus.server import Session
from sentinel.control import lease_records
from sentinel.control.access import addresses
from sentinel.control.eventlog import cursors
from sentinel.control.eventlog import log as eventlog
from sentinel.control.guards import pauses_and_silences, rule_adjustments
from sentinel.control.jobs import outbox
from sentinel.control.jobs.fleet import GRAINS_TOPIC
from sentinel.core.store.database import Store, Transaction
from sentinel.master.intake import backpressure, delivery, minion_records
from sentinel.master.intake.admission import Admission
from sentinel.master.intake.delivery import Send
from sentinel.master.intake.quotas import Quotas, weight
from sentinel.master.reactor.rule_distribution import RuleDistributor
from sentinel.model.records import Stream

log = logging.getLogger(__name__)

_MINIONS_PER_COMMIT = 1000
_CONFIRMING_SECONDS = 3.0
#: Repeats come in large batches, and looking for them costs a batch its own writes.
_REPEATS_WEIGHT = 8 << 10
_APPLIED = wire.RuleSetApplied()


class _Peer:
    """The state of one minion's connection."""

    def __init__(self, session: Session, digest: str) -> None:
        self.session = session
        #: The digest of the rule set that it has, or has been sent.
        self.digest = digest
        #: Counts of the changes that may affect its rule set: made, sent and applied.
        self.changes, self.sent, self.applied = 1, 0, 0
        #: Messages from the bus thread. Credit bounds them.
        self.arrived: list[wire.FromMinion] = []
        #: Messages to handle in its next turn.
        self.unread: list[wire.FromMinion] = []
        #: How far its clock was behind this one's when its last batch of events came.
        self.clock_lag = 0.0
        #: The streams that have brought something new. After a restore, repeats come first.
        self.past_repeats: set[Stream] = set()
        self.ready_for_jobs = False
        self.may_have_jobs = False
        self.job_cursor = delivery.JobCursor()


class MinionSessions:
    """One thread that serves all minions in turns, with one commit for each turn."""

    def __init__(self, store: Store, protected: Callable[[], list[str]], quotas: Quotas) -> None:
        self._quotas = quotas
        self._store = store
        self._admission = Admission(quotas, backpressure.Backpressure(store))
        self._may_admit = False
        self._protected = protected
        self._peers: dict[str, _Peer] = {}
        #: The minions that need a turn, in order of arrival.
        self._queue: dict[str, None] = {}
        self._changed = threading.Condition()
        self._confirmed = threading.Condition()
        #: Set once the rules are loaded.
        self.distributor: RuleDistributor | None = None
        store.listen(cursors.topic(backpressure.CURSOR), self._on_reactor_progress)
        store.listen(outbox.TOPIC, self._on_new_jobs)
        store.listen(pauses_and_silences.TOPIC, lambda _: self._on_rule_change(None))
        store.listen(GRAINS_TOPIC, self._on_rule_change)

    def deliver(self, session: Session, message: wire.FromMinion) -> None:
        """Take a message from the bus thread. It never waits for the store."""
        with self._changed:
            if isinstance(message, wire.Hello):
                self._peers[session.minion] = _Peer(session, message.orders)
            (peer := self._peers[session.minion]).arrived.append(message)
            if isinstance(message, wire.Batch) and message.clock:
                peer.clock_lag = time.time() - message.clock
            if not self._queue:
                self._changed.notify()
            self._queue[session.minion] = None

    def _on_reactor_progress(self, _: object) -> None:
        with self._changed:
            self._may_admit = True
            if self._admission.is_waiting_for_reactor():
                self._changed.notify()

    def _on_new_jobs(self, minions: Iterable[str] | None) -> None:
        with self._changed:
            for minion in self._peers if minions is None else minions:
                if peer := self._peers.get(minion):
                    peer.may_have_jobs = True
                    self._queue[minion] = None
            self._changed.notify()

    def _on_rule_change(self, minions: Iterable[str] | None) -> None:
        with self._changed:
            for minion in self._peers if minions is None else minions:
                if peer := self._peers.get(minion):
                    peer.changes += 1
                    self._queue[minion] = None
            self._changed.notify()

    def resend_rule_sets(self) -> None:
        """Call it when a setting that the rule sets depend on may have changed."""
        if self.distributor:
            self.distributor.is_outdated = True
        self._on_rule_change(None)

    def confirm_rule_sets(self) -> set[str]:
        """Wait a moment for connected minions, and return those that have the current rule set."""
        self._on_rule_change(None)
        with self._changed:
            wanted = {peer: peer.changes for peer in self._peers.values()}
        behind = list(wanted)

        def is_done() -> bool:
            while behind and (
                behind[-1].applied >= wanted[behind[-1]] or not behind[-1].session.open
            ):
                behind.pop()
            return not behind

        with self._confirmed:
            self._confirmed.wait_for(is_done, _CONFIRMING_SECONDS)
        return {p.session.minion for p, n in wanted.items() if p.applied >= n and p.session.open}

    def _send_rule_sets(self, peers: Iterable[_Peer], send: Send) -> None:
        """Send changed rule sets. Only one is on its way to a minion at a time."""
        due = {peer: peer.changes for peer in peers if peer.applied == peer.sent != peer.changes}
        if not (self.distributor and due):
            return
        in_force = pauses_and_silences.load(self._store)
        adjustments = rule_adjustments.load(self._store)
        for peer, changes in due.items():
            rule_set = self.distributor.rule_set_for(peer.session.minion, in_force, adjustments)
            peer.sent = changes
            if rule_set.digest == peer.digest:
                self._mark_applied(peer)
            else:
                peer.digest = rule_set.digest
                send(peer.session, rule_set)

    def _mark_applied(self, peer: _Peer) -> None:
        with self._confirmed:
            peer.applied = peer.sent
            self._confirmed.notify_all()

    def wake(self) -> None:
        self._on_new_jobs(())

    def step(self, send: Send) -> None:
        """Serve the minions at the head of the queue: one commit, and only then the answers."""
        turn = self._next_turn()
        try:
            for session, batch in self._admission.admit(time.monotonic()):
                if (peer := self._peers.get(session.minion)) and peer.session is session:
                    peer.unread.append(batch)
                    turn[peer] = None  # `turn` is an ordered set.
                self._may_admit = True
            if self.distributor and self.distributor.refresh():
                self._on_rule_change(None)
            if any(self._must_store(peer, m) for peer in turn for m in peer.unread):
                self._store_messages(turn)
            for peer in turn:
                if _APPLIED in peer.unread:
                    self._mark_applied(peer)
                    peer.unread.remove(_APPLIED)
            # Before the welcome, so that a pause comes before all that the minion then does.
            self._send_rule_sets(turn, send)
            for peer in turn:
                while peer.unread:
                    if reply := self._reply(peer, peer.unread[0]):
                        send(peer.session, reply)
                    del peer.unread[0]
            self._send_jobs([p for p in turn if p.ready_for_jobs and p.may_have_jobs], send)
        except BaseException:
            with self._changed:
                self._queue.update(dict.fromkeys(peer.session.minion for peer in turn))
                self._may_admit = True
            raise

    def _next_turn(self) -> dict[_Peer, None]:
        turn: dict[_Peer, None] = {}
        with self._changed:
            if not (self._queue or (self._may_admit and self._admission.is_waiting_for_reactor())):
                self._changed.wait(min(self._admission.pause(time.monotonic()), 1.0))
            self._may_admit = False
            for minion in list(itertools.islice(self._queue, _MINIONS_PER_COMMIT)):
                del self._queue[minion]
                if (peer := self._peers.get(minion)) and not peer.session.open:
                    del self._peers[minion]  # It will send again what was not acknowledged.
                elif peer:
                    turn[peer] = None
                    self._sort_arrivals(peer)
        return turn

    def _sort_arrivals(self, peer: _Peer) -> None:
        for message in peer.arrived:
            if isinstance(message, wire.Batch):
                self._admission.offer(peer.session, message)
            else:
                peer.unread.append(message)
        peer.arrived.clear()

    def _reply(self, peer: _Peer, message: wire.FromMinion) -> wire.FromMaster | None:
        if isinstance(message, wire.Batch):
            return delivery.acknowledgement(message)
        peer.ready_for_jobs = peer.may_have_jobs = True
        if not isinstance(message, wire.Hello):
            return None
        welcome = delivery.welcome(self._store, peer.session.minion, message)
        welcome.protected = self._protected()
        if message.restored:
            known = lease_records.leases_to_restore(self._store, peer.session.minion)
            welcome.leases, welcome.more_leases = known
        return welcome

    def _send_jobs(self, peers: list[_Peer], send: Send) -> None:
        for peer in peers:
            peer.may_have_jobs = False
        try:
            pages = delivery.next_jobs(self._store, {p.session.minion: p.job_cursor for p in peers})
        except BaseException:
            for peer in peers:
                peer.may_have_jobs = True
            raise
        for peer in peers:
            if page := pages.get(peer.session.minion):
                peer.ready_for_jobs = False
                send(peer.session, wire.Jobs(peer.session.minion, page))

    def _must_store(self, peer: _Peer, message: wire.FromMinion) -> bool:
        if not isinstance(message, wire.Hello):
            return not isinstance(message, wire.RuleSetApplied)
        minion = peer.session.minion
        return (
            message.restored
            or minion_records.has_new_grains(self._store, minion, message)
            or addresses.has_changed(self._store, minion, peer.session.address)
        )

    def _store_messages(self, turn: Iterable[_Peer]) -> None:
        batches = [
            (peer, minion_records.parse_batch(peer.session.minion, each, peer.clock_lag))
            for peer in turn
            for each in peer.unread
            if isinstance(each, wire.Batch)
        ]
        taken: set[tuple[str, str]] = set()
        with self._store.transaction() as tx:
            for peer, message in [(each, m) for each in turn for m in each.unread]:
                minion = peer.session.minion
                if isinstance(message, wire.Taken):
                    taken.update((jid, minion) for jid in message.jids)
                elif isinstance(message, wire.Hello):
                    minion_records.store_grains(tx, minion, message)
                    addresses.store_if_changed(tx, minion, peer.session.address)
                    if message.restored:
                        outbox.assume_delivered(tx, minion)
            for peer, parsed in batches:
                # A job that returns in this commit need not be stored as delivered first.
                taken -= {(jid, peer.session.minion) for jid in self._store_batch(tx, peer, parsed)}
            outbox.mark_delivered(tx, taken)

    def _store_batch(
        self, tx: Transaction, peer: _Peer, parsed: minion_records.ParsedBatch
    ) -> Iterable[str]:
        """Store and charge a batch, and return the ids of the jobs whose returns it has."""
        minion, batch = peer.session.minion, parsed.batch
        log.debug("%d record(s) from %s", len(parsed.records), minion)
        may_repeat = (
            batch.stream() not in peer.past_repeats and weight(batch.records) >= _REPEATS_WEIGHT
        )
        head = eventlog.written_head(tx) if may_repeat else None
        returned = minion_records.store_records(tx, minion, parsed)
        is_repeat = may_repeat and eventlog.written_head(tx) == head
        if may_repeat and not is_repeat:
            peer.past_repeats.add(batch.stream())
        self._quotas.charge(tx, minion, batch, alone=len(self._peers) == 1, is_repeat=is_repeat)
        return returned
