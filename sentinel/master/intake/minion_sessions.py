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
from sentinel.control.guards import pauses_and_silences
from sentinel.control.jobs import outbox
from sentinel.control.jobs.fleet import GRAINS_TOPIC
from sentinel.core.store.database import Store, Transaction
from sentinel.master.intake import backpressure, delivery, minion_records
from sentinel.master.intake.delivery import Send
from sentinel.master.intake.quotas import Quotas, weight
from sentinel.master.reactor.rule_distribution import RuleDistributor

log = logging.getLogger(__name__)

_RECORDS_PER_COMMIT = 2000
_CONFIRMING_SECONDS = 3.0
_OBEYED = wire.RuleSetApplied()


class _Peer:
    def __init__(self, session: Session, orders: str) -> None:
        self.session = session
        #: The digest of the orders that it has, or has been sent.
        self.orders = orders
        #: Each change that may touch its orders is counted: as made, as sent, and as confirmed.
        self.changes, self.told, self.obeyed = 1, 0, 0
        #: From the bus thread, and then sorted into the next three. All are bounded by credit.
        self.arrived: list[wire.FromMinion] = []
        #: Batches that are over the quota, with when each is due. Their credit stays spent.
        self.held: list[tuple[float, wire.Batch]] = []
        #: A batch of events that waits for the reactor.
        self.paced: wire.Batch | None = None
        #: For its next turn.
        self.unread: list[wire.FromMinion] = []
        #: How far its clock was behind this one's when its last batch of events came.
        self.clock_lag = 0.0
        self.ready_for_jobs = False
        self.may_have_jobs = False
        self.job_cursor = delivery.JobCursor()


class MinionSessions:
    def __init__(self, store: Store, protected: Callable[[], list[str]], quotas: Quotas) -> None:
        self._quotas = quotas
        self._slowed: dict[str, _Peer] = {}
        self._store = store
        self._pacer = backpressure.Backpressure(store)
        self._may_admit = False
        self._protected = protected
        self._peers: dict[str, _Peer] = {}
        #: The minions that need attention, in the order that they came to.
        self._line: dict[str, None] = {}
        self._changed = threading.Condition()
        self._confirmed = threading.Condition()
        #: Set once the rules are loaded.
        self.dispatch: RuleDistributor | None = None
        store.listen(cursors.topic(backpressure.CURSOR), self._note_judged)
        store.listen(outbox.TOPIC, self._note_jobs)
        store.listen(pauses_and_silences.TOPIC, lambda _: self._note_orders(None))
        store.listen(GRAINS_TOPIC, self._note_orders)

    def deliver(self, session: Session, message: wire.FromMinion) -> None:
        """For the bus thread; it never waits for the store."""
        with self._changed:
            if isinstance(message, wire.Hello):
                self._peers[session.minion] = _Peer(session, message.orders)
            (peer := self._peers[session.minion]).arrived.append(message)
            if isinstance(message, wire.Batch) and message.clock:
                peer.clock_lag = time.time() - message.clock
            if not self._line:
                self._changed.notify()
            self._line[session.minion] = None

    def _note_judged(self, _: object) -> None:
        with self._changed:
            self._may_admit = True
            if self._pacer:
                self._changed.notify()

    def _note_jobs(self, minions: Iterable[str] | None) -> None:
        with self._changed:
            for minion in self._peers if minions is None else minions:
                if peer := self._peers.get(minion):
                    peer.may_have_jobs = True
                    self._line[minion] = None
            self._changed.notify()

    def _note_orders(self, minions: Iterable[str] | None) -> None:
        with self._changed:
            for minion in self._peers if minions is None else minions:
                if peer := self._peers.get(minion):
                    peer.changes += 1
                    self._line[minion] = None
            self._changed.notify()

    def reissue_orders(self) -> None:
        """For when a setting that they depend on may have changed."""
        if self.dispatch:
            self.dispatch.is_outdated = True
        self._note_orders(None)

    def confirm_orders(self) -> set[str]:
        """The minions that have their orders as they now stand. It waits for connected ones."""
        self._note_orders(None)
        with self._changed:
            wanted = {peer: peer.changes for peer in self._peers.values()}
        behind = list(wanted)

        def is_done() -> bool:
            while behind and (
                behind[-1].obeyed >= wanted[behind[-1]] or not behind[-1].session.open
            ):
                behind.pop()
            return not behind

        with self._confirmed:
            self._confirmed.wait_for(is_done, _CONFIRMING_SECONDS)
        return {p.session.minion for p, n in wanted.items() if p.obeyed >= n and p.session.open}

    def _brief(self, peers: Iterable[_Peer], send: Send) -> None:
        """One set of orders is on its way to a minion at a time."""
        due = {peer: peer.changes for peer in peers if peer.obeyed == peer.told != peer.changes}
        if not (self.dispatch and due):
            return
        in_force = pauses_and_silences.load(self._store)
        for peer, changes in due.items():
            orders = self.dispatch.orders_for(peer.session.minion, in_force)
            peer.told = changes
            if orders.digest == peer.orders:
                self._note_obeyed(peer)
            else:
                peer.orders = orders.digest
                send(peer.session, orders)

    def _note_obeyed(self, peer: _Peer) -> None:
        with self._confirmed:
            peer.obeyed = peer.told
            self._confirmed.notify_all()

    def wake(self) -> None:
        self._note_jobs(())

    def step(self, send: Send) -> None:
        """Serve the minions at the head of the line: one commit, and only then the answers."""
        turn = self._next_turn()
        try:
            for minion in self._pacer.admit():
                if (peer := self._peers.get(minion)) and peer.paced and peer.session.open:
                    self._let_in(peer, peer.paced)
                    peer.paced = turn[peer] = None
                    self._may_admit = True
            if self.dispatch and self.dispatch.take_up_rules():
                self._note_orders(None)
            if any(self._must_store(peer, m) for peer in turn for m in peer.unread):
                with self._store.transaction() as tx:
                    self._record(tx, turn)
            for peer in turn:
                if _OBEYED in peer.unread:
                    self._note_obeyed(peer)
                    peer.unread.remove(_OBEYED)
            # Before the welcome, so that a pause comes before all that the minion then does.
            self._brief(turn, send)
            for peer in turn:
                while peer.unread:
                    if reply := self._reply(peer, peer.unread[0]):
                        send(peer.session, reply)
                    del peer.unread[0]
            self._hand_out([p for p in turn if p.ready_for_jobs and p.may_have_jobs], send)
        except BaseException:
            with self._changed:
                self._line.update(dict.fromkeys(peer.session.minion for peer in turn))
                self._may_admit = True
            raise

    def _next_turn(self) -> dict[_Peer, None]:
        turn: dict[_Peer, None] = {}
        records = 0
        with self._changed:
            pause = min(self._release_due(), self._pacer.pause())
            if not (self._line or (self._may_admit and self._pacer)):
                self._changed.wait(pause)
            self._may_admit = False
            for minion in list(itertools.islice(self._line, _RECORDS_PER_COMMIT)):
                del self._line[minion]
                if (peer := self._peers.get(minion)) and not peer.session.open:
                    del self._peers[minion]  # It will send again what was not acknowledged.
                elif peer:
                    turn[peer] = None
                    if (records := records + self._sort(peer)) >= _RECORDS_PER_COMMIT:
                        break
        return turn

    def _sort(self, peer: _Peer) -> int:
        """Returns how many records it has for this turn."""
        minion = peer.session.minion
        for message in peer.arrived:
            if not isinstance(message, wire.Batch):
                peer.unread.append(message)
            elif (due := self._quotas.open_at(minion, message.lane)) > time.monotonic():
                self._hold(peer, message, due)
            elif message.lane == "events":
                peer.paced, ration = message, self._quotas.ration(minion, message.lane)
                self._pacer.enter(minion, weight(message.records[:ration]))
            else:
                self._let_in(peer, message)
        peer.arrived.clear()
        return sum(len(m.records) for m in peer.unread if isinstance(m, wire.Batch))

    def _hold(self, peer: _Peer, batch: wire.Batch, due: float) -> None:
        """Here, and not by a late answer, since a new connection starts with fresh credit."""
        peer.held.append((due, batch))
        self._slowed[peer.session.minion] = peer

    def _let_in(self, peer: _Peer, batch: wire.Batch) -> None:
        ration = self._quotas.ration(peer.session.minion, batch.lane)
        if ration and (rest := batch.records[ration:]):
            self._hold(peer, wire.Batch(batch.lane, batch.last, rest), 0)
            batch = delivery.PartialBatch(
                batch.lane, batch.last, batch.records[:ration], left=len(rest)
            )
        peer.unread.append(batch)

    def _release_due(self) -> float:
        """Returns how long to wait before looking again."""
        now, pause = time.monotonic(), 1.0
        for minion, peer in list(self._slowed.items()):
            if not peer.session.open:
                peer.held.clear()
            if due := [batch for when, batch in peer.held if when <= now]:
                peer.arrived += due
                peer.held = [each for each in peer.held if each[0] > now]
                self._line[minion] = None
            if not peer.held:
                del self._slowed[minion]
            pause = min([pause, *(when - now for when, _ in peer.held)])
        return pause

    def _reply(self, peer: _Peer, message: wire.FromMinion) -> wire.FromMaster | None:
        if isinstance(message, wire.Batch):
            return delivery.acknowledgement(message)
        peer.ready_for_jobs = peer.may_have_jobs = True
        if not isinstance(message, wire.Hello):
            return None
        welcome = delivery.welcome(self._store, peer.session.minion, message)
        welcome.protected = self._protected()
        if message.restored:
            welcome.leases = lease_records.reminder(self._store, peer.session.minion)
        return welcome

    def _hand_out(self, peers: list[_Peer], send: Send) -> None:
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

    def _record(self, tx: Transaction, turn: Iterable[_Peer]) -> None:
        taken, alone = [], len(self._peers) == 1
        for peer in turn:
            minion = peer.session.minion
            for message in peer.unread:
                if isinstance(message, wire.Batch):
                    log.debug("%d record(s) from %s", len(message.records), minion)
                    minion_records.take(tx, minion, message, peer.clock_lag)
                    self._quotas.charge(tx, minion, message, alone=alone)
                elif isinstance(message, wire.Taken):
                    taken += [(jid, minion) for jid in message.jids]
                elif isinstance(message, wire.Hello):
                    minion_records.take_grains(tx, minion, message)
                    addresses.keep(tx, minion, peer.session.address)
                    if message.restored:
                        outbox.assume_delivered(tx, minion)
        outbox.mark_delivered(tx, taken)
