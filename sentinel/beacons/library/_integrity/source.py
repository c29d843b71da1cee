"""Finds the paths that need a look: those that the kernel names, and all of them in a scan."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

from sentinel.beacons import baseline, inotify, own_writes
from sentinel.beacons.baseline import History
from sentinel.beacons.context import BeaconContext
from sentinel.beacons.file_watcher import OVERFLOWED, PathWatcher
from sentinel.beacons.inotify import APPEARED, VANISHED, WRITTEN
from sentinel.beacons.library._integrity import accounts
from sentinel.beacons.library._integrity.alerts import Alerts, account_findings, is_urgent
from sentinel.beacons.library._integrity.change_detector import ChangeBatch, change_in
from sentinel.beacons.library._integrity.debounce import (
    LONGEST_DELAY,
    LONGEST_HOLD,
    Debouncer,
    PendingPath,
)
from sentinel.beacons.library._integrity.packages import Packages, is_locked
from sentinel.beacons.library._integrity.scope import Scope, Secrecy
from sentinel.beacons.library._integrity.settings import Settings
from sentinel.beacons.own_writes import OwnWrite, WriteLocks, is_within
from sentinel.core.store.database import Transaction
from sentinel.host.snapshots import Snapshot, look, os_path
from sentinel.host.write_observer import is_draft
from sentinel.model.values import Data
from sentinel.plugin.beacons import Reading

_FILE_EVENTS = WRITTEN | inotify.DONT_FOLLOW | inotify.EXCL_UNLINK
_FOLDER_EVENTS = _FILE_EVENTS | APPEARED | VANISHED | inotify.ONLYDIR
#: A scan goes in short batches, so that a fresh change need not wait for it.
_BATCH_PATHS, _BATCH_SECONDS = 200, 0.02
_MAX_SETTLING = 20_000
_RETRY_SECONDS = 0.2
_TRUNCATION_SECONDS = 0.025
#: How often all is scanned while something cannot be watched.
_BLIND_RESCAN = 60.0
_LONGEST_WAIT = 10.0
#: Seconds without a write that end a change of accounts: `adduser` runs several tools in a row.
#: A change of high severity waits only for the shorter time.
_ACCOUNTS_QUIET, _ACCOUNTS_QUIET_IF_URGENT = 1.0, 0.1
#: Account files are parsed up to this size, whatever `max_diff_size` is.
_LARGEST_ACCOUNT_FILE = 4 << 20


class _Look(NamedTuple):
    visit: PendingPath
    snapshot: Snapshot | None
    content: bytes | None


def _is_emptied(history: History | None, new: Snapshot | None) -> bool:
    old = history.seen.snapshot if history else None
    return bool(old and new and old.size and new.size == 0)


class IntegritySource:
    def __init__(self, settings: Settings, stored: Any, post: BeaconContext) -> None:
        self._settings = settings
        self._post = post
        self._secrecy = Secrecy(settings)
        self._turns = WriteLocks(post.state)
        self._bell = str(self._turns.folder)
        self._scope = Scope.of(settings, post.state)
        #: What the baseline is complete for. Anything else is taken as it is found.
        self._held = self._scope.earlier(stored or {})
        self._packages = Packages(self._scope.roots.values())
        self._settling = Debouncer()
        self._alerts = Alerts()
        #: When an account file was last written, by the monotonic clock.
        self._accounts_written = 0.0
        self._backlog: list[str] = []
        self.losses: list[Data] = []
        self._trouble: dict[str, str] = {}
        self._files = 0
        self._scanned: float | None = None
        self._scanning = self._must_scan = self._rung = False
        self._watches = PathWatcher()
        self.wake, self.close = self._watches.wake, self._watches.close

    def read(self) -> Reading:
        self._listen()
        if not self._backlog and self._scanning:
            return self._end_scan()
        if not self._backlog and time.monotonic() >= self._next_scan():
            return self._begin_scan()
        looks = list(self._look_around())
        self._rung = False
        with self._turns.reading():
            marks = own_writes.pending(self._post.store, self._post.name, _BATCH_PATHS)
        self._listen()
        if not (looks or marks or self._backlog or self._settling or self._must_scan):
            self._packages.rest()
            self._watches.check()
        judge = self._judge(looks, marks)
        store = partial(self._store, judge.changed, marks) if judge.changed or marks else None
        return self._reading(store)._replace(records=judge.records)

    def _reading(self, store: Callable[[Transaction], None] | None) -> Reading:
        return Reading([], store=store, ready=self._held is self._scope)

    def _next_scan(self) -> float:
        if self._scanned is None or self._must_scan:
            return 0
        rescan = self._settings.rescan
        return self._scanned + (min(rescan, _BLIND_RESCAN) if self.problem() else rescan)

    def _begin_scan(self) -> Reading:
        scope = Scope.of(self._settings, self._post.state)
        if scope.roots != self._scope.roots:
            self._packages = Packages(scope.roots.values())
        self._scope, self._scanning, self._must_scan = scope, True, False
        if self._held.view() == scope.view():
            self._held = scope
        for path in self._watches.paths():
            if not scope.covers(path) and not self._watches.is_approach(path):
                self._watches.drop(path)
        self._watches.approach(scope.roots, WRITTEN | inotify.EXCL_UNLINK)
        self._watches.add(self._bell, inotify.ATTRIB)
        self._backlog = sorted(filter(scope.covers, scope.roots), reverse=True)
        return self._reading(self._store_scope)

    def _store_scope(self, tx: Transaction) -> None:
        name = self._post.name
        own_writes.subscribe(tx, name, self._scope.roots, self._settings.max_hash_size)
        if self._held is not self._scope:
            baseline.keep_only(tx, name, self._scope.covers)
        baseline.prune(tx, name, time.time() - self._settings.contested_within)
        self._files = baseline.count(tx, name)

    def _end_scan(self) -> Reading:
        is_news = self._held is not self._scope
        self._held, self._scanning, self._scanned = self._scope, False, time.monotonic()
        return Reading([], must_save=is_news)

    def _listen(self) -> None:
        now, overflowed = time.monotonic(), False
        for notice in self._watches.read():
            path, mask = notice.path, notice.mask
            if mask & inotify.OVERFLOW or len(self._settling) > _MAX_SETTLING:
                overflowed = True
                continue
            self._rung |= path == self._bell
            if mask & (APPEARED | VANISHED) and self._watches.is_approach(path):
                self._renew_below(path, now)
            # An editor's backup shows that a save is under way, even if it is not watched itself.
            is_wanted = self._scope.covers(path) or self._scope.covers(path.removesuffix("~"))
            if mask & (APPEARED | VANISHED | WRITTEN) and is_wanted:
                self._settling.note(path, mask, now)
                if accounts.is_account_file(path):
                    self._accounts_written = now
        if overflowed and not self._must_scan:
            reason = f"{OVERFLOWED}; every file is being compared with the baseline"
            self.losses.append({"reason": reason})
        self._must_scan |= overflowed

    def _renew_below(self, folder: str, now: float) -> None:
        """A folder on the way to some roots has come or gone."""
        self._watches.approach(self._scope.roots, WRITTEN | inotify.EXCL_UNLINK)
        for root in self._scope.roots:
            if is_within(root, folder) and self._scope.covers(root):
                self._settling.note(root, inotify.DELETE, now)
                self._check_root(root)

    def _check_root(self, root: str) -> None:
        """A link at a root, or on the way to it, changes what is to be watched."""
        if os.path.realpath(root) != self._scope.roots[root]:
            self._must_scan |= Scope.of(self._settings, self._post.state).roots != self._scope.roots

    def _visits(self) -> Iterator[PendingPath]:
        now = time.monotonic()
        due = self._settling.due(now)
        # Each kind gets a turn in every batch, so that neither can starve the other.
        for path in due[:_BATCH_PATHS]:
            yield self._settling.take(path)
            if time.monotonic() > now + _BATCH_SECONDS:
                break
        for _ in range(min(len(self._backlog), _BATCH_PATHS)):
            yield PendingPath(self._backlog.pop(), time.monotonic(), deep=True)
            if time.monotonic() > now + _BATCH_SECONDS:
                break

    def _with_account_files(self, visits: Iterator[PendingPath]) -> Iterator[PendingPath]:
        """The account files of one folder are looked at together, since one act changes several."""
        seen: set[str] = set()
        for visit in visits:
            if accounts.is_account_file(visit.path):
                seen.add(visit.path)
            yield visit
        for folder in set(map(os.path.dirname, seen)):
            for name in (*accounts.DATABASES, *accounts.COMPANIONS):
                if (path := f"{folder}/{name}") in self._settling:
                    yield self._settling.take(path)
                elif path not in seen:
                    yield PendingPath(path, time.monotonic())

    def _look_around(self) -> Iterator[_Look]:
        resolved = cache(os.path.realpath)
        for visit in self._with_account_files(self._visits()):
            path = visit.path
            if not self._scope.covers(path):
                continue
            if is_draft(path) and self._turns.is_drafting():
                self._settling.again(visit, time.monotonic() + _RETRY_SECONDS)
                continue
            try:
                self._trouble.pop(path, None)
                yield self._look(visit, resolved)
            except OSError as error:
                self._trouble[path] = f"cannot look at {path}: {error.strerror}"

    def _look(self, visit: PendingPath, resolved: Callable[[str], str]) -> _Look:
        path, folder, roots = visit.path, os.path.dirname(visit.path), self._scope.roots
        if path in roots and visit.deep:
            # Writes through a hard link or a mounted file are not told to the folder.
            self._watches.add(path, _FILE_EVENTS)
            self._check_root(path)
        if path not in roots and resolved(folder) != self._scope.real_path(folder):
            snapshot, content = None, None  # A link has taken the place of a folder above it.
        else:
            limit, keep = self._settings.max_hash_size, self._settings.max_diff_size
            if accounts.is_account_file(path):
                keep = _LARGEST_ACCOUNT_FILE
            snapshot, content = look(path, limit, keep=keep)
        if visit.deep:
            self._descend(path, snapshot)
            visit.deep = False
        return _Look(visit, snapshot, content)

    def _descend(self, path: str, snapshot: Snapshot | None) -> None:
        names = set(baseline.names_in(self._post.store, self._post.name, path))
        if snapshot and snapshot.kind == "directory":
            # Watched before it is listed, so that no file can slip in between.
            self._watches.add(path, _FOLDER_EVENTS)
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                names.update(os.listdir(path))
        elif path not in self._scope.roots and not self._watches.is_approach(path):
            self._watches.drop(path)
        self._backlog += (os.path.join(path, name) for name in sorted(names, reverse=True))

    def _new_judge(self) -> ChangeBatch:
        return ChangeBatch(self._post, self._settings, self._scope, self._secrecy, self._packages)

    def _accounts_are_changing(self, looks: list[_Look]) -> bool:
        """Whether the act that changed these account files may still be under way."""
        now, folder = time.monotonic(), os.path.dirname(looks[0].visit.path)
        if now - min(found.visit.since for found in looks) > LONGEST_HOLD:
            return False
        trial = self._new_judge()
        for visit, snapshot, content in looks:
            if self._held.covers(visit.path):
                trial.observe(visit.path, trial.history(visit.path) or History(), snapshot, content)
        if not trial.unexplained:
            return False
        # The account tools hold this lock until they have written every file.
        if is_locked(f"{folder}/.pwd.lock"):
            return True
        self._listen()
        if any(found.visit.path in self._settling for found in looks):
            return True
        urgent = is_urgent(account_findings(trial.unexplained, trial.stored_text))
        quiet = _ACCOUNTS_QUIET_IF_URGENT if urgent else _ACCOUNTS_QUIET
        return now - self._accounts_written < quiet

    def _judge(self, looks: list[_Look], marks: dict[int, OwnWrite]) -> ChangeBatch:
        judge = self._new_judge()
        marked, now = {os_path(mark.path) for mark in marks.values()}, time.monotonic()
        for mark in marks.values():
            if self._scope.covers(path := os_path(mark.path)):
                judge.take_mark(mark, is_known=self._held.covers(path))
        of_accounts = [
            found
            for found in looks
            if accounts.is_account_file(found.visit.path) and found.visit.path not in marked
        ]
        must_wait = bool(of_accounts) and self._accounts_are_changing(of_accounts)
        for found in looks:
            if must_wait and found in of_accounts and self._held.covers(found.visit.path):
                self._settling.again(found.visit, now + _ACCOUNTS_QUIET_IF_URGENT)
            # A look that may be older than a mark is taken again; by the scan, if it must
            # come before the baseline is complete.
            elif found.visit.path not in marked and len(marks) < _BATCH_PATHS:
                self._weigh(judge, found)
            elif self._held.covers(found.visit.path):
                self._settling.again(found.visit, now)
            else:
                self._backlog.append(found.visit.path)
        for path in marked:
            self._settling.again(PendingPath(path, now), now)
        self._alerts.attach(judge.unexplained, judge.stored_text)
        return judge

    def _weigh(self, judge: ChangeBatch, found: _Look) -> None:
        (visit, new, content), path, now = found, found.visit.path, time.monotonic()
        history = judge.history(path)
        if not history and not (new and self._has_room()):
            return
        if not history and new and not self._held.covers(path):
            judge.adopt(path, new, content)
        elif self._settling.is_being_saved(path) and now - visit.since < LONGEST_HOLD:
            self._settling.again(visit, now + _TRUNCATION_SECONDS)
            return
        elif path in self._settling and (
            now - visit.since < LONGEST_DELAY or not visit.was_retried
        ):
            # It was caught half written. It gets a second look even if this one was late.
            visit.was_retried = True
            self._settling.again(visit, now)
            return
        elif _is_emptied(history, new) and not visit.was_empty:
            # The kernel tells of a truncation only when it is over, which can take a while.
            visit.was_empty = True
            self._settling.again(visit, now + _TRUNCATION_SECONDS)
            return
        elif self._awaits_record(history or History(), found):
            self._settling.again(visit, now + _RETRY_SECONDS)
            return
        else:
            judge.observe(path, history or History(), new, content, visit.appeared)
        self._files += not history

    def _has_room(self) -> bool:
        if self._files < (limit := self._settings.max_files):
            self._trouble.pop("", None)
            return True
        self._trouble[""] = f"there are more than {limit} files; raise max_files, or use exclude"
        return False

    def _awaits_record(self, history: History, found: _Look) -> bool:
        """A package manager writes its record after its files, and never edits one in place."""
        old, new = history.seen.snapshot, found.snapshot
        in_place = old and new and old.stamp.inode == new.stamp.inode and not found.visit.appeared
        return (
            change_in(history, new) is not None
            and not in_place
            and not accounts.is_account_file(found.visit.path)
            and bool(new or history.package or history.baseline)
            and time.monotonic() - found.visit.since < self._settings.package_wait
            and self._packages.is_busy()
        )

    def _store(
        self, changed: dict[str, History], marks: dict[int, OwnWrite], tx: Transaction
    ) -> None:
        self._files -= baseline.save(tx, self._post.name, changed)
        own_writes.clear(tx, self._post.name, marks)

    def wait(self) -> None:
        if not (self._backlog or self._scanning or self._rung):
            now = time.monotonic()
            until = min(self._settling.next_due(now + _LONGEST_WAIT), self._next_scan())
            # A busy folder on the way, such as /tmp, must not cost a round for each event.
            while self._watches.wait(until - now) and not self._has_news():
                if (now := time.monotonic()) >= until:
                    return

    def _has_news(self) -> bool:
        self._listen()
        return bool(self._settling or self._must_scan or self._rung)

    def position(self) -> Data:
        return self._held.view()

    def describe(self) -> str:
        paths = self._settings.paths
        return ", ".join(paths[:5]) + (f" and {len(paths) - 5} more" if paths[5:] else "")

    def problem(self) -> str | None:
        return self._watches.problem() or next(iter(self._trouble.values()), None)
