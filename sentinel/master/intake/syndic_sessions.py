"""Stores what regional masters (syndics) send, and hands them their minions' jobs."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import msgspec

from sentinel.bus import wire
from sentinel.bus.server import Session
from sentinel.control.access import addresses
from sentinel.control.eventlog import log as eventlog
from sentinel.control.jobs import outbox, regions
from sentinel.control.jobs.fleet import Fleet
from sentinel.core.store.database import Store
from sentinel.master.intake import delivery
from sentinel.master.intake.delivery import Send
from sentinel.master.intake.quotas import Quotas
from sentinel.master.services import Presence
from sentinel.master.syndic.receiver import Receiver
from sentinel.model.names import derive_id
from sentinel.model.values import MAX_EVENT_BYTES

log = logging.getLogger(__name__)

_JOBS_AT_ONCE = 100


class _Peer:
    def __init__(self, session: Session) -> None:
        self.session = session
        #: Bounded by the session's credit.
        self.unread: list[wire.FromMinion] = []
        self.welcomed = False
        #: Sent, and not yet taken.
        self.offered: list[wire.Delivery] = []
        #: The minions that may have jobs.
        self.due: dict[str, None] = {}
        self.job_cursors = defaultdict[str, delivery.JobCursor](delivery.JobCursor)


class SyndicSessions:
    """One thread that serves all syndics, so that a busy region does not delay direct minions."""

    def __init__(self, store: Store, fleet: Fleet) -> None:
        self._store = store
        self._regions = fleet.regions
        syndics = fleet.settings.syndics
        # Regions do not wait for the reactor, so only a rate limit protects it from them.
        self._quotas = {
            name: Quotas(store, each.quota, needs_rate=True) for name, each in syndics.items()
        }
        self._peers: dict[str, _Peer] = {}
        self._lock = threading.Lock()
        #: The minions that have new jobs; None if any may.
        self._with_new_jobs: set[str] | None = set()
        self._woken = threading.Event()
        self.wake = self._woken.set
        if syndics:
            store.listen(regions.TOPIC, fleet.regions.note_change)
            store.listen(outbox.TOPIC, self._on_new_jobs)

    def deliver(self, session: Session, message: wire.FromMinion) -> None:
        """Take a message from the bus thread. It never waits for the store."""
        if isinstance(message, wire.Hello):
            self._peers[session.minion] = _Peer(session)
        self._peers[session.minion].unread.append(message)
        self.wake()

    def _on_new_jobs(self, minions: Iterable[str] | None) -> None:
        with self._lock:
            if minions is None:
                self._with_new_jobs = None
            elif self._with_new_jobs is not None:
                self._with_new_jobs.update(minions)
        self.wake()

    def step(self, send: Send) -> None:
        self._woken.clear()
        pause = 1.0
        for peer in [each for each in list(self._peers.values()) if each.session.open]:
            name = peer.session.minion
            for message in list(peer.unread):
                lane = message.lane if isinstance(message, wire.Batch) else None
                if lane and (wait := self._quotas[name].open_at(name, lane) - time.monotonic()) > 0:
                    pause = min(pause, wait)
                    continue
                reply = self._serve(peer, message)
                peer.unread.remove(message)
                if reply:
                    send(peer.session, reply)
        self._send_jobs(send)
        self._woken.wait(pause)

    def _serve(self, peer: _Peer, message: wire.FromMinion) -> wire.FromMaster | None:
        name = peer.session.minion
        if isinstance(message, wire.Hello):
            if not message.syndic:
                log.error("%s is listed under syndics, but has connected as a minion", name)
                return None
            if addresses.has_changed(self._store, name, peer.session.address):
                with self._store.transaction() as tx:
                    addresses.store_if_changed(tx, name, peer.session.address)
            welcome = delivery.welcome(self._store, name, message)
            welcome.syndic = peer.welcomed = True
            self._on_new_jobs(None)
            return welcome
        with self._store.transaction() as tx:
            if isinstance(message, wire.Batch):
                receiver, head = Receiver(tx, self._regions, name), eventlog.head(tx)
                refusals = delivery.apply_to_each(receiver.store, message.records)
                delivery.finish_batch(tx, name, message, refusals)
                is_repeat = not receiver.has_described_minions and eventlog.written_head(tx) == head
                self._quotas[name].charge(tx, name, message, is_repeat=is_repeat)
                return delivery.acknowledgement(message)
            outbox.mark_delivered(tx, [(each.job.jid, each.minion) for each in peer.offered])
        peer.offered = []
        return None

    def _send_jobs(self, send: Send) -> None:
        with self._lock:
            with_new_jobs, self._with_new_jobs = self._with_new_jobs, set()
        try:
            regional = self._regions.minions()
            for minion in regional if with_new_jobs is None else with_new_jobs & regional.keys():
                if peer := self._peers.get(regional[minion].syndic):
                    peer.due[minion] = None
            for peer in list(self._peers.values()):
                if peer.welcomed and peer.session.open and not peer.offered:
                    peer.offered = self._next_jobs(peer, regional)
                    if peer.offered:
                        send(peer.session, wire.Jobs(peer.session.minion, peer.offered))
        except BaseException:
            for peer in list(self._peers.values()):
                peer.job_cursors.clear()
            self._on_new_jobs(None)
            raise

    def _next_jobs(
        self, peer: _Peer, regional: Mapping[str, regions.Regional]
    ) -> list[wire.Delivery]:
        deliveries: list[wire.Delivery] = []
        size = 0
        for minion in list(peer.due):
            if size > MAX_EVENT_BYTES or len(deliveries) >= _JOBS_AT_ONCE:
                break
            del peer.due[minion]
            is_in_region = minion in regional and regional[minion].syndic == peer.session.minion
            if page := is_in_region and self._page(peer, minion):
                peer.due[minion] = None
                deliveries += page
                size += len(msgspec.msgpack.encode(page))
        return deliveries

    def _page(self, peer: _Peer, minion: str) -> list[wire.Delivery]:
        """The minion's next jobs. A syndic is also told whom each is for, and who asked."""
        page = delivery.next_jobs(self._store, {minion: peer.job_cursors[minion]}).get(minion, [])
        ids = [derive_id(f"sentinel/job/{each.job.jid}/new") for each in page]
        users = {e.data["jid"]: e.data["user"] for e in eventlog.by_id(self._store, ids)}
        for each in page:
            each.minion, each.user = minion, users.get(each.job.jid, "")
        return page


class _ViaSyndic(NamedTuple):
    vitals: wire.Heartbeat | None = None


class RegionalPresence(Mapping[str, Presence]):
    """Who is connected: to this master, or to a syndic that is."""

    def __init__(self, direct: Mapping[str, Presence], known_regions: regions.Regions) -> None:
        self._direct = direct
        self._regions = known_regions

    def __getitem__(self, name: str) -> Presence:
        if not (regional := self._regions.minions().get(name)):
            return self._direct[name]
        if regional.connected and regional.syndic in self._direct:
            return _ViaSyndic()
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return iter([name for name in {*self._direct, *self._regions.minions()} if name in self])

    def __len__(self) -> int:
        return sum(1 for _ in self)
