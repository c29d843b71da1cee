"""Which queued jobs may go ahead of the unanswered ones that a reconnected minion is sent again.

The minion may have forgotten those, so the order of `lanes.py` must hold between the two.
"""

from sentinel.control.jobs import lanes
from sentinel.control.jobs.outbox import Queued
from sentinel.core.store.connection import Reader, query_among
from sentinel.model.jobs import Job

#: A lane with a rank, a subject, or a rank alone.
_Group = tuple[str, int] | str | int


def _groups_of(lane: str, rank: int, subject: str) -> list[_Group]:
    """The groups that a job is in. A group's jobs must arrive in order."""
    own_lane: list[_Group] = [] if lane == lanes.ORDERED else [(lane, rank)]
    return [*own_lane, subject] if subject else own_lane


class Unanswered:
    """A summary of the jobs that a minion had taken, and not answered, when it connected."""

    def __init__(self, db: Reader, minion: str) -> None:
        self._db, self._minion = db, minion
        sql = "SELECT seq, lane, rank, subject FROM outbox WHERE state = 'delivered' AND minion = ?"
        rows = db.query(f"{sql} ORDER BY seq", minion)
        self.last_seq: int = rows[-1][0] if rows else 0
        self._last_seq_of: dict[_Group, int] = {
            group: seq
            for seq, lane, rank, subject in rows
            for group in (*_groups_of(lane, rank, subject), rank)
        }

    def may_overtake(self, page: list[Queued], resent: int) -> list[Queued]:
        """Those of the queued jobs that depend on no unanswered job after number `resent`."""
        sql = "SELECT seq, lane, rank, subject FROM outbox WHERE seq IN"
        places = {seq: rest for seq, *rest in query_among(self._db, sql, [e.seq for e in page])}
        free: list[Queued] = []
        waiting: set[_Group] = set()
        for each in (each for each in page if each.seq in places):
            lane, rank, subject = places[each.seq]
            groups = _groups_of(lane, rank, subject)
            follows = [*groups, lanes.ALL_LEASES] if subject else [*groups]
            if each.job.function == "lease.release_all":
                follows.append(lanes.CONTAINMENT)
            if (
                waiting.intersection(follows)
                or any(self._last_seq_of.get(group, 0) > resent for group in follows)
                or self._kills_one(each.job, resent)
            ):
                waiting.update(groups, [rank])
            else:
                free.append(each)
        return free

    def _kills_one(self, job: Job, resent: int) -> bool:
        if job.function != "saltutil.kill_job":
            return False
        jid = str(job.args[0] if job.args else job.kwargs.get("jid"))
        sql = "SELECT seq, state FROM outbox WHERE jid = ? AND minion = ?"
        rows = self._db.query(sql, jid, self._minion)
        return any(seq > resent and state == "delivered" for seq, state in rows)
