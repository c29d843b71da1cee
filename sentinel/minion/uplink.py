"""Keeps the minion connected: the spool goes up, and jobs come down."""

import logging
import random
import threading
import time
from contextlib import closing, suppress

from sentinel.beacons import health
from sentinel.bus import wire
from sentinel.bus.dialler import as_they_answer
from sentinel.bus.enrolment import Answer, MalformedMessage
from sentinel.bus.keys import fingerprint
from sentinel.bus.link import Disconnected, Link
from sentinel.core import problems
from sentinel.core.backoff import retry_delay
from sentinel.core.store.connection import StoreError
from sentinel.core.wakeup import Wakeup
from sentinel.minion.grains import packed_grains
from sentinel.minion.identity import enrol, enrolment_port, minion_key
from sentinel.minion.job_inbox import JobInbox
from sentinel.minion.restore_detector import RestoreDetector
from sentinel.minion.rule_set_store import RuleSetStore
from sentinel.minion.services import MinionServices
from sentinel.model.errors import Invalid, Refused, SentinelError, explain
from sentinel.model.problems import by_file
from sentinel.model.records import LANES, Lane
from sentinel.model.rule_set import MinionRuleSet

log = logging.getLogger(__name__)

_WAITING_FOR: dict[Answer, str] = {
    "unaccepted": "this minion's key ({key}) waits to be accepted: `sentinel key -a {id}`",
    "rejected": "this minion's key is rejected; `sentinel key -d {id}` lets it ask again",
    "denied": "this minion's key is denied, since its id has another key or its key another id; "
    "`sentinel key -F` shows which",
    "busy": "it is too busy, has lost its store, or has too many unaccepted keys",
}


class Uplink:
    def __init__(
        self,
        parts: MinionServices,
        inbox: JobInbox,
        amnesia: RestoreDetector,
        orders: RuleSetStore,
        bell: Wakeup,
        stopping: threading.Event,
    ) -> None:
        self._parts = parts
        self._config = parts.config
        self._settings = parts.config.settings
        self._inbox = inbox
        self._amnesia = amnesia
        self._orders = orders
        #: Set once a master has been asked, or could not be, whether this store is a copy.
        self.has_asked = threading.Event()
        self.has_connected = threading.Event()
        self._bell = bell
        self._stopping = stopping
        self._key = minion_key(parts.config)
        self._transport_keys: dict[str, bytes] = {}
        self._failures = self._connections = 0
        self._told: dict[str, str] = {}

    def step(self) -> None:
        """Stay with the first master that accepts this minion, and then wait a random while."""
        pause, masters = None, self._parts.masters
        addresses = masters.addresses(lambda name: self._tell(name, "its name does not resolve"))
        for address, answer in as_they_answer(addresses, self._enrol):
            if isinstance(answer, MalformedMessage | Refused | _Unreachable):
                self._tell(address, str(answer))
            elif isinstance(answer, Exception):
                raise answer
            elif answer == "accepted":
                connections = self._connections
                self._connect(address)
                masters.note(address, works=False)
                if self._connections > connections:
                    break
            else:
                self._tell_refusal(address, answer)
                if answer == "unaccepted":
                    pause = self._settings.acceptance_wait_time * random.uniform(0.5, 1)
        self.has_asked.set()
        self._failures += 1
        self._stopping.wait(pause or retry_delay(self._failures, 0.1, self._settings.reconnect_max))

    def _tell(self, master: str, trouble: str) -> None:
        """Once, however often it is tried."""
        level = logging.DEBUG if self._told.get(master) == trouble else logging.WARNING
        self._told[master] = trouble
        log.log(level, "master %s: %s", master, trouble)

    def _tell_refusal(self, address: str, answer: Answer) -> None:
        names = {"id": self._config.id, "key": fingerprint(self._key.public)}
        trouble = _WAITING_FOR[answer].format_map(names)
        if answer == "unaccepted" and self._settings.enrol_token:
            trouble += "; enrol_token is wrong, spent, expired or for another id"
        self._tell(address, trouble)

    def _connect(self, address: str) -> None:
        port, heartbeat = self._settings.master_port, self._settings.heartbeat
        master_key = self._transport_keys[address]
        try:
            with closing(Link(address, port, self._key, master_key, heartbeat, self._bell)) as link:
                self._converse(address, link, heartbeat)
        except (Disconnected, Refused) as error:
            self._tell(address, str(error))
        finally:
            self._parts.connection = 0

    def _enrol(self, address: str) -> Answer:
        # It may have been rotated, even by another process.
        self._key, port = minion_key(self._config), enrolment_port(self._config)
        try:
            answer, key = enrol(self._config, address, self._key)
        except (OSError, MalformedMessage) as error:
            # A flood on the open port must not keep a known minion from the bus.
            if address in self._transport_keys and not isinstance(error, ConnectionRefusedError):
                return "accepted"
            raise _Unreachable(f"port {port}: {explain(error)}") from None
        self._transport_keys[address] = key
        return answer

    def _converse(self, address: str, link: Link, heartbeat: float) -> None:
        spool = self._parts.spool
        restored = self._amnesia.is_pending()
        held = self._orders.current.digest
        link.send(wire.Hello(wire.VERSION, heartbeat, restored, self._grains(), orders=held))
        #: Where each lane that has credit sends from.
        credit: dict[Lane, int] = {}
        while not self._stopping.is_set():
            message = link.receive()
            if isinstance(message, wire.Welcome):
                self._parts.protection.keep_masters_list(message.protected)
                self._catch_up(message, restored=restored)
                credit = {lane: spool.resume(lane, message.marks.get(lane)) for lane in LANES}
                # On a full disk, the minion must still connect and hand over its events.
                with suppress(StoreError):
                    problems.send_again(self._parts.store, spool, restored=restored)
                log.info("connected to master %s", address)
                self._failures, self._told = 0, {}
                self._parts.masters.note(address, works=True)
                self._parts.connection = self._connections = self._connections + 1
                self.has_connected.set()
                link.vitals = self._vitals
                link.beat()
            elif isinstance(message, wire.Stored):
                spool.acknowledge(message.lane, message.seq)
                credit[message.lane] = message.seq
            elif isinstance(message, MinionRuleSet):
                self._orders.take(message)
                link.send(wire.RuleSetApplied())
            elif isinstance(message, wire.Jobs):
                if message.minion != self._config.id:
                    raise Refused("it sent another minion's jobs")
                self._inbox.take(message.deliveries)
                link.send(wire.Taken([delivery.job.jid for delivery in message.deliveries]))
            for lane, after in list(credit.items()):
                upto = self._orders.sendable() if lane == "events" else None
                if outgoing := spool.read(lane, after, upto):
                    link.send(wire.Batch(lane, outgoing.last, outgoing.records, time.time()))
                    del credit[lane]

    def _vitals(self) -> wire.Heartbeat:
        beacons = sorted(
            (each["healthy"], name) for name, each in health.report(self._parts.store).items()
        )
        told = {name: healthy for healthy, name in beacons[: wire.MAX_BEACONS_TOLD]}
        return wire.Heartbeat(self._parts.spool.depth(), told)

    def _grains(self) -> bytes:
        try:
            grains, errors = packed_grains(self._config), []
        except Invalid as error:
            log.error("the master keeps the grains that it had: %s", error)
            grains, errors = b"", [error.within("the master keeps the grains that it had")]
        with suppress(StoreError):
            self._parts.report_problems("grains", by_file(errors))
        return grains

    def _catch_up(self, welcome: wire.Welcome, *, restored: bool) -> None:
        if restored:
            self._parts.leases.adopt(welcome.leases)
            self._parts.leases.clear_strays()
            self._amnesia.settle()
        elif self._parts.spool.has_forgotten("urgent", welcome.marks.get("urgent")):
            self._amnesia.note("its master holds later records")
            raise Disconnected("it remembers more than this minion; connecting again to catch up")
        self.has_asked.set()


class _Unreachable(SentinelError):
    pass
