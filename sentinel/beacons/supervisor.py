"""Keeps the running beacons in step with their files, and replaces any that hangs or dies."""

import contextlib
import logging
import os
import time
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from sentinel.beacons import baseline, definitions, health, kept_beacons, own_writes
from sentinel.beacons.context import BeaconContext
from sentinel.beacons.definitions import Definition, Definitions, define_or_refuse
from sentinel.beacons.runner import BeaconRunner, set_problem
from sentinel.core.config.change_detection import CHECK_INTERVAL, RESTING_INTERVAL, ChangeDetector
from sentinel.core.config.unused_settings import lost_folder
from sentinel.core.config.yamlfile import MAX_NESTING, read_text, with_place
from sentinel.core.problems import RefusedConfig, report_on_minion
from sentinel.core.spool import Spool
from sentinel.core.store.database import Store, Transaction
from sentinel.core.store.last_good import LastGood
from sentinel.model.errors import Invalid, Place
from sentinel.model.names import is_name
from sentinel.model.units import format_duration
from sentinel.model.values import normalise, to_bytes, to_json
from sentinel.plugin.beacons import Watch

log = logging.getLogger(__name__)

#: With this many threads stuck, a beacon is started again only when one of them ends.
_MAX_HUNG = 3


class UsableBeacons(NamedTuple):
    #: The beacons to run, by name.
    definitions: dict[str, Definition]
    #: By name, why a beacon's present settings are not used.
    refusals: dict[str, Invalid]
    errors: list[Invalid]


class _Saved(msgspec.Struct):
    at: Place
    written: Any


def with_fallbacks(loaded: Definitions, last_good: LastGood) -> UsableBeacons:
    """Save each beacon's working settings, and use the saved ones while newer ones are broken."""
    saved = {name: msgspec.json.decode(text, type=_Saved) for name, text in last_good.texts.items()}
    bad_files = {normalise(each.at.file): each for each in loaded.unreadable if each.at}
    files = {each.at.file for each in saved.values()} - kept_beacons.ORIGINS
    for file in files - bad_files.keys():
        path = Path(os.fsdecode(to_bytes(file)))
        with contextlib.suppress(Invalid):
            if error := lost_folder(path):
                bad_files[file] = error
            elif not read_text(path).strip():
                # It had content before. A write to a full disk can leave it so.
                hint = "restore it; if it is meant to be empty, delete it or write a comment in it"
                message = "is empty, so its last good version is used"
                bad_files[file] = Invalid(message, hint=hint, at=Place(file))
    usable, refusals = dict(loaded.good), dict(loaded.broken)
    for name, last in saved.items():
        if last.at.file in bad_files:
            refusals[name] = bad_files[last.at.file]
        if name in refusals:
            with contextlib.suppress(Invalid):
                if earlier := define_or_refuse(name, with_place(last.written, last.at), last.at):
                    usable[name] = earlier
    for name, definition in usable.items():
        if error := bad_files.get(normalise(definition.at.file)):
            refusals[name] = error
    texts = {
        name: to_json(normalise({"at": list(each.at), "written": each.written}, -MAX_NESTING))
        for name, each in usable.items()
    }
    errors = [*loaded.unreadable, *bad_files.values(), *loaded.broken.values(), *loaded.ignored]
    distinct = {str(error): error for error in errors}.values()
    return UsableBeacons(usable, refusals, [*distinct, *last_good.replace_all(texts)])


class BeaconSupervisor:
    """Starts, stops and restarts the minion's beacons, each in a `BeaconRunner`."""

    def __init__(self, store: Store, spool: Spool, minion: str, folder: Path) -> None:
        self._store = store
        self._spool = spool
        self._minion = minion
        self._folder = folder
        self._changes = ChangeDetector()
        self._running: dict[str, tuple[Definition, BeaconRunner]] = {}
        self._refused = RefusedConfig(store, spool, "beacon_files")
        self._state = Path(store.name).parent
        self._last_good = LastGood(self._state / "last-good-beacons")
        self._must_reload = False
        self._hung: dict[str, list[BeaconRunner]] = {}
        self._last_check = time.monotonic()
        self._stopped = False
        self.pause = self._changes.poll_interval

    def reload_if_changed(self) -> None:
        self._replace_stuck()
        if self._must_reload or self._changes.has_stable_change():
            self.load()

    def load(self) -> None:
        """Reload, and wait for each beacon to start. A broken one keeps its old settings."""
        discovered = kept_beacons.DISCOVERED.file_in(self._state)
        had_discovered = discovered.exists()
        self._load_once()
        if discovered.exists() and not had_discovered:
            self._load_once()

    def _load_once(self) -> None:
        self._must_reload = True
        loaded = definitions.load(self._folder, self._changes, self._state)
        usable = with_fallbacks(loaded, self._last_good)
        for notice in loaded.notices:
            log.info("%s", notice)
        for name, definition in usable.definitions.items():
            if name not in self._running or self._running[name][0].options != definition.options:
                self._stop(name)
                is_watcher = isinstance(definition.input, Watch)
                if not is_watcher and own_writes.is_subscribed(self._store, name):
                    with self._spool.urgent() as tx:
                        _forget_files(tx, name)
                self._start(name, definition)
        for _, runner in list(self._running.values()):
            while not runner.started.wait(CHECK_INTERVAL):
                self._replace_stuck()
        refusals = usable.refusals
        if loaded.unreadable:
            # With no last good version, as after an upgrade, any of these may be in that file.
            known = health.report(self._store).keys() - usable.definitions.keys()
            refusals = dict.fromkeys(known - self._running.keys(), loaded.unreadable[0]) | refusals
        self._remove_all_but({*usable.definitions, *refusals})
        self._record_refusals(refusals)
        self._refused.report(usable.errors)
        self._must_reload = False

    def _start(self, name: str, definition: Definition, *, has_failed: bool = False) -> None:
        if not self._stopped:
            context = BeaconContext(self._store, self._minion, name, self._state, has_failed)
            runner = BeaconRunner(context, self._spool, definition.input, definition.at)
            self._running[name] = (definition, runner)

    def _replace_stuck(self) -> None:
        # Time in which the whole process was suspended does not count as a beacon's hang.
        now = time.monotonic()
        elapsed, self._last_check = min(now - self._last_check, 1.5 * RESTING_INTERVAL), now
        for name, (definition, runner) in list(self._running.items()):
            if runner.abandon_if_hung(elapsed, definition.hung_after):
                reason = f"it has hung: one step took over {format_duration(definition.hung_after)}"
            elif not runner.is_alive():
                reason = "its thread has ended"
                runner.started.set()
            else:
                continue
            if self._stopped:
                continue
            set_problem(self._store, self._spool, name, reason, definition.at)
            hung = {*self._hung.get(name, ()), runner}
            self._hung[name] = [each for each in hung if each.is_alive()]
            if len(self._hung[name]) < _MAX_HUNG:
                self._start(name, definition, has_failed=True)

    def _record_refusals(self, refusals: dict[str, Invalid]) -> None:
        reasons = {name: normalise(str(each)) for name, each in refusals.items() if is_name(name)}
        health.set_refusals(self._store, self._spool, reasons)
        for name in reasons.keys() - self._running.keys():
            # The broken file already has a health problem, so the beacon needs none of its own.
            report_on_minion(self._store, self._spool, f"beacon {name}", [])
            health.announce_state(self._store, self._spool, name, reasons[name])

    def _remove_all_but(self, names: set[str]) -> None:
        for name in {*self._running, *health.report(self._store)} - names:
            self._stop(name)
            report_on_minion(self._store, self._spool, f"beacon {name}", [])
            with self._spool.urgent() as tx:
                health.forget(tx, name)
                _forget_files(tx, name)

    def _stop(self, name: str) -> None:
        if running := self._running.pop(name, None):
            running[1].stop()

    def stop(self) -> None:
        self._stopped = True
        for name in list(self._running):
            self._stop(name)


def _forget_files(tx: Transaction, name: str) -> None:
    baseline.forget(tx, name)
    own_writes.subscribe(tx, name, {}, hash_limit=0)
