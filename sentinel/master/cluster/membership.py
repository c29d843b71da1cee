"""This master's place among those that share its store.

One of them, the owner, has the duties that must not be done twice. It keeps them until it is
expelled, and an expelled master starts afresh, so no duty is ever handed back.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import msgspec

from sentinel.bus.keys import CA_FILE, MasterKeys
from sentinel.control.access.keyring import Keyring
from sentinel.control.eventlog import log as eventlog
from sentinel.core.config.settings import MasterConfig
from sentinel.core.store.connection import Reader, StoreError, StoreUnavailable, scalar
from sentinel.core.store.database import Store
from sentinel.core.store.heartbeat import MISSED_BEATS, MasterHeartbeat
from sentinel.core.store.schema import counter, set_counter
from sentinel.core.workers import Workers
from sentinel.master.cluster.master_info import MasterInfo, own_info, require_compatible
from sentinel.master.leader_tasks import remove_unused_cursors
from sentinel.master.operations.services import Services
from sentinel.model.errors import Halt, SentinelError
from sentinel.model.values import Data, to_json
from sentinel.reactor.rules import RuleSet

log = logging.getLogger(__name__)

_OWNER = "owner"
#: Masters are edited one after another, so a difference is reported only if it lasts.
_PATIENT_BEATS = 10
_decode = msgspec.json.Decoder(MasterInfo).decode


def _living_owner(db: Reader) -> int | None:
    sql = "SELECT id FROM masters WHERE id = (SELECT value FROM counters WHERE name = ?)"
    owner: int | None = scalar(db, sql, _OWNER)
    return owner


class ClusterMembership:
    def __init__(
        self, config: MasterConfig, store: Store, pulse: MasterHeartbeat, card: MasterInfo
    ) -> None:
        self._store, self._pulse, self._card = store, pulse, card
        self.id, self._config = pulse.id, config
        self._timeout = config.settings.master_timeout
        self.interval = self._timeout / MISSED_BEATS
        self.others = self._those_present()
        for other in self.others.values():
            require_compatible(card, other, config)
        pulse.join(to_json(card))
        self._called = threading.Event()
        self._departed: list[MasterInfo] = []
        self._is_owner, self._trouble = False, ""
        self._rules: RuleSet | None = None
        self._differing: dict[tuple[int, str], int] = {}

    def _those_present(self) -> dict[int, MasterInfo]:
        """A rival of its own name may be its earlier self, whose connections can outlive it.

        The roll expels that one once it has been silent for long enough.
        """
        own = self._card
        for _ in range(MISSED_BEATS + 1):
            others = {
                id: _decode(about) for id, about in self._pulse.list_live_masters().others.items()
            }
            if not any(c.name == own.name and c.runs_proxies for c in others.values()):
                break
            time.sleep(self.interval)
        return others

    def beat(self) -> None:
        try:
            self._pulse.beat(to_json(self._card))
            roll = self._pulse.list_live_masters()
        except Halt:
            raise
        except StoreError as error:
            # No longer wait than usual, or the first master to be back would expel the rest.
            is_news = not isinstance(error, StoreUnavailable) and error.message != self._trouble
            log.log(logging.ERROR if is_news else logging.DEBUG, "pulse: %s", error)
            self._trouble = error.message
            return
        self.others = {id: _decode(about) for id, about in roll.others.items()}
        self._departed += map(_decode, roll.expelled)
        self._called.set()

    def claim(self) -> bool:
        """Become the owner, if there is none."""
        if not self._is_owner and _living_owner(self._store) in (None, self.id):
            with self._store.transaction() as tx:
                if is_free := _living_owner(tx) in (None, self.id):
                    set_counter(tx, _OWNER, self.id)
            self._is_owner = is_free
        return self._is_owner

    def start(
        self, workers: Workers, services: Services, take_over: Callable[[], None] | None
    ) -> None:
        """`take_over` is for a master that is not yet the owner."""

        def attend() -> None:
            nonlocal take_over
            self._called.wait()
            self._called.clear()
            if workers.stopping.is_set():
                return
            if take_over and self.claim():
                take_over()
                take_over = None
                log.warning("this master has taken over as the owner")
                self._announce("took_over", name=self._card.name)
            while self._departed:
                log.warning("the master %s has left", self._departed[0].name)
                self._announce("left", name=self._departed[0].name)
                del self._departed[0]
            self._compare(services.rules())
            # Not sooner: a master that merely lacks a reader must not make it lose its place.
            if self._is_owner and self._agrees_on("forwarders", "syndic_master"):
                remove_unused_cursors(services)

        workers.repeat("masters", attend, self._called.set)
        workers.every("isolation", self.interval, lambda: self._mind_isolation(services.keyring))

    def _mind_isolation(self, keyring: Keyring) -> None:
        """A master that has lost the store must not keep minions from one that has not."""
        is_cut_off = bool(self.others) and time.monotonic() - self._pulse.beaten > self._timeout
        if is_cut_off and not keyring.is_stale:
            log.warning("%s does not answer; minions are sent to other masters", self._store.name)
        keyring.is_stale = is_cut_off

    def _compare(self, rules: RuleSet) -> None:
        card = self._card.with_keys(self._config).with_guards(self._config.settings)
        self._card = msgspec.structs.replace(card, clock_lead=self._pulse.clock_lead)
        if rules is not self._rules:
            self._rules, self._card = rules, self._card.with_rules(rules)
        others = self.others
        self._differing = {
            (id, what): self._differing.get((id, what), 0) + 1
            for id, other in others.items()
            for what in self._card.differences(other)
        }
        for (id, what), beats in self._differing.items():
            if beats == _PATIENT_BEATS and self._is_owner:
                log.warning("the master %s differs from this one in: %s", others[id].name, what)
                self._announce("differs", name=others[id].name, what=what)

    def _announce(self, word: str, **data: str) -> None:
        with self._store.transaction() as tx:
            eventlog.emit(tx, f"sentinel/master/{word}", data)

    def _agrees_on(self, *settings: str) -> bool:
        """Whether there are other masters, and none differs from this one in those."""
        differences = [self._card.differences(each) for each in self.others.values()]
        return bool(differences) and all(map(set(settings).isdisjoint, differences))

    def require_owners_ca(self) -> None:
        """Minions whose certificates came from two CAs would not trust each other."""
        owner = self.others.get(counter(self._store, _OWNER))
        if owner and CA_FILE in owner.differences(self._card.with_keys(self._config)):
            raise SentinelError(
                f"the master {self._card.name} has another CA than the owner, {owner.name}",
                hint=f"copy {CA_FILE} from the key folder of one to the other's",
            )

    def view(self) -> list[Data]:
        owner, cards = counter(self._store, _OWNER), {self.id: self._card, **self.others}
        return [
            {
                "name": card.name,
                "version": card.version,
                "owner": id == owner,
                "differs": cards.get(owner, self._card).differences(card),
            }
            for id, card in sorted(cards.items(), key=lambda item: item[1].name)
        ]


@contextmanager
def joined_cluster(
    config: MasterConfig,
    store: Store,
    pulse: MasterHeartbeat,
    keys: MasterKeys,
    on_halt: Callable[[Halt], object],
) -> Iterator[ClusterMembership]:
    """It beats from before the first write, for which a paused master may have to be expelled,
    until after the last."""
    with closing(pulse):
        council = ClusterMembership(config, store, pulse, own_info(config, keys))
        workers = Workers(on_halt)
        workers.every("pulse", council.interval, council.beat)
        try:
            yield council
        finally:
            workers.stop()
