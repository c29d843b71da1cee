"""Sends each connected minion a job whenever what it has of a feed differs from what it should."""

import threading
import time
from collections import defaultdict
from collections.abc import Mapping

from sentinel.control import feed_store
from sentinel.control.eventlog import log
from sentinel.control.feed_store import FeedState, HostState
from sentinel.control.guards import pauses_and_silences
from sentinel.control.jobs import outbox
from sentinel.core.batching import batches
from sentinel.master.feed_sources.definitions import FeedSettings
from sentinel.master.feeds.health import feed_problems, is_stale
from sentinel.master.feeds.host_updates import (
    JOB_TTL,
    REMOVAL,
    Update,
    after_return,
    after_sending,
    due_update,
)
from sentinel.master.services import Services
from sentinel.model.errors import Invalid
from sentinel.model.events import Cause, master_event
from sentinel.model.feeds import Blocking, rule_of
from sentinel.model.jobs import Request
from sentinel.model.names import Principal, derive_id
from sentinel.model.problems import Problem
from sentinel.model.values import Data

_MINIONS_AT_ONCE = 200
_TARGETS_KEPT = 10.0
_WAIT, _WAIT_FOR_RETURNS = 1.0, 0.05


class FeedDistributor:
    def __init__(self, services: Services, feeds: Mapping[str, FeedSettings]) -> None:
        self._services, self._store, self._feeds = services, services.store, feeds
        self._woken = threading.Event()
        self.wake = self._woken.set
        self._targets: dict[str, set[str]] = {}
        self._targets_for: tuple[set[str], float] = (set(), 0.0)
        #: By feed, what the last pass went by, if it left nothing to do.
        self._settled: dict[str, object] = {}
        #: By feed, why a target of it cannot be resolved.
        self._target_errors: dict[str, Invalid] = {}
        for topic in (feed_store.TOPIC, pauses_and_silences.TOPIC):
            services.store.listen(topic, lambda _: self.wake())

    def problems(self) -> list[Problem]:
        return feed_problems(self._store, self._feeds, self._target_errors)

    def step(self) -> None:
        self._woken.clear()
        changes = feed_store.count_changes(self._store)
        services, states = self._services, feed_store.states(self._store)
        if not (
            names := self._feeds.keys() | feed_store.feeds_with_hosts(self._store) | states.keys()
        ):
            self._woken.wait(60)
            return
        connected = set(services.connected)
        if connected != self._targets_for[0] or time.monotonic() > self._targets_for[1]:
            self._targets, self._targets_for = {}, (connected, time.monotonic() + _TARGETS_KEPT)
            self._settled.clear()
        # A proxy has no firewall or sensor of its own, and a region has its own feeds.
        regional = services.config.settings.syndics.keys() | services.fleet.regions.minions().keys()
        present = connected - regional - self._resolve("G@proxytype:*")
        restraints, is_waiting = pauses_and_silences.load(self._store), False
        for name in sorted(names):
            inputs = (changes.get(name), restraints.pauses, restraints.silences)
            if self._settled.get(name) != inputs:
                state = states.get(name, FeedState())
                if self._settle(name, state, present, restraints):
                    self._settled[name] = inputs
                    feed_store.note_distributed(self._store, name, changes.get(name, 0))
                else:
                    is_waiting = True
        for name in states.keys() - self._feeds.keys():
            feed_store.forget_feed(self._store, name)
        self._woken.wait(_WAIT_FOR_RETURNS + len(present) / 1000 if is_waiting else _WAIT)

    def _resolve(self, target: str) -> set[str]:
        if target and target not in self._targets:
            self._targets[target] = set(self._services.fleet.resolve(target, "compound"))
        return self._targets.get(target, set())

    def _settle(
        self,
        name: str,
        state: FeedState,
        present: set[str],
        restraints: pauses_and_silences.PausesAndSilences,
    ) -> bool:
        """Returns False while a connected minion has yet to answer."""
        hosts = self._collect_returns(name)
        try:
            wanted = self._wanted(name, state, present, restraints)
            self._target_errors.pop(name, None)
        except Invalid as error:
            self._target_errors[name] = error
            return True
        due: defaultdict[Update, list[str]] = defaultdict(list)
        leased = feed_store.minions_with_lease(self._store, name)
        for minion, update in wanted.items():
            if needed := due_update(update, hosts.get(minion), has_lease=minion in leased):
                due[needed].append(minion)
        for update, minions in due.items():
            for batch in batches(minions, _MINIONS_AT_ONCE):
                self._send(name, state, update, list(batch))
        return not due and not any(hosts[m].state == "sent" for m in hosts.keys() & present)

    def _collect_returns(self, name: str) -> dict[str, HostState]:
        hosts, waiting = feed_store.hosts_of(self._store, name), defaultdict(list)
        for minion, host in hosts.items():
            if host.state == "sent":
                waiting[host.jid].append(minion)
        answered = {
            minion: after_return(hosts[minion], reply)
            for jid, minions in waiting.items()
            for minion, reply in outbox.returns(self._store, jid, minions, masked=True).items()
        }
        done = {m for m, host in answered.items() if not host.version and host.state != "failed"}
        if gone := done | (hosts.keys() - self._services.fleet.accepted()):
            with self._store.transaction() as tx:
                feed_store.forget_hosts(tx, name, gone)
        if answered := {minion: host for minion, host in answered.items() if minion not in gone}:
            with self._store.transaction() as tx:
                # `feed resume` may have changed a row meanwhile.
                current = feed_store.hosts_of(tx, name, list(answered))
                unchanged = {m: host for m, host in answered.items() if current.get(m) == hosts[m]}
                feed_store.save_hosts(tx, name, unchanged)
        return {minion: host for minion, host in (hosts | answered).items() if minion not in gone}

    def _wanted(
        self,
        name: str,
        state: FeedState,
        present: set[str],
        restraints: pauses_and_silences.PausesAndSilences,
    ) -> dict[str, Update]:
        if not (feed := self._feeds.get(name)):
            return dict.fromkeys(present, REMOVAL)
        if not state.contents.digest:
            return {}
        blocking, matching = self._resolve(feed.block), self._resolve(feed.match)
        if feed.mode == "observe":
            self._observe(name, state, blocking)
        wanted, includes = {}, self._services.fleet.includes
        for minion in present:
            change: Blocking = "renew" if minion in blocking and feed.mode == "enforce" else "end"
            if change == "renew" and (restraints.pauses or restraints.silences):
                now = master_event("sentinel/feed", {}, origin=minion)
                change = "keep" if restraints.reason(rule_of(name), now, includes) else change
            change = "keep" if change == "renew" and is_stale(feed, state) else change
            # Only a lease needs renewing.
            version = state.contents.digest + (f" {state.renewed}" if change == "renew" else "")
            update = Update(version, change, minion in matching)
            wanted[minion] = REMOVAL if update.removes else update
        return wanted

    def _observe(self, name: str, state: FeedState, minions: set[str]) -> None:
        id = derive_id("observed", name, state.contents.digest)
        if minions and log.is_new(self._store, id):
            data = {"feed": name, "minions": len(minions), "ranges": state.contents.ranges}
            with self._store.transaction() as tx:
                log.emit(tx, f"sentinel/feed/{name}/observed", data, id=id)

    def _send(self, name: str, state: FeedState, update: Update, minions: list[str]) -> None:
        arguments: Data = {"blocking": update.blocking, "match": update.match}
        lasts, now = float(JOB_TTL), time.time()
        if blocks := update.blocking in ("start", "renew"):
            lasts = arguments["duration"] = max(1, state.renewed + self._feeds[name].lifetime - now)
        args, submitter = [name, state.contents.digest], self._services.submitter
        request = Request("local", "feed.update", args, arguments, minions, "list")
        # With a rule as the cause, a pause stops the job, and a release by rule finds the lease.
        cause = Cause(rule=rule_of(name) if blocks else None)
        user = Principal.internal(f"feed:{name}")
        prepared = submitter.prepare(user, cause, request, minions=minions, merge=False)
        with self._store.transaction() as tx:
            job = submitter.enqueue(
                tx, prepared, ttl=min(JOB_TTL, lasts), connected=self._services.connected
            )
            hosts = feed_store.hosts_of(tx, name, minions)
            sent = {minion: after_sending(hosts.get(minion), update, job.jid) for minion in minions}
            feed_store.save_hosts(tx, name, sent)
