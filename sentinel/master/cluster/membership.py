"""Tracks which masters on this store are alive, and which of them is the leader.

The leader runs the tasks that must not run twice. It keeps them until it misses its heartbeats and
is expelled. An expelled master restarts, so no task is ever handed back. The store and `status`
call the leader `owner`.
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
from sentinel.master.services import Services
from sentinel.model.errors import Halt, SentinelError
from sentinel.model.values import Data, to_json
from sentinel.reactor.rules import RuleSet

log = logging.getLogger(__name__)

_LEADER = "owner"
#: Masters are edited one after another, so a difference is reported only if it lasts.
_BEATS_BEFORE_WARNING = 10
_decode = msgspec.json.Decoder(MasterInfo).decode


def _live_leader(db: Reader) -> int | None:
    sql = "SELECT id FROM masters WHERE id = (SELECT value FROM counters WHERE name = ?)"
    leader: int | None = scalar(db, sql, _LEADER)
    return leader


class ClusterMembership:
    """Writes this master's heartbeat, reads the others', and takes over when the leader is gone."""

    def __init__(
        self, config: MasterConfig, store: Store, heartbeat: MasterHeartbeat, info: MasterInfo
    ) -> None:
        self._store, self._heartbeat, self._info = store, heartbeat, info
        self.id, self._config = heartbeat.id, config
        self._timeout = config.settings.master_timeout
        self.interval = self._timeout / MISSED_BEATS
        self.others = self._live_masters()
        for other in self.others.values():
            require_compatible(info, other, config)
        heartbeat.join(to_json(info))
        self._beat_done = threading.Event()
        self._departed: list[MasterInfo] = []
        self._is_leader, self._last_error = False, ""
        self._rules: RuleSet | None = None
        self._beats_differing: dict[tuple[int, str], int] = {}

    def _live_masters(self) -> dict[int, MasterInfo]:
        """The other live masters.

        One with this master's name may be its own earlier process, whose connections can outlive
        it. So wait until that one has had time to be expelled.
        """
        own = self._info
        for _ in range(MISSED_BEATS + 1):
            live = self._heartbeat.list_live_masters()
            others = {id: _decode(body) for id, body in live.others.items()}
            if not any(c.name == own.name and c.runs_proxies for c in others.values()):
                break
            time.sleep(self.interval)
        return others

    def beat(self) -> None:
        try:
            self._heartbeat.beat(to_json(self._info))
            masters = self._heartbeat.list_live_masters()
        except Halt:
            raise
        except StoreError as error:
            # Do not back off: the first master to reach the store again would expel the rest.
            is_outage = isinstance(error, StoreUnavailable)
            is_new_error = not is_outage and error.message != self._last_error
            log.log(logging.ERROR if is_new_error else logging.DEBUG, "heartbeat: %s", error)
            self._last_error = error.message
            return
        self.others = {id: _decode(body) for id, body in masters.others.items()}
        self._departed += map(_decode, masters.expelled)
        self._beat_done.set()

    def claim(self) -> bool:
        """Become the leader, if there is none."""
        if not self._is_leader and _live_leader(self._store) in (None, self.id):
            with self._store.transaction() as tx:
                if is_free := _live_leader(tx) in (None, self.id):
                    set_counter(tx, _LEADER, self.id)
            self._is_leader = is_free
        return self._is_leader

    def start(
        self, workers: Workers, services: Services, take_over: Callable[[], None] | None
    ) -> None:
        """Start the threads. `take_over` is called if this master later becomes the leader."""

        def after_beat() -> None:
            nonlocal take_over
            self._beat_done.wait()
            self._beat_done.clear()
            if workers.stopping.is_set():
                return
            if take_over and self.claim():
                take_over()
                take_over = None
                log.warning("this master has taken over as the leader")
                self._announce("took_over", name=self._info.name)
            while self._departed:
                log.warning("the master %s has left", self._departed[0].name)
                self._announce("left", name=self._departed[0].name)
                del self._departed[0]
            self._compare_settings(services.rules())
            # Only when all agree: a master whose settings merely lack a forwarder must not delete
            # its cursor.
            if self._is_leader and self._agrees_on("forwarders", "syndic_master"):
                remove_unused_cursors(services)

        workers.repeat("masters", after_beat, self._beat_done.set)
        workers.every("isolation", self.interval, lambda: self._check_isolation(services.keyring))

    def _check_isolation(self, keyring: Keyring) -> None:
        """Turn minions away while the store is unreachable, so that they try another master."""
        is_cut_off = bool(self.others) and time.monotonic() - self._heartbeat.beaten > self._timeout
        if is_cut_off and not keyring.is_stale:
            log.warning("%s does not answer; minions are sent to other masters", self._store.name)
        keyring.is_stale = is_cut_off

    def _compare_settings(self, rules: RuleSet) -> None:
        info = self._info.with_keys(self._config).with_guards(self._config.settings)
        self._info = msgspec.structs.replace(info, clock_lead=self._heartbeat.clock_lead)
        if rules is not self._rules:
            self._rules, self._info = rules, self._info.with_rules(rules)
        others = self.others
        self._beats_differing = {
            (id, what): self._beats_differing.get((id, what), 0) + 1
            for id, other in others.items()
            for what in self._info.differences(other)
        }
        for (id, what), beats in self._beats_differing.items():
            if beats == _BEATS_BEFORE_WARNING and self._is_leader:
                log.warning("the master %s differs from this one in: %s", others[id].name, what)
                self._announce("differs", name=others[id].name, what=what)

    def _announce(self, word: str, **data: str) -> None:
        with self._store.transaction() as tx:
            eventlog.emit(tx, f"sentinel/master/{word}", data)

    def _agrees_on(self, *settings: str) -> bool:
        """Whether there are other masters, and all have the same values for these settings."""
        differences = [self._info.differences(each) for each in self.others.values()]
        return bool(differences) and all(map(set(settings).isdisjoint, differences))

    def require_leaders_ca(self) -> None:
        """Minions whose certificates came from two CAs would not trust each other."""
        leader = self.others.get(counter(self._store, _LEADER))
        if leader and CA_FILE in leader.differences(self._info.with_keys(self._config)):
            raise SentinelError(
                f"the master {self._info.name} has another CA than the leader, {leader.name}",
                hint=f"copy {CA_FILE} from the key folder of one to the other's",
            )

    def view(self) -> list[Data]:
        leader, infos = counter(self._store, _LEADER), {self.id: self._info, **self.others}
        return [
            {
                "name": info.name,
                "version": info.version,
                "owner": id == leader,
                "differs": infos.get(leader, self._info).differences(info),
            }
            for id, info in sorted(infos.items(), key=lambda item: item[1].name)
        ]


@contextmanager
def joined_cluster(
    config: MasterConfig,
    store: Store,
    heartbeat: MasterHeartbeat,
    keys: MasterKeys,
    on_halt: Callable[[Halt], object],
) -> Iterator[ClusterMembership]:
    """Send heartbeats from before the first write until after the last.

    The first write may have to wait until a frozen master has been expelled.
    """
    with closing(heartbeat):
        membership = ClusterMembership(config, store, heartbeat, own_info(config, keys))
        workers = Workers(on_halt)
        workers.every("heartbeat", membership.interval, membership.beat)
        try:
            yield membership
        finally:
            workers.stop()
