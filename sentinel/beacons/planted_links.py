"""Finds a link that was put in a watched path's place, so that no job writes through it."""

import os
from collections.abc import Iterator

from sentinel.beacons import baseline, own_writes
from sentinel.beacons.baseline import Version
from sentinel.core.store.connection import Reader
from sentinel.host.snapshots import os_path, stat_snapshot

#: The kernel's own limit.
_MAX_LINKS = 40


def _links_on_the_way(path: str) -> Iterator[str]:
    """Yield the real name of each link that is followed to reach `path`."""
    reached, parts, followed = "/", os.path.abspath(path).split("/"), 0
    while parts and followed < _MAX_LINKS:
        step = os.path.normpath(os.path.join(reached, parts.pop(0)))
        if not os.path.islink(step):
            reached = step
            continue
        yield step
        target, followed = os.readlink(step), followed + 1
        reached = "/" if target.startswith("/") else reached
        parts = [*target.split("/"), *parts]


def expected(db: Reader, real_path: str) -> Version | None:
    """What should be at this path. None if no integrity beacon knows the path."""
    for watched in own_writes.watched_paths(db, real_path):
        if not (name := watched.name_for(real_path)):
            continue
        # The beacon may not yet have taken a job's write, or an acceptance, into its baseline.
        for mark in reversed(own_writes.pending(db, watched.beacon).values()):
            if os_path(mark.path) == name and mark.act in ("link", "move", "replace", "accept"):
                return Version(mark.after)
        if history := baseline.load(db, watched.beacon, name):
            return history.baseline or history.seen
    return None


def _is_planted(db: Reader, link: str, is_repair: bool) -> bool:
    if not (found := stat_snapshot(link)):
        return False
    if not (version := expected(db, link)):
        # Salt's file beacons keep no baseline, so the link's owner decides.
        is_watched = any(each.name_for(link) for each in own_writes.watched_paths(db, link))
        return is_watched and is_repair and found.uid not in (0, os.geteuid())
    if not version.snapshot:
        return is_repair  # It replaced nothing, and a person's own job may be meant to use it.
    return (version.snapshot.kind, version.snapshot.target) != ("link", found.target)


def find(db: Reader, path: str, *, is_repair: bool) -> str | None:
    """The first planted link on the way to `path`. `is_repair` means that a rule
    started the job."""
    planted = (link for link in _links_on_the_way(path) if _is_planted(db, link, is_repair))
    return next(planted, None)
