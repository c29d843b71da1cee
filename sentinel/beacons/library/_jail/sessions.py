"""Joins the lines of one connection, which a filter names with <F-MLFID>.

One line may tell of the failure and another of the address.
"""

import msgspec

from sentinel.beacons.bounded import drop_oldest

MAX_SESSIONS = 200
_IDLE_SECONDS = 300


class Session(msgspec.Struct):
    seen: float = 0
    address: str | None = None
    #: Two at most: all that matters is whether there was more than one.
    users: list[str] = []
    #: A failure is waiting for its address.
    owed: bool = False


def follow(sessions: dict[str, Session], fields: dict[str, str], now: float) -> str | None:
    """Add a line to its session. Returns the address that it shows to have failed, if any."""
    session = sessions.pop(key := fields["mlfid"], None)
    if not session or now - session.seen > _IDLE_SECONDS:
        session = Session()
    session.seen = now
    session.address = fields.get("address") or fields.get("dns") or session.address
    if (user := fields.get("user")) and user not in session.users:
        session.users = [*session.users[:1], user]
    logged_in = bool(fields.get("mlfgained"))
    harmless = logged_in or fields.get("nofail")
    # A login to one account must not excuse guesses at another.
    failed = not harmless or len(session.users) > 1 or (session.owed and not logged_in)
    session.owed = failed and not session.address
    if not fields.get("mlfforget"):
        sessions[key] = session
        drop_oldest(sessions, MAX_SESSIONS)
    return session.address if failed else None
